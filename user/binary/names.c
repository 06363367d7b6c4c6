#include "user/binary/names.h"

#include "user/base/memory.h"
#include "user/base/text.h"

#include <libiberty/demangle.h>
#include <string.h>

static char *demangle(const char *symbol, int options)
{
    AUTO_FREE char *demangled = nullptr;

    if (text_starts_with(symbol, "_Z") || text_starts_with(symbol, "_R"))
        demangled = cplus_demangle(symbol, DMGL_AUTO | DMGL_ANSI | options);
    return text_printable(demangled ?: symbol);
}

char *name_for_display(const char *symbol)
{
    return demangle(symbol, DMGL_PARAMS);
}

char *name_without_signature(const char *symbol)
{
    static const char *const clone_marks[] = {".part.", ".isra.",   ".constprop.",  ".lto_priv.",
                                              ".llvm.", ".__uniq.", ".specialized."};
    AUTO_FREE char *original = xstrdup(symbol);

    for (size_t i = 0; i < COUNT_OF(clone_marks); i++) {
        char *mark = strstr(original, clone_marks[i]);

        if (mark)
            *mark = '\0';
    }
    return demangle(original, 0);
}
