#include "user/binary/thread_locals.h"

struct thread_local_clues binary_thread_local_clues(const struct binary *binary)
{
    struct thread_local_clues clues = {};
    GElf_Shdr header;

    for (Elf_Scn *section = nullptr;
         (section = binary_next_section(binary, section, SHT_RELA, &header));) {
        Elf_Data *data = elf_getdata(section, nullptr);
        Elf_Data *symbols = elf_getdata(elf_getscn(binary->elf, header.sh_link), nullptr);
        GElf_Rela entry;
        GElf_Sym symbol;

        for (int i = 0; data && gelf_getrela(data, i, &entry); i++) {
            u64 type = GELF_R_TYPE(entry.r_info), index = GELF_R_SYM(entry.r_info);

            if ((type != R_X86_64_TPOFF64 && type != R_X86_64_DTPMOD64) ||
                !gelf_getsym(symbols, (int)index, &symbol) ||
                (index && symbol.st_shndx == SHN_UNDEF))
                continue;
            /* Another file may define the same symbol, so a slot without one is the better clue. */
            if (type == R_X86_64_DTPMOD64 && (!index || !clues.module_slot)) {
                clues.module_slot = entry.r_offset;
            } else if (type == R_X86_64_TPOFF64 && (!index || !clues.offset_slot)) {
                clues.offset_slot = entry.r_offset;
                clues.offset = symbol.st_value + entry.r_addend;
            }
        }
    }
    return clues;
}
