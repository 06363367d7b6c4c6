#include "user/binary/types.h"

#include "user/base/containers.h"

#include <dwarf.h>

static bool number_of(Dwarf_Die *die, unsigned name, Dwarf_Word *value)
{
    Dwarf_Attribute attribute;

    return !dwarf_formudata(dwarf_attr(die, name, &attribute), value) && *value < MAX_TYPE_SIZE;
}

bool type_of(Dwarf_Die *die, Dwarf_Die *type)
{
    Dwarf_Attribute attribute;

    if (!dwarf_formref_die(dwarf_attr_integrate(die, DW_AT_type, &attribute), type) ||
        dwarf_peel_type(type, type))
        return false;
    /* With type units, this is only a pointer to the type. */
    return !dwarf_attr(type, DW_AT_signature, &attribute) || dwarf_formref_die(&attribute, type);
}

u64 type_size(Dwarf_Die *type)
{
    Dwarf_Word size;

    return dwarf_aggregate_size(type, &size) || size >= MAX_TYPE_SIZE ? 0 : size;
}

bool type_is_record(Dwarf_Die *type)
{
    int tag = dwarf_tag(type);

    return tag == DW_TAG_structure_type || tag == DW_TAG_class_type || tag == DW_TAG_union_type;
}

/* False for a virtual base, whose place is not fixed. */
static bool place_member(Dwarf_Die *die, struct declared *member)
{
    Dwarf_Word offset = 0, bits, first_bit, unit = type_size(&member->type);

    if (dwarf_hasattr(die, DW_AT_data_member_location) &&
        !number_of(die, DW_AT_data_member_location, &offset))
        return false;
    member->is_bit_field = number_of(die, DW_AT_bit_size, &bits);
    if (!member->is_bit_field) {
        bits = unit * 8;
        first_bit = 0;
    } else if (!number_of(die, DW_AT_data_bit_offset, &first_bit)) {
        /* The older way counts from the top of the storage unit. */
        number_of(die, DW_AT_byte_size, &unit);
        if (!number_of(die, DW_AT_bit_offset, &first_bit) || unit >= MAX_TYPE_SIZE ||
            first_bit + bits > unit * 8)
            return false;
        first_bit = unit * 8 - first_bit - bits;
    }
    member->end = member->start + offset + (first_bit + bits + 7) / 8;
    member->start += offset + first_bit / 8;
    member->first_bit = first_bit % 8;
    member->bits = bits;
    return bits;
}

void type_members(int *entries, Dwarf_Die *record, u64 offset, int nesting,
                  struct declared **members)
{
    Dwarf_Die die;

    for (int done = nesting > MAX_TYPE_NESTING || dwarf_child(record, &die);
         !done && (*entries)++ < MAX_TYPE_ENTRIES; done = dwarf_siblingof(&die, &die)) {
        struct declared member = {offset, .order = arrlenu(*members), .name = dwarf_diename(&die)};
        int tag = dwarf_tag(&die);

        if ((tag != DW_TAG_member && tag != DW_TAG_inheritance) ||
            dwarf_hasattr(&die, DW_AT_declaration) || !type_of(&die, &member.type) ||
            !place_member(&die, &member))
            continue;
        if (member.name)
            arrput(*members, member);
        else if (type_is_record(&member.type))
            type_members(entries, &member.type, member.start, nesting + 1, members);
    }
}

u32 type_encoding(Dwarf_Die *type)
{
    Dwarf_Word encoding;

    return dwarf_tag(type) == DW_TAG_base_type && number_of(type, DW_AT_encoding, &encoding)
               ? encoding
               : 0;
}
