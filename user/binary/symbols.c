#include "user/binary/symbols.h"

#include "user/base/containers.h"
#include "user/base/memory.h"
#include "user/base/text.h"

#include <string.h>

struct symbol_table {
    struct symbol *functions, *variables, *thread_locals;
    struct {
        const char *key;
        const struct symbol **value;
    } *exports;
    char **unversioned_names;
};

static void add_symbol(struct symbol_table *table, const GElf_Sym *entry, struct symbol symbol)
{
    int type = GELF_ST_TYPE(entry->st_info), binding = GELF_ST_BIND(entry->st_info);
    const char *version = symbol.name ? strchr(symbol.name, '@') : nullptr;

    if (!symbol.name || !*symbol.name || entry->st_shndx == SHN_UNDEF || entry->st_shndx == SHN_ABS)
        return;
    if (version) {
        arrput(table->unversioned_names, xstrndup(symbol.name, version - symbol.name));
        symbol.name = arrlast(table->unversioned_names);
    }
    symbol.size = entry->st_size;
    symbol.is_ifunc = type == STT_GNU_IFUNC;
    symbol.is_local = binding == STB_LOCAL;
    if (!symbol.is_local)
        symbol.source_file = nullptr;
    if (type == STT_OBJECT)
        arrput(table->variables, symbol);
    else if (type != STT_TLS && type != STT_SECTION)
        arrput(table->functions, symbol);
    symbol.address = entry->st_value;
    if (type == STT_TLS)
        arrput(table->thread_locals, symbol);
}

static void add_exported_symbols(struct binary *binary)
{
    GElf_Shdr header;
    Elf_Scn *section = binary_next_section(binary, nullptr, SHT_DYNSYM, &header);
    Elf_Data *data = section ? elf_getdata(section, nullptr) : nullptr;
    GElf_Sym entry;

    for (int i = 1; data && gelf_getsym(data, i, &entry); i++) {
        if (GELF_ST_TYPE(entry.st_info) == STT_NOTYPE && !binary_is_code(binary, entry.st_value))
            continue;
        add_symbol(binary->symbols, &entry,
                   (struct symbol){
                       .address = entry.st_value,
                       .name = elf_strptr(binary->elf, header.sh_link, entry.st_name),
                       .is_exported = true,
                   });
    }
}

static void add_all_symbols(struct binary *binary)
{
    int count = dwfl_module_getsymtab(binary->dwfl_module);
    const char *source_file = nullptr;

    for (int i = 1; i < count; i++) {
        GElf_Sym entry;
        GElf_Addr address;
        const char *name = dwfl_module_getsym_info(binary->dwfl_module, i, &entry, &address,
                                                   nullptr, nullptr, nullptr);
        int type = name ? GELF_ST_TYPE(entry.st_info) : STT_SECTION;

        if (type == STT_FILE)
            source_file = name;
        /* Assembly often leaves out .type, but a local label is no function. */
        else if (name && (type != STT_NOTYPE || (GELF_ST_BIND(entry.st_info) != STB_LOCAL &&
                                                 binary_is_code(binary, address))))
            add_symbol(
                binary->symbols, &entry,
                (struct symbol){.address = address, .name = name, .source_file = source_file});
    }
}

static int compare_symbols(const void *left, const void *right)
{
    const struct symbol *a = left, *b = right;

    if (a->address != b->address)
        return COMPARE(a->address, b->address);
    return COMPARE(b->is_ifunc, a->is_ifunc)                        ?:
           COMPARE(b->is_exported, a->is_exported)                  ?:
           COMPARE(!a->size, !b->size)                              ?:
           COMPARE(strspn(a->name, "_"), strspn(b->name, "_"))      ?:
           COMPARE(a->is_local, b->is_local)                        ?:
           COMPARE(strlen(a->name), strlen(b->name))                ?:
           strcmp(a->name, b->name);
}

