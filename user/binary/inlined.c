#include "user/binary/inlined.h"

#include "user/base/containers.h"
#include "user/binary/scopes.h"

#include <dwarf.h>
#include <string.h>

#define MAX_BYTES_SEARCHED (8 << 20)
#define MAX_NESTING 64

struct search {
    const struct pattern *pattern;
    Dwarf_Die unit;
    struct source_line **calls;
};

static bool is_wanted(const struct search *search, Dwarf_Die *function)
{
    Dwarf_Attribute attribute;
    const char *name =
        dwarf_formstring(dwarf_attr_integrate(function, DW_AT_linkage_name, &attribute))
            ?: dwarf_diename(function);

    return name && pattern_matches_name(search->pattern, name);
}

static void add_call(struct search *search, Dwarf_Die *call)
{
    struct source_line line;

    if (!inlined_call_line(call, &line))
        return;
    each (known, *search->calls) {
        if (known->number == line.number && !strcmp(known->path, line.path))
            return;
    }
    arrput(*search->calls, line);
}

static void search_children(struct search *search, Dwarf_Die *parent, int nesting)
{
    Dwarf_Die die;

    for (int done = nesting > MAX_NESTING || dwarf_child(parent, &die); !done;
         done = dwarf_siblingof(&die, &die)) {
        int tag = dwarf_tag(&die);

        if (tag == DW_TAG_inlined_subroutine && is_wanted(search, &die))
            add_call(search, &die);
        /* Inside the function itself, a copy of it is traced like the rest. */
        else if (tag == DW_TAG_subprogram
                     ? dwarf_haschildren(&die) && !is_wanted(search, &die)
                     : tag == DW_TAG_inlined_subroutine || tag == DW_TAG_lexical_block ||
                           tag == DW_TAG_namespace)
            search_children(search, &die, nesting + 1);
    }
}

void binary_inlined_calls(struct binary *binary, const struct pattern *pattern,
                          struct source_line **calls)
{
    AUTO_ARRFREE struct match *matches = pattern_find(pattern, binary);
    struct search search = {.pattern = pattern, .calls = calls};
    Dwarf_Addr bias;
    Dwarf *dwarf = dwfl_module_getdwarf(binary->dwfl_module, &bias);
    Dwarf_CU *next = nullptr;

    while (dwarf && !dwarf_get_units(dwarf, next, &next, nullptr, nullptr, &search.unit, nullptr)) {
        bool is_searched = dwarf_dieoffset(&search.unit) < MAX_BYTES_SEARCHED;

        each (match, matches)
            is_searched = is_searched || dwarf_haspc(&search.unit, match->address - bias) > 0;
        if (is_searched)
            search_children(&search, &search.unit, 0);
    }
}
