/* libdw walks a whole unit for each address, so a unit's functions are indexed once instead. */
#include "user/binary/scopes.h"

#include "user/base/containers.h"
#include "user/base/memory.h"

#include <dwarf.h>

#define MAX_NESTING 64
#define MAX_ENTRIES (8 << 20)

struct function_range {
    u64 start, end;
    Dwarf_Die function;
};

struct scope_index {
    struct {
        Dwarf_Off key;
        struct function_range *value;
    } *units;
    Dwarf_Addr bias;
    u64 entries;
};

/* Lambdas, methods of local classes and Rust's methods are defined inside their types. */
static void add_functions(struct scope_index *index, Dwarf_Die *parent, int nesting,
                          struct function_range **ranges)
{
    Dwarf_Die die;

    for (int done = nesting > MAX_NESTING || dwarf_child(parent, &die);
         !done && index->entries++ < MAX_ENTRIES; done = dwarf_siblingof(&die, &die)) {
        int tag = dwarf_tag(&die);
        bool is_class = tag == DW_TAG_structure_type || tag == DW_TAG_class_type;
        Dwarf_Addr base, start, end;

        for (ptrdiff_t at = 0;
             tag == DW_TAG_subprogram && (at = dwarf_ranges(&die, at, &base, &start, &end)) > 0;)
            arrput(*ranges, ((struct function_range){start, end, die}));
        if (tag == DW_TAG_subprogram || tag == DW_TAG_namespace || tag == DW_TAG_lexical_block ||
            (is_class && nesting))
            add_functions(index, &die, nesting + 1, ranges);
    }
}

bool binary_function_entry(struct binary *binary, u64 *address, Dwarf_Die *function)
{
    struct scope_index *index = binary->scopes = binary->scopes ?: NEW(struct scope_index);
    struct function_range *ranges = nullptr;
    Dwarf_Off offset;
    ptrdiff_t found;
    Dwarf_Die unit;

    if (!binary_unit_at(binary, *address, &unit))
        return false;
    offset = dwarf_dieoffset(&unit);
    if (hmgeti(index->units, offset) < 0) {
        dwfl_module_getdwarf(binary->dwfl_module, &index->bias);
        add_functions(index, &unit, 0, &ranges);
        arrsort(ranges, compare_keys);
        hmput(index->units, offset, ranges);
    }
    ranges = hmget(index->units, offset);
    *address -= index->bias;
    found = arrfloor(ranges, *address);
    if (found < 0 || *address >= ranges[found].end)
        return false;
    *function = ranges[found].function;
    return true;
}

bool inlined_call_line(Dwarf_Die *call, struct source_line *line)
{
    Dwarf_Attribute attribute;
    Dwarf_Word file, number;
    Dwarf_Files *files;
    Dwarf_Die unit;

    if (dwarf_formudata(dwarf_attr(call, DW_AT_call_file, &attribute), &file) ||
        dwarf_formudata(dwarf_attr(call, DW_AT_call_line, &attribute), &number) ||
        dwarf_getsrcfiles(dwarf_diecu(call, &unit, nullptr, nullptr), &files, nullptr))
        return false;
    *line = (struct source_line){.path = dwarf_filesrc(files, file, nullptr, nullptr),
                                 .number = (int)number};
    return line->path;
}

static bool enter_scope(Dwarf_Die *scope, u64 address)
{
    for (int done = dwarf_child(scope, scope); !done; done = dwarf_siblingof(scope, scope)) {
        int tag = dwarf_tag(scope);

        if ((tag == DW_TAG_inlined_subroutine || tag == DW_TAG_lexical_block) &&
            dwarf_haspc(scope, address) > 0)
            return true;
    }
    return false;
}

struct inlined_call *binary_calls_inlined_at(struct binary *binary, u64 address)
{
    struct inlined_call call, *calls = nullptr;
    Dwarf_Die scope;

    if (!binary_function_entry(binary, &address, &scope))
        return nullptr;
    for (int nesting = 0; nesting < MAX_NESTING && enter_scope(&scope, address); nesting++) {
        call.name =
            dwarf_tag(&scope) == DW_TAG_inlined_subroutine ? dwarf_diename(&scope) : nullptr;
        if (call.name && inlined_call_line(&scope, &call.from))
            arrput(calls, call);
    }
    return calls;
}

void scope_index_destroy(struct scope_index *index)
{
    if (!index)
        return;
    for (ptrdiff_t i = 0; i < hmlen(index->units); i++)
        arrfree(index->units[i].value);
    hmfree(index->units);
    free(index);
}