/* An exported name is in both tables of the file. */
static void sort_and_merge(struct symbol *symbols)
{
    size_t kept = 0, first_alias = 0;

    arrsort(symbols, compare_symbols);
    each (symbol, symbols) {
        bool repeated = false;

        if (kept && symbols[first_alias].address != symbol->address)
            first_alias = kept;
        for (size_t i = first_alias; i < kept && symbols[i].is_exported && !repeated; i++)
            repeated = !strcmp(symbols[i].name, symbol->name);
        if (!repeated)
            symbols[kept++] = *symbol;
    }
    if (symbols)
        arrsetlen(symbols, kept);
}

static struct symbol_table *symbol_table(struct binary *binary)
{
    if (!binary->symbols) {
        binary->symbols = NEW(struct symbol_table);
        add_exported_symbols(binary);
        add_all_symbols(binary);
        sort_and_merge(binary->symbols->functions);
        sort_and_merge(binary->symbols->variables);
        sort_and_merge(binary->symbols->thread_locals);
    }
    return binary->symbols;
}

void symbol_table_destroy(struct symbol_table *table)
{
    if (!table)
        return;
    for (ptrdiff_t i = 0; i < shlen(table->exports); i++)
        arrfree(table->exports[i].value);
    shfree(table->exports);
    arrfree(table->functions);
    arrfree(table->variables);
    arrfree(table->thread_locals);
    free_strings(table->unversioned_names);
    free(table);
}

const struct symbol *binary_functions(struct binary *binary)
{
    return symbol_table(binary)->functions;
}

const struct symbol *binary_variables(struct binary *binary)
{
    return symbol_table(binary)->variables;
}

const struct symbol *binary_thread_locals(struct binary *binary)
{
    return symbol_table(binary)->thread_locals;
}

const struct symbol *symbol_at_or_before(const struct symbol *symbols, u64 address)
{
    ptrdiff_t last = arrfloor(symbols, address);

    if (last < 0)
        return nullptr;
    return &symbols[symbols[last].address ? arrfloor(symbols, symbols[last].address - 1) + 1 : 0];
}

const struct symbol *symbol_starting_at(const struct symbol *symbols, u64 address)
{
    const struct symbol *symbol = symbol_at_or_before(symbols, address);

    return symbol && symbol->address == address ? symbol : nullptr;
}

const struct symbol *symbol_containing(const struct symbol *symbols, u64 address)
{
    const struct symbol *symbol = symbol_at_or_before(symbols, address);

    while (symbol && address - symbol->address >= symbol->size)
        symbol = symbol_next_alias(symbols, symbol);
    return symbol;
}

void symbol_gap(const struct symbol *symbols, u64 address, u64 *start, u64 *end)
{
    ptrdiff_t next = arrfloor(symbols, address) + 1;

    for (const struct symbol *before = symbol_at_or_before(symbols, address); before;
         before = symbol_next_alias(symbols, before))
        *start = MAX(*start, before->address + before->size);
    if (next < arrlen(symbols))
        *end = MIN(*end, symbols[next].address);
}

const struct symbol *symbol_next_alias(const struct symbol *symbols, const struct symbol *symbol)
{
    return symbol + 1 < symbols + arrlen(symbols) && symbol[1].address == symbol->address
               ? symbol + 1
               : nullptr;
}

const struct symbol *symbol_named(const struct symbol *symbols, const char *name)
{
    each (symbol, symbols) {
        if (!strcmp(symbol->name, name))
            return symbol;
    }
    return nullptr;
}

const struct symbol *const *binary_exports(struct binary *binary, const char *name)
{
    struct symbol_table *table = symbol_table(binary);

    if (!table->exports) {
        each (symbol, table->functions) {
            const struct symbol **versions;

            if (!symbol->is_exported)
                continue;
            versions = shget(table->exports, symbol->name);
            arrput(versions, symbol);
            shput(table->exports, symbol->name, versions);
        }
    }
    return shget(table->exports, name);
}

bool symbol_is_cold_part(const struct symbol *symbol)
{
    return text_ends_with(symbol->name, ".cold") || strstr(symbol->name, ".cold.");
}
