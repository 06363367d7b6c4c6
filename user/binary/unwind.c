#include "user/binary/unwind.h"

#include "user/base/containers.h"
#include "user/base/memory.h"
#include "user/binary/relocations.h"

#include <dwarf.h>
#include <string.h>

struct frame_description {
    u64 start, end;
    u64 exception_table;
};

struct encodings {
    u8 address, exception_table;
    bool has_augmentation;
};

struct unwind_table {
    struct frame_description *descriptions;
    Dwarf_CFI *cfi;
};

static u64 read_encoded(struct cursor *cursor, u8 encoding)
{
    u64 place = cursor->address, value;
    u8 format = encoding & 0x07;
    size_t bytes = format == DW_EH_PE_udata2                                     ? 2
                   : format == DW_EH_PE_udata4 || (!format && cursor->is_32_bit) ? 4
                                                                                 : 8;

    if (encoding == DW_EH_PE_omit)
        return 0;
    if (format == DW_EH_PE_uleb128)
        value = encoding & DW_EH_PE_signed ? (u64)cursor_sleb128(cursor) : cursor_uleb128(cursor);
    else
        value = encoding & DW_EH_PE_signed ? (u64)cursor_signed(cursor, bytes)
                                           : cursor_unsigned(cursor, bytes);
    return value && (encoding & 0x70) == DW_EH_PE_pcrel ? value + place : value;
}

static struct encodings read_encodings(const Dwarf_CIE *cie, bool is_32_bit)
{
    struct encodings encodings = {DW_EH_PE_absptr, DW_EH_PE_omit, cie->augmentation[0] == 'z'};
    struct cursor cursor = {.data = cie->augmentation_data,
                            .left = cie->augmentation_data_size,
                            .is_32_bit = is_32_bit};

    for (const char *letter = cie->augmentation; encodings.has_augmentation && *letter; letter++) {
        if (*letter == 'R')
            encodings.address = cursor_unsigned(&cursor, 1);
        else if (*letter == 'L')
            encodings.exception_table = cursor_unsigned(&cursor, 1);
        else if (*letter == 'P')
            read_encoded(&cursor, cursor_unsigned(&cursor, 1));
    }
    return encodings;
}

static void add_description(struct unwind_table *table, struct cursor cursor,
                            struct encodings encodings)
{
    struct frame_description description = {.start = read_encoded(&cursor, encodings.address)};

    description.end = description.start + read_encoded(&cursor, encodings.address & 0x0f);
    if (encodings.has_augmentation && cursor_uleb128(&cursor))
        description.exception_table = read_encoded(&cursor, encodings.exception_table);
    if (!cursor.failed && description.end > description.start)
        arrput(table->descriptions, description);
}

static void read_descriptions(struct binary *binary, Elf_Data *data, u64 address)
{
    const unsigned char *identity = (const unsigned char *)elf_getident(binary->elf, nullptr);
    struct {
        Dwarf_Off key;
        struct encodings value;
    } *common = nullptr;
    Dwarf_CFI_Entry entry;
    Dwarf_Off next;

    for (Dwarf_Off at = 0; data && !dwarf_next_cfi(identity, data, true, at, &next, &entry);
         at = next) {
        if (dwarf_cfi_cie_p(&entry)) {
            hmput(common, at, read_encodings(&entry.cie, binary->word < sizeof(u64)));
        } else if (hmgeti(common, entry.fde.CIE_pointer) >= 0) {
            struct cursor cursor = {entry.fde.start, entry.fde.end - entry.fde.start,
                                    address + (entry.fde.start - (const u8 *)data->d_buf), false,
                                    binary->word < sizeof(u64)};

            add_description(binary->unwind, cursor, hmget(common, entry.fde.CIE_pointer));
        }
    }
    hmfree(common);
}

static struct unwind_table *unwind_table(struct binary *binary)
{
    GElf_Shdr header;
    Elf_Scn *section;

    if (binary->unwind)
        return binary->unwind;
    binary->unwind = NEW(struct unwind_table);
    binary->unwind->cfi = dwarf_getcfi_elf(binary->elf);
    section = binary_section(binary, ".eh_frame", &header);
    if (section)
        read_descriptions(binary, elf_rawdata(section, nullptr), header.sh_addr);
    arrsort(binary->unwind->descriptions, compare_keys);
    return binary->unwind;
}

void unwind_table_destroy(struct unwind_table *table)
{
    if (!table)
        return;
    dwarf_cfi_end(table->cfi);
    arrfree(table->descriptions);
    free(table);
}

static const struct frame_description *description_of(struct binary *binary, u64 address)
{
    const struct frame_description *all = unwind_table(binary)->descriptions;
    ptrdiff_t index = arrfloor(all, address);

    return index >= 0 && address < all[index].end ? &all[index] : nullptr;
}

