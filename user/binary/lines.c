#include "user/binary/lines.h"

#include "user/base/containers.h"
#include "user/base/memory.h"

struct unit_range {
    u64 start, end;
    Dwarf_Die unit;
};

/* Our own index of the units, because libdw's needs .debug_aranges, which clang leaves out. */
struct line_table {
    struct unit_range *ranges;
    Dwarf_Addr bias;
};

static struct line_table *line_table(struct binary *binary)
{
    struct line_table *table = binary->lines;
    Dwarf_CU *next = nullptr;
    Dwarf_Die unit;
    Dwarf *dwarf;

    if (table)
        return table;
    table = binary->lines = NEW(struct line_table);
    dwarf = dwfl_module_getdwarf(binary->dwfl_module, &table->bias);
    while (dwarf && !dwarf_get_units(dwarf, next, &next, nullptr, nullptr, &unit, nullptr)) {
        Dwarf_Addr base, start, end;

        for (ptrdiff_t at = 0; (at = dwarf_ranges(&unit, at, &base, &start, &end)) > 0;) {
            /* The linker points discarded code at 0 or 1. */
            if (start > 1 && end > start)
                arrput(table->ranges, ((struct unit_range){start, end, unit}));
        }
    }
    arrsort(table->ranges, compare_keys);
    return table;
}

void line_table_destroy(struct line_table *table)
{
    if (!table)
        return;
    arrfree(table->ranges);
    free(table);
}

static struct unit_range *range_at(struct binary *binary, u64 address)
{
    struct line_table *table = line_table(binary);
    ptrdiff_t index = arrfloor(table->ranges, address - table->bias);

    return index >= 0 && address - table->bias < table->ranges[index].end ? &table->ranges[index]
                                                                          : nullptr;
}

bool binary_unit_at(struct binary *binary, u64 address, Dwarf_Die *unit)
{
    const struct unit_range *range = range_at(binary, address);

    if (range)
        *unit = range->unit;
    return range;
}

bool binary_source_line(struct binary *binary, u64 address, struct source_line *line)
{
    struct unit_range *range = range_at(binary, address);
    Dwarf_Line *found;

    if (!range)
        return false;
    found = dwarf_getsrc_die(&range->unit, address - binary->lines->bias);
    line->path = found ? dwarf_linesrc(found, nullptr, nullptr) : nullptr;
    line->unit = dwarf_diename(&range->unit) ?: "";
    return line->path && !dwarf_lineno(found, &line->number);
}
