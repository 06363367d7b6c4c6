#include "user/binary/binary.h"

#include "user/base/containers.h"
#include "user/base/memory.h"
#include "user/base/text.h"
#include "user/binary/lines.h"
#include "user/binary/relocations.h"
#include "user/binary/scopes.h"
#include "user/binary/symbols.h"
#include "user/binary/unwind.h"
#include "user/binary/variables.h"

#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>

static const Dwfl_Callbacks dwfl_callbacks = {
    .find_debuginfo = dwfl_standard_find_debuginfo,
    .section_address = dwfl_offline_section_address,
};

static bool check_header(struct binary *binary, const char *path, struct error *error)
{
    GElf_Ehdr header;

    if (!binary->elf || elf_kind(binary->elf) != ELF_K_ELF || !gelf_getehdr(binary->elf, &header))
        return fail(error, "%s is not an ELF file; name a compiled program or a shared library",
                    path);
    binary->word = header.e_ident[EI_CLASS] == ELFCLASS64 ? sizeof(u64) : sizeof(u32);
    if (header.e_machine != (binary->word == sizeof(u64) ? EM_X86_64 : EM_386) ||
        header.e_ident[EI_DATA] != ELFDATA2LSB)
        return fail(error, "%s is not x86 code, the only kind that fnbpf traces", path);
    if (header.e_type != ET_EXEC && header.e_type != ET_DYN)
        return fail(error, "%s is not linked yet; name a program or a shared library", path);
    binary->position_independent = header.e_type == ET_DYN;
    return true;
}

static bool read_segments(struct binary *binary, const char *path, struct error *error)
{
    GElf_Phdr header;

    binary->image = (const u8 *)elf_rawfile(binary->elf, &binary->image_size);
    for (int i = 0; gelf_getphdr(binary->elf, i, &header); i++) {
        if (header.p_type == PT_TLS) {
            binary->thread_local_used = header.p_memsz;
            binary->thread_local_size = header.p_memsz + header.p_align;
            binary->thread_local_depth = header.p_memsz + (-(header.p_vaddr + header.p_memsz) &
                                                           (MAX(header.p_align, 1) - 1));
        }
        if (header.p_type != PT_LOAD)
            continue;
        if (header.p_filesz && (header.p_offset > binary->image_size ||
                                header.p_filesz > binary->image_size - header.p_offset))
            return fail(error, "%s is cut short: a segment lies past its end", path);
        arrput(binary->segments,
               ((struct segment){header.p_vaddr, header.p_memsz, header.p_offset, header.p_filesz,
                                 header.p_flags & PF_X, header.p_flags & PF_W}));
    }
    return binary->segments || fail(error, "%s is damaged: it has no segment to load", path);
}

static void read_dynamic_section(struct binary *binary)
{
    GElf_Shdr header;
    Elf_Scn *section = binary_next_section(binary, nullptr, SHT_DYNAMIC, &header);
    Elf_Data *data = section ? elf_getdata(section, nullptr) : nullptr;
    bool needs_libraries = false, is_program = !binary->position_independent;
    GElf_Dyn entry;

    for (int i = 0; data && gelf_getdyn(data, i, &entry); i++) {
        needs_libraries |= entry.d_tag == DT_NEEDED;
        is_program |= entry.d_tag == DT_FLAGS_1 && entry.d_un.d_val & DF_1_PIE;
        if (entry.d_tag == DT_PLTGOT)
            binary->global_offset_table = entry.d_un.d_ptr;
        if (entry.d_tag == DT_SONAME)
            binary->soname = elf_strptr(binary->elf, header.sh_link, entry.d_un.d_val);
    }
    binary->is_static = is_program && !needs_libraries;
}

static bool load(struct binary *binary, const char *path, const char *known_as, struct error *error)
{
    struct stat status;

    /* Without O_NONBLOCK a FIFO would hang us. */
    binary->fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (binary->fd < 0 || fstat(binary->fd, &status))
        return fail_errno(error, "cannot open %s", known_as);
    elf_version(EV_CURRENT);
    if (S_ISREG(status.st_mode))
        binary->elf = elf_begin(binary->fd, ELF_C_READ_MMAP, nullptr);
    if (!check_header(binary, known_as, error) || !read_segments(binary, known_as, error))
        return false;
    read_dynamic_section(binary);
    binary->dwfl = dwfl_begin(&dwfl_callbacks);
    binary->dwfl_module = dwfl_report_elf(binary->dwfl, binary->name, known_as,
                                          fcntl(binary->fd, F_DUPFD_CLOEXEC, 0), 0, true);
    if (!binary->dwfl_module || dwfl_report_end(binary->dwfl, nullptr, nullptr))
        return fail(error, "cannot read %s: %s", known_as, dwfl_errmsg(-1));
    return true;
}

struct binary *binary_create(const char *path, const char *known_as, struct error *error)
{
    struct binary *binary = NEW(struct binary);

    binary->name = text_printable(text_base_name(known_as));
    if (load(binary, path, known_as, error))
        return binary;
    binary_destroy(binary);
    return nullptr;
}

void binary_destroy(struct binary *binary)
{
    if (!binary)
        return;
    variable_index_destroy(binary->variables);
    scope_index_destroy(binary->scopes);
    line_table_destroy(binary->lines);
    relocation_table_destroy(binary->relocations);
    unwind_table_destroy(binary->unwind);
    symbol_table_destroy(binary->symbols);
    dwfl_end(binary->dwfl);
    elf_end(binary->elf);
    release_fd(&binary->fd);
    arrfree(binary->segments);
    free(binary->name);
    free(binary);
}

const struct segment *binary_segment(const struct binary *binary, u64 address)
{
    each (segment, binary->segments) {
        if (address - segment->address < segment->memory_size)
            return segment;
    }
    return nullptr;
}

struct cursor binary_cursor(const struct binary *binary, u64 address)
{
    const struct segment *segment = binary_segment(binary, address);
    u64 skipped = segment ? address - segment->address : 0;

    if (!segment || skipped >= segment->file_size)
        return (struct cursor){.address = address};
    return (struct cursor){binary->image + segment->offset + skipped, segment->file_size - skipped,
                           address, false, binary->word < sizeof(u64)};
}

bool binary_is_code(const struct binary *binary, u64 address)
{
    const struct segment *segment = binary_segment(binary, address);

    return segment && segment->executable && address - segment->address < segment->file_size;
}

u64 binary_file_offset(const struct binary *binary, u64 address)
{
    return binary_cursor(binary, address).data - binary->image;
}

Elf_Scn *binary_next_section(const struct binary *binary, Elf_Scn *section, u32 type,
                             GElf_Shdr *header)
{
    while ((section = elf_nextscn(binary->elf, section))) {
        if (gelf_getshdr(section, header) && header->sh_type == type)
            return section;
    }
    return nullptr;
}

const char *binary_section_name(const struct binary *binary, const GElf_Shdr *header)
{
    size_t names;

    if (elf_getshdrstrndx(binary->elf, &names))
        return "";
    return elf_strptr(binary->elf, names, header->sh_name) ?: "";
}

Elf_Scn *binary_section(const struct binary *binary, const char *name, GElf_Shdr *header)
{
    for (Elf_Scn *section = nullptr; (section = elf_nextscn(binary->elf, section));) {
        if (gelf_getshdr(section, header) && header->sh_type != SHT_NOBITS &&
            !strcmp(binary_section_name(binary, header), name))
            return section;
    }
    return nullptr;
}
