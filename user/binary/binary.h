/* An ELF file on disk. Addresses are the file's own, before any load bias. Tables load on use. */
#pragma once

#include "user/base/cursor.h"
#include "user/base/error.h"

#include <elfutils/libdwfl.h>

struct segment {
    u64 address, memory_size;
    u64 offset, file_size;
    bool executable, writable;
};

struct binary {
    char *name; /* the file's name, printable */
    int fd;
    Elf *elf;
    const u8 *image;
    size_t image_size;
    struct segment *segments;
    const char *soname;                       /* or nullptr */
    u64 thread_local_used, thread_local_size; /* without and with room for its alignment */
    u64 thread_local_depth; /* a program's block begins this far below the thread pointer */
    u64 global_offset_table;
    u8 word; /* bytes in a pointer */
    bool position_independent;
    bool is_static; /* has its C library built in */

    /* libdwfl finds the symbols and DWARF, also in separate debug files. */
    Dwfl *dwfl;
    Dwfl_Module *dwfl_module;

    struct symbol_table *symbols;
    struct unwind_table *unwind;
    struct relocation_table *relocations;
    struct line_table *lines;
    struct variable_index *variables;
    struct scope_index *scopes;
};

/* Reads the file at `path`. `known_as` is where its users, and its debug link, think it is. */
struct binary *binary_create(const char *path, const char *known_as, struct error *error);
void binary_destroy(struct binary *binary);

const struct segment *binary_segment(const struct binary *binary, u64 address);
/* The bytes from `address` to the end of their segment; none if it is outside the file. */
struct cursor binary_cursor(const struct binary *binary, u64 address);
bool binary_is_code(const struct binary *binary, u64 address);
/* `address` must be code. */
u64 binary_file_offset(const struct binary *binary, u64 address);
/* The next section of that type after `section` (nullptr for the first), with its header. */
Elf_Scn *binary_next_section(const struct binary *binary, Elf_Scn *section, u32 type,
                             GElf_Shdr *header);
const char *binary_section_name(const struct binary *binary, const GElf_Shdr *header);
Elf_Scn *binary_section(const struct binary *binary, const char *name, GElf_Shdr *header);
