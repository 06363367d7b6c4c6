#include "user/report/formats.h"

#include "user/base/memory.h"
#include "user/base/text.h"
#include "user/report/exports.h"

#include <ctype.h>
#include <string.h>

const struct format formats[] = {
    {"text", "txt", .write_text = report_text},
    {"json", "json jsonl ndjson", .write = report_json},
    {"folded", "collapsed", .write = report_folded},
    {"pprof", "pb gz", .write = report_pprof},
    {"perfetto", "pftrace perfetto-trace", .write = report_perfetto},
    {"dot", "gv", .write = report_dot},
    {"callgrind", "", .write = report_callgrind},
    {"hpctoolkit", "", .write_folder = report_hpctoolkit},
    {"prometheus", "prom", .write = report_prometheus},
    {0},
};

const struct format *format_named(const char *name)
{
    AUTO_FREE char *lower = xstrdup(name);

    for (char *letter = lower; *letter; letter++)
        *letter = (char)tolower(*letter);
    for (const struct format *format = formats; format->name; format++) {
        if (!strcmp(lower, format->name) || text_in_list(lower, format->extensions))
            return format;
    }
    return NULL;
}
