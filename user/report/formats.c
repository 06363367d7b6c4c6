#include "user/report/formats.h"

#include "user/base/memory.h"
#include "user/base/text.h"
#include "user/report/exports.h"
#include "user/report/html.h"

#include <ctype.h>
#include <string.h>

const struct format formats[] = {
    {"text", "txt", .write_text = report_text},
    {"json", "json jsonl ndjson", .write = report_json},
    {"folded", "collapsed", .write = report_folded},
    {"pprof", "pb pb.gz pprof.gz", .write = report_pprof, .is_binary = true},
    {"perfetto", "pftrace perfetto-trace", .write = report_perfetto, .open_timeline = timeline_open,
     .close_timeline = timeline_close, .is_binary = true},
    {"dot", "gv", .write = report_dot},
    {"callgrind", "", .write = report_callgrind},
    {"hpctoolkit", "", .write_folder = report_hpctoolkit},
    {"prometheus", "prom", .write = report_prometheus, .is_collected = true},
    {"html", "htm", .write = report_html},
    {"capture", "fnb", .is_capture = true, .is_binary = true},
    {},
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
    return nullptr;
}

const struct format *format_of_file(const char *path)
{
    const struct format *format = nullptr;

    /* The longest extension first, for .pb.gz. */
    for (const char *dot = text_base_name(path); !format && (dot = strchr(dot, '.'));)
        format = format_named(++dot);
    return format;
}

char *format_names()
{
    char *names = xstrdup(formats->name);

    for (const struct format *format = formats + 1; format->name; format++)
        names = reconcat(names, names, format[1].name ? ", " : " or ", format->name, nullptr);
    return names;
}
