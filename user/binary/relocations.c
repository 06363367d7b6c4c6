#include "user/binary/relocations.h"

#include "user/base/containers.h"
#include "user/base/memory.h"
#include "user/base/text.h"

struct span {
    u64 start, size;
};

struct relocation_table {
    struct relocation *relocations;
    struct span *plt_sections;
};

/* 32-bit files keep the addend in the word that is relocated. */
static bool read_entry(struct binary *binary, Elf_Data *data, int index, GElf_Rela *entry)
{
    struct cursor word;
    GElf_Rel short_entry;

    if (!data || data->d_type == ELF_T_RELA)
        return data && gelf_getrela(data, index, entry);
    if (!gelf_getrel(data, index, &short_entry))
        return false;
    word = binary_cursor(binary, short_entry.r_offset);
    *entry = (GElf_Rela){short_entry.r_offset, short_entry.r_info, (s64)cursor_pointer(&word)};
    return true;
}

static void add_relocations(struct binary *binary, Elf_Scn *section, const GElf_Shdr *header)
{
    Elf_Scn *symbol_section = elf_getscn(binary->elf, header->sh_link);
    Elf_Data *data = elf_getdata(section, nullptr), *symbols = elf_getdata(symbol_section, nullptr);
    GElf_Shdr symbol_header = {};
    GElf_Rela entry;

    gelf_getshdr(symbol_section, &symbol_header);
    for (int i = 0; read_entry(binary, data, i, &entry); i++) {
        struct relocation relocation = {.address = entry.r_offset, .value = entry.r_addend};
        u32 type = GELF_R_TYPE(entry.r_info);
        GElf_Sym symbol;

        /* The other kinds have the same numbers in 32-bit files. */
        if (type == R_X86_64_RELATIVE ||
            type == (binary->word == sizeof(u64) ? R_X86_64_IRELATIVE : R_386_IRELATIVE)) {
            relocation.kind = type == R_X86_64_RELATIVE ? RELOCATION_LOCAL : RELOCATION_IFUNC;
        } else if (type == R_X86_64_JUMP_SLOT || type == R_X86_64_GLOB_DAT || type == R_X86_64_64) {
            relocation.kind = type == R_X86_64_64 ? RELOCATION_DATA : RELOCATION_IMPORT;
            if (!symbols || !gelf_getsym(symbols, (int)GELF_R_SYM(entry.r_info), &symbol))
                continue;
            relocation.name = elf_strptr(binary->elf, symbol_header.sh_link, symbol.st_name) ?: "";
        } else {
            continue;
        }
        arrput(binary->relocations->relocations, relocation);
    }
}

static struct relocation_table *relocation_table(struct binary *binary)
{
    GElf_Shdr header;

    if (binary->relocations)
        return binary->relocations;
    binary->relocations = NEW(struct relocation_table);
    for (Elf_Scn *at = nullptr;
         (at = binary_next_section(binary, at, binary->word == sizeof(u64) ? SHT_RELA : SHT_REL,
                                   &header));) {
        if (header.sh_flags & SHF_ALLOC)
            add_relocations(binary, at, &header);
    }
    arrsort(binary->relocations->relocations, compare_keys);
    for (Elf_Scn *at = nullptr; (at = binary_next_section(binary, at, SHT_PROGBITS, &header));) {
        if (text_in_list(binary_section_name(binary, &header), ".plt .plt.got .plt.sec .iplt"))
            arrput(binary->relocations->plt_sections,
                   ((struct span){header.sh_addr, header.sh_size}));
    }
    return binary->relocations;
}

void relocation_table_destroy(struct relocation_table *table)
{
    if (!table)
        return;
    arrfree(table->relocations);
    arrfree(table->plt_sections);
    free(table);
}

const struct relocation *binary_relocations(struct binary *binary)
{
    return relocation_table(binary)->relocations;
}

const struct relocation *binary_relocation_at(struct binary *binary, u64 address)
{
    const struct relocation *all = binary_relocations(binary);
    ptrdiff_t index = arrfloor(all, address);

    return index >= 0 && all[index].address == address ? &all[index] : nullptr;
}

u64 binary_pointer_at(struct binary *binary, u64 address)
{
    const struct relocation *relocation = binary_relocation_at(binary, address);
    struct cursor cursor = binary_cursor(binary, address);

    if (relocation)
        return relocation->kind == RELOCATION_LOCAL ? relocation->value : 0;
    return cursor_pointer(&cursor);
}

bool binary_in_plt(struct binary *binary, u64 address)
{
    each (section, relocation_table(binary)->plt_sections) {
        if (address - section->start < section->size)
            return true;
    }
    return false;
}

bool binary_imports_any(struct binary *binary, const char *names)
{
    each (relocation, binary_relocations(binary)) {
        if (relocation->name && text_in_list(relocation->name, names))
            return true;
    }
    return false;
}
