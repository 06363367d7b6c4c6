/* DWARF has no index of variables by address, so units are indexed as far as a search needs. */
#include "user/binary/variables.h"

#include "user/base/containers.h"
#include "user/base/memory.h"
#include "user/binary/lines.h"

#include <dwarf.h>

/* Of units that nothing points to. It takes about a tenth of a second. */
#define MAX_BYTES_SEARCHED (16 << 20)
#define MAX_ENTRIES (8 << 20)
#define MAX_NESTING 32
#define THREAD_LOCAL (1UL << 63)

struct variable_index {
    struct {
        u64 key;
        Dwarf_Die value;
    } *definitions;
    struct {
        const char *key;
        Dwarf_Die value;
    } *declarations;
    struct {
        Dwarf_Off key;
    } *indexed;
    Dwarf_CU *last_unit;
    Dwarf_Addr bias;
    u64 entries;
    bool is_exhausted;
};

static bool find_key(const struct variable_index *index, Dwarf_Attribute *location, u64 *key)
{
    Dwarf_Attribute indirect;
    Dwarf_Addr value;
    Dwarf_Op *ops;
    size_t count;

    if (dwarf_getlocation(location, &ops, &count) || !count || count > 2)
        return false;
    value = ops[0].number;
    if ((ops[0].atom == DW_OP_addrx || ops[0].atom == DW_OP_constx) &&
        (dwarf_getlocation_attr(location, ops, &indirect) ||
         (dwarf_formaddr(&indirect, &value) && dwarf_formudata(&indirect, &value))))
        return false;
    *key = count == 2 ? value | THREAD_LOCAL : value + index->bias;
    return count == 2
               ? ops[1].atom == DW_OP_form_tls_address || ops[1].atom == DW_OP_GNU_push_tls_address
               : ops[0].atom == DW_OP_addr || ops[0].atom == DW_OP_addrx;
}

static void add_variable(struct variable_index *index, Dwarf_Die *variable, bool is_outermost)
{
    Dwarf_Attribute attribute;
    u64 key;

    if (dwarf_attr(variable, DW_AT_location, &attribute)) {
        if (find_key(index, &attribute, &key))
            hmput(index->definitions, key, *variable);
    } else if (dwarf_hasattr(variable, DW_AT_external)) {
        const char *name = dwarf_formstring(dwarf_attr(variable, DW_AT_linkage_name, &attribute))
                               ?: is_outermost ? dwarf_diename(variable)
                                               : nullptr;

        if (name)
            shput(index->declarations, name, *variable);
    }
}

static void add_children(struct variable_index *index, Dwarf_Die *parent, int nesting)
{
    Dwarf_Die die;

    for (int done = nesting > MAX_NESTING || dwarf_child(parent, &die);
         !done && index->entries++ < MAX_ENTRIES; done = dwarf_siblingof(&die, &die)) {
        int tag = dwarf_tag(&die);

        if (tag == DW_TAG_variable)
            add_variable(index, &die, !nesting);
        else if (tag == DW_TAG_subprogram || tag == DW_TAG_lexical_block || tag == DW_TAG_namespace)
            add_children(index, &die, nesting + 1);
    }
}

static void add_unit(struct variable_index *index, Dwarf_Die *unit)
{
    Dwarf_Off offset = dwarf_dieoffset(unit);

    if (hmgeti(index->indexed, offset) >= 0)
        return;
    hmputs(index->indexed, (typeof(*index->indexed)){offset});
    add_children(index, unit, 0);
}

bool binary_variable_entry(struct binary *binary, const struct symbol *variable,
                           bool is_thread_local, u64 used_at, Dwarf_Die *entry)
{
    struct variable_index *index = binary->variables ?: NEW(struct variable_index);
    Dwarf *dwarf = dwfl_module_getdwarf(binary->dwfl_module, &index->bias);
    u64 key = variable->address | (is_thread_local ? THREAD_LOCAL : 0);
    Dwarf_Die unit;

    binary->variables = index;
    if (binary_unit_at(binary, used_at, &unit))
        add_unit(index, &unit);
    while (dwarf && !index->is_exhausted && hmgeti(index->definitions, key) < 0) {
        index->is_exhausted = dwarf_get_units(dwarf, index->last_unit, &index->last_unit, nullptr,
                                              nullptr, &unit, nullptr) ||
                              dwarf_dieoffset(&unit) > MAX_BYTES_SEARCHED;
        if (!index->is_exhausted)
            add_unit(index, &unit);
    }
    if (hmgeti(index->definitions, key) >= 0)
        *entry = hmget(index->definitions, key);
    else if (!variable->is_local && shgeti(index->declarations, variable->name) >= 0)
        *entry = shget(index->declarations, variable->name);
    else
        return false;
    return true;
}

void variable_index_destroy(struct variable_index *index)
{
    if (!index)
        return;
    hmfree(index->definitions);
    shfree(index->declarations);
    hmfree(index->indexed);
    free(index);
}
