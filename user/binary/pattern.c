#include "user/binary/pattern.h"

#include "user/base/containers.h"
#include "user/base/memory.h"
#include "user/base/text.h"
#include "user/binary/lines.h"
#include "user/binary/names.h"
#include "user/binary/unwind.h"

#include <ctype.h>
#include <fnmatch.h>
#include <string.h>

/* So that `f(int,char *)` finds `f(int, char*)`. */
static char *remove_spaces(char *text)
{
    char *kept = text;

    for (const char *c = text; *c; c++) {
        if (!isspace((unsigned char)*c))
            *kept++ = *c;
    }
    *kept = '\0';
    return text;
}

/* The colon after LIB: not half of `::`, and not that of `[abi:cxx11]`. */
static const char *place_separator(const char *text)
{
    const char *colon = text + strcspn(text, ":[(<");

    return *colon == ':' && colon != text && colon[1] != ':' ? colon : nullptr;
}

struct pattern pattern_create(const char *text)
{
    const char *trimmed = text + strspn(text, " \t"), *colon = place_separator(trimmed);
    struct pattern pattern = {
        .text = xstrdup(text),
        .place = colon ? xstrndup(trimmed, colon - trimmed) : nullptr,
        .name = remove_spaces(xstrdup(colon ? colon + 1 : text)),
    };
    char *offset = strstr(pattern.name, "+0x"), *end;

    /* MODULE+0xOFFSET is how a report names code without a symbol. */
    if (offset && !pattern.place) {
        pattern.place = xstrndup(pattern.name, offset - pattern.name);
        memmove(pattern.name, offset + 1, strlen(offset));
    }
    if (!strncasecmp(pattern.name, "0x", 2)) {
        pattern.offset = strtoul(pattern.name, &end, 16);
        pattern.is_offset = !*end;
    }
    pattern.is_glob = strpbrk(pattern.name, "*?[");
    return pattern;
}

void pattern_destroy(struct pattern *pattern)
{
    free(pattern->text);
    free(pattern->place);
    free(pattern->name);
}

static bool file_is_called(const char *file, const char *wanted)
{
    for (int without_lib = 0; without_lib <= text_starts_with(file, "lib"); without_lib++) {
        const char *name = without_lib ? file + strlen("lib") : file;

        if (!text_starts_with(name, wanted))
            continue;
        const char *rest = name + strlen(wanted);

        if (!*rest || text_starts_with(rest, ".so") ||
            (strchr(".-", *rest) && isdigit((unsigned char)rest[1])))
            return true;
    }
    return !fnmatch(wanted, file, 0);
}

bool binary_is_called(const struct binary *binary, const char *library)
{
    const char *wanted = text_base_name(library);

    return file_is_called(binary->name, wanted) ||
           (binary->soname && file_is_called(binary->soname, wanted));
}

/* Consumes `spelling`. */
static bool spelling_matches(const struct pattern *pattern, char *spelling)
{
    AUTO_FREE char *name = remove_spaces(spelling);

    return !strcmp(pattern->name, name) || (pattern->is_glob && !fnmatch(pattern->name, name, 0));
}

/* Drops template arguments, ABI tags and anonymous namespaces, which nobody types. */
static char *simplify(char *name)
{
    static const char anonymous[] = "(anonymous namespace)::";
    char *kept = name;
    int nesting = 0;

    for (const char *c = name; *c; c++) {
        if (text_starts_with(c, anonymous)) {
            c += strlen(anonymous) - 1;
        } else if (*c == '<' || text_starts_with(c, "[abi:")) {
            nesting++;
        } else if (nesting) {
            nesting -= *c == '>' || *c == ']';
        } else {
            *kept++ = *c;
        }
    }
    *kept = '\0';
    return name;
}

/* Demangling is slow, and a plain name's last word must be in the symbol as it stands. */
static bool may_match(const struct pattern *pattern, const char *symbol)
{
    size_t end = strcspn(pattern->name, "(<["), start = end;

    if (pattern->is_glob || strstr(pattern->name, "operator") || strstr(pattern->name, "std::"))
        return true;
    while (start &&
           (isalnum((unsigned char)pattern->name[start - 1]) || pattern->name[start - 1] == '_'))
        start--;
    /* With a signature, the return type may have run into the name when the spaces went. */
    if (pattern->name[end] && end > start)
        start = end - 1;
    return memmem(symbol, strlen(symbol), pattern->name + start, end - start);
}

bool pattern_matches_name(const struct pattern *pattern, const char *symbol)
{
    if (!may_match(pattern, symbol))
        return false;
    return spelling_matches(pattern, xstrdup(symbol)) ||
           spelling_matches(pattern, name_without_signature(symbol)) ||
           (symbol[0] == '_' &&
            (spelling_matches(pattern, name_for_display(symbol)) ||
             spelling_matches(pattern, simplify(name_without_signature(symbol)))));
}

static bool path_ends_with(const char *path, const char *wanted)
{
    size_t extra = strlen(path) - strlen(wanted);

    return text_ends_with(path, wanted) && (!extra || path[extra - 1] == '/');
}

static bool is_in_source_file(struct binary *binary, const struct symbol *symbol, const char *file)
{
    struct source_line line;

    if (text_starts_with(file, "./"))
        file += strlen("./");
    if (!strchr(file, '.') || strstr(file, ".so"))
        return false;
    if (binary_source_line(binary, symbol->address, &line))
        return path_ends_with(line.path, file) || path_ends_with(line.unit, file);
    return symbol->source_file &&
           !strcmp(text_base_name(symbol->source_file), text_base_name(file));
}

bool pattern_matches(const struct pattern *pattern, struct binary *binary,
                     const struct symbol *symbol)
{
    return !symbol_is_cold_part(symbol) && pattern_matches_name(pattern, symbol->name) &&
           (!pattern->place || binary_is_called(binary, pattern->place) ||
            is_in_source_file(binary, symbol, pattern->place));
}

/* Only a proven start of a function: a probe in the middle of an instruction is fatal. */
static bool starts_function(struct binary *binary, u64 address)
{
    struct region region;

    return binary_region(binary, address, &region) && region.start == address &&
           (region.symbol || !region.is_guess);
}

static struct match *find_offset(const struct pattern *pattern, struct binary *binary)
{
    struct match *matches = nullptr;
    u64 address = pattern->offset;

    if (!pattern->place || !binary_is_called(binary, pattern->place))
        return nullptr;
    each (segment, binary->segments) {
        if (!starts_function(binary, address) &&
            pattern->offset - segment->offset < segment->file_size)
            address = pattern->offset - segment->offset + segment->address;
    }
    if (starts_function(binary, address))
        arrput(matches,
               ((struct match){address, symbol_starting_at(binary_functions(binary), address)}));
    return matches;
}

struct match *pattern_find(const struct pattern *pattern, struct binary *binary)
{
    struct match *matches = nullptr;

    if (pattern->is_offset)
        return find_offset(pattern, binary);
    each (symbol, binary_functions(binary)) {
        if ((!matches || arrlast(matches).address != symbol->address) &&
            binary_is_code(binary, symbol->address) && pattern_matches(pattern, binary, symbol))
            arrput(matches, ((struct match){symbol->address, symbol}));
    }
    return matches;
}

void pattern_suggest(const struct pattern *pattern, struct binary *binary,
                     struct suggestion **suggestions)
{
    each (symbol, binary_functions(binary)) {
        AUTO_FREE char *name = simplify(name_without_signature(symbol->name));

        if (!symbol_is_cold_part(symbol))
            suggest_if_near(pattern->name, name, name, suggestions);
    }
}