static u64 next_known_start(struct binary *binary, u64 address)
{
    const struct frame_description *descriptions = unwind_table(binary)->descriptions;
    const struct symbol *functions = binary_functions(binary);
    ptrdiff_t description = arrfloor(descriptions, address) + 1;
    ptrdiff_t function = arrfloor(functions, address) + 1;
    u64 next = ~0UL;

    if (description < arrlen(descriptions))
        next = descriptions[description].start;
    return function < arrlen(functions) ? MIN(next, functions[function].address) : next;
}

bool binary_region(struct binary *binary, u64 address, struct region *region)
{
    const struct symbol *functions = binary_functions(binary);
    const struct symbol *symbol = symbol_containing(functions, address);
    const struct frame_description *description = description_of(binary, address);

    if (!binary_is_code(binary, address))
        return false;
    if (symbol) {
        *region = (struct region){symbol->address, symbol->address + symbol->size, symbol, false};
    } else if (description) {
        *region = (struct region){description->start, description->end,
                                  symbol_starting_at(functions, description->start), false};
    } else {
        symbol = symbol_at_or_before(functions, address);
        if (symbol && (symbol->size || next_known_start(binary, symbol->address) <= address))
            symbol = nullptr;
        *region = (struct region){symbol ? symbol->address : address,
                                  next_known_start(binary, address), symbol, true};
    }
    region->end = MIN(region->end, address + binary_cursor(binary, address).left);
    return region->end > address;
}

struct unwind_step binary_unwind_step(struct binary *binary, u64 address)
{
    int sp = binary->word == sizeof(u64) ? 7 : 4, bp = binary->word == sizeof(u64) ? 6 : 5;
    struct unwind_step step = {.kind = STEP_UNDESCRIBED};
    AUTO_FREE Dwarf_Frame *frame = nullptr;
    Dwarf_Op scratch[3], *ops;
    bool is_signal;
    size_t count;
    int return_column;

    if (binary_in_plt(binary, address))
        return (struct unwind_step){STEP_FROM_SP, binary->word, 0};
    /* Ask our own table first: libdw would scan the whole section for what is not there. */
    if (!description_of(binary, address) ||
        dwarf_cfi_addrframe(unwind_table(binary)->cfi, address, &frame))
        return step;
    return_column = dwarf_frame_info(frame, nullptr, nullptr, &is_signal);
    if (is_signal)
        return (struct unwind_step){.kind = STEP_SIGNAL};
    if (dwarf_frame_cfa(frame, &ops, &count) || count != 1 || ops->atom != DW_OP_bregx ||
        ((int)ops->number != sp && (int)ops->number != bp))
        return step;
    step = (struct unwind_step){(int)ops->number == sp ? STEP_FROM_SP : STEP_FROM_BP,
                                (s64)ops->number2, 0};
    /* The outermost frame says that it has no return address. */
    if (dwarf_frame_register(frame, return_column, scratch, &ops, &count) ||
        (!count && ops == scratch))
        step.kind = STEP_NONE;
    if (!dwarf_frame_register(frame, bp, scratch, &ops, &count) && count == 2 &&
        ops[0].atom == DW_OP_call_frame_cfa && ops[1].atom == DW_OP_plus_uconst)
        step.saved_bp = (s64)ops[1].number;
    return step;
}

bool binary_has_frame_at(struct binary *binary, u64 address)
{
    struct unwind_step step = binary_unwind_step(binary, address);

    return step.kind == STEP_FROM_BP || (step.kind == STEP_FROM_SP && step.offset != binary->word);
}

void binary_landing_pads(struct binary *binary, u64 start, u64 **pads)
{
    const struct frame_description *description = description_of(binary, start);
    struct cursor cursor;
    u8 encoding;
    u64 base, length;

    if (!description || !description->exception_table)
        return;
    cursor = binary_cursor(binary, description->exception_table);
    encoding = cursor_unsigned(&cursor, 1);
    base = encoding == DW_EH_PE_omit ? description->start : read_encoded(&cursor, encoding);
    if (cursor_unsigned(&cursor, 1) != DW_EH_PE_omit)
        cursor_uleb128(&cursor); /* where the types are */
    encoding = cursor_unsigned(&cursor, 1);
    length = cursor_uleb128(&cursor);
    cursor.left = MIN(cursor.left, length);
    while (cursor.left) {
        u64 pad;

        read_encoded(&cursor, encoding); /* the calls that it covers: start and length */
        read_encoded(&cursor, encoding);
        pad = read_encoded(&cursor, encoding);
        cursor_uleb128(&cursor); /* the action */
        if (pad && !cursor.failed)
            arrput(*pads, base + pad);
    }
}
