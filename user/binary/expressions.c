/* expression: [*] (name | argN | ret) {->field | .field | [index]} [:format] */
#include "user/binary/expressions.h"

#include "bpf/shared/recipe.h"
#include "user/base/containers.h"
#include "user/base/memory.h"
#include "user/base/text.h"
#include "user/binary/types.h"

#include <ctype.h>
#include <dwarf.h>
#include <string.h>

#define MAX_CHOICES_BYTES 600
#define MAX_ARGUMENT_INDEX 31
#define MAX_OFFSET 0x7fffffffL

/* The value that the text has named so far. */
struct compiler {
    struct expression *expression;
    struct error *error;
    const char *text, *at;
    u32 word;
    struct parameter start;
    bool has_type;
    Dwarf_Die type;
    bool is_in_memory; /* at what the recipe gives, plus the offset; else in `start` */
    bool has_followed;
    s64 offset;
    u32 first_bit, bits; /* of a bit field */
};

size_t expression_name_length(const char *text)
{
    return strcspn(text, ":");
}

static char *take_name(struct compiler *compiler)
{
    const char *start = compiler->at;

    while (isalnum((u8)*compiler->at) || *compiler->at == '_' || *compiler->at & 0x80)
        compiler->at++;
    return xstrndup(start, compiler->at - start);
}

static bool take(struct compiler *compiler, const char *token)
{
    bool found = text_starts_with(compiler->at, token);

    compiler->at += found ? strlen(token) : 0;
    return found;
}

static void add_choice(char **choices, const char *name)
{
    AUTO_FREE char *printable = name ? text_printable(name) : nullptr;

    if (name && (!*choices || strlen(*choices) < MAX_CHOICES_BYTES))
        *choices = reconcat(*choices, *choices ?: "", *choices ? ", " : "", printable, nullptr);
}

static void start_from(struct compiler *compiler, struct parameter start)
{
    compiler->start = start;
    compiler->has_type = start.has_type;
    compiler->type = start.type;
    compiler->is_in_memory = start.place == PLACE_STACK;
    compiler->offset = compiler->is_in_memory ? start.number : 0;
    compiler->expression->recipe.base = R_SP;
    if (start.place == PLACE_NONE)
        compiler->expression->why_not = start.why_not;
}

static bool take_start(struct compiler *compiler, struct binary *binary,
                       const struct signature *signature)
{
    AUTO_FREE char *name = take_name(compiler), *choices = nullptr;
    char *end = name;
    u64 index =
        text_starts_with(name, "arg") && isdigit((u8)name[3]) ? strtoul(name + 3, &end, 10) : ~0UL;

    each (parameter, signature->parameters) {
        add_choice(&choices, parameter->name);
        if (parameter->name && !strcmp(parameter->name, name)) {
            start_from(compiler, *parameter);
            return true;
        }
    }
    if (signature->result.has_type || !signature->is_known) {
        add_choice(&choices, "ret");
        if (!strcmp(name, "ret")) {
            compiler->expression->recipe.is_result = true;
            start_from(compiler, signature->result);
            return true;
        }
    }
    if (index <= MAX_ARGUMENT_INDEX && !*end) {
        start_from(compiler, index < arrlenu(signature->parameters)
                                 ? signature->parameters[index]
                                 : conventional_argument(binary, index));
        return true;
    }
    if (!signature->is_known)
        return fail(compiler->error,
                    "it has no debug information, so there is no \"%s\"; use arg0, arg1, ... or "
                    "ret, with a format as in arg0:str",
                    name);
    return fail(compiler->error, "there is no \"%s\"; it has %s", name,
                choices ?: "no arguments and no result");
}

static bool add_step(struct compiler *compiler, u64 size)
{
    struct value_recipe *recipe = &compiler->expression->recipe;

    if (recipe->step_count == MAX_VALUE_STEPS || labs(compiler->offset) > MAX_OFFSET)
        return fail(compiler->error, "it reaches too far: at most %d pointers, and 2 GiB from each",
                    MAX_VALUE_STEPS - 1);
    recipe->steps[recipe->step_count++] = (struct value_step){(s32)compiler->offset, size};
    compiler->offset = 0;
    return true;
}

/* Makes the recipe give the value itself. */
static bool fetch(struct compiler *compiler, u64 size)
{
    struct expression *expression = compiler->expression;
    const struct parameter *start = &compiler->start;
    u64 word = (u64)compiler->offset / compiler->word, within = compiler->offset % compiler->word;

    if (compiler->is_in_memory)
        return add_step(compiler, size);
    compiler->first_bit += within * 8;
    compiler->offset = 0;
    expression->recipe.base = R_ZERO;
    if (word > (start->place == PLACE_REGISTERS) ||
        (start->place != PLACE_CONSTANT && within + size > compiler->word)) {
        expression->why_not = expression->why_not ?: "split over registers";
    } else if (start->place == PLACE_REGISTERS) {
        expression->recipe.base = start->registers[word];
        if (expression->recipe.base == R_UNKNOWN)
            expression->why_not = start->why_not;
    } else if (start->place == PLACE_ADDRESS) {
        expression->recipe.base = R_BIAS;
        compiler->offset = start->number;
        return add_step(compiler, 0);
    } else {
        expression->constant = start->number;
    }
    return true;
}

static bool is_tagged(struct compiler *compiler, int tag)
{
    return compiler->has_type && dwarf_tag(&compiler->type) == tag;
}

static bool is_reference(struct compiler *compiler)
{
    return is_tagged(compiler, DW_TAG_reference_type) ||
           is_tagged(compiler, DW_TAG_rvalue_reference_type);
}

static bool fail_at(struct compiler *compiler, const char *end, const char *problem)
{
    return fail(compiler->error, "%.*s %s", (int)(end - compiler->text), compiler->text,
                compiler->start.has_type ? problem : "has no type without debug information");
}

/* To what a pointer points at, or to the first element of an array. */
static bool follow(struct compiler *compiler, const char *end)
{
    bool is_array = is_tagged(compiler, DW_TAG_array_type);
    Dwarf_Die dimension;

    if (!is_array && !is_tagged(compiler, DW_TAG_pointer_type) && !is_reference(compiler))
        return fail_at(compiler, end, "is not a pointer or an array");
    if (is_array && !dwarf_child(&compiler->type, &dimension) &&
        !dwarf_siblingof(&dimension, &dimension))
        return fail_at(compiler, end, "has more than one dimension");
    if (!is_array) {
        if (!fetch(compiler, compiler->word))
            return false;
        compiler->offset = (s64)compiler->expression->constant;
        compiler->expression->constant = 0;
        compiler->is_in_memory = compiler->has_followed = true;
    }
    compiler->has_type = type_of(&compiler->type, &compiler->type);
    return compiler->has_type || fail_at(compiler, end, "points to void");
}

static bool take_field(struct compiler *compiler, const char *end)
{
    AUTO_FREE char *name = take_name(compiler), *choices = nullptr;
    AUTO_ARRFREE struct declared *members = nullptr;

    if ((is_tagged(compiler, DW_TAG_pointer_type) || is_reference(compiler)) &&
        !follow(compiler, end))
        return false;
    if (!compiler->has_type || !type_is_record(&compiler->type))
        return fail_at(compiler, end, "has no fields");
    type_members(&(int){}, &compiler->type, 0, 0, &members);
    /* A class's own member hides that of its base, which is listed before it. */
    for (ptrdiff_t i = arrlen(members) - 1; i >= 0; i--) {
        if (strcmp(members[i].name, name) != 0)
            continue;
        compiler->offset += (s64)members[i].start;
        compiler->type = members[i].type;
        compiler->first_bit = members[i].first_bit;
        compiler->bits = members[i].is_bit_field ? members[i].bits : 0;
        return true;
    }
    each (member, members)
        add_choice(&choices, member->name);
    if (!choices)
        return fail_at(compiler, end, "has a type that the root's source file does not define");
    return fail(compiler->error, "%.*s has no field \"%s\"; it has %s", (int)(end - compiler->text),
                compiler->text, name, choices);
}

static bool take_index(struct compiler *compiler, const char *end)
{
    char *after;
    u64 index = strtoul(compiler->at, &after, 0);

    if (!isdigit((u8)*compiler->at) || *after != ']' || index > MAX_OFFSET)
        return fail(compiler->error, "an index is a number, as in argv[1]");
    compiler->at = after + 1;
    if (!follow(compiler, end))
        return false;
    compiler->offset +=
        (s64)MIN(index * MIN(type_size(&compiler->type), MAX_OFFSET), 2 * MAX_OFFSET);
    return true;
}

static bool is_text(Dwarf_Die *pointer)
{
    Dwarf_Die target;

    return type_of(pointer, &target) && type_encoding(&target) &&
           !strcmp(dwarf_diename(&target) ?: "", "char");
}

static enum value_format natural_format(struct compiler *compiler)
{
    u32 encoding = compiler->has_type ? type_encoding(&compiler->type) : DW_ATE_signed;

    if (is_tagged(compiler, DW_TAG_enumeration_type))
        return FORMAT_ENUMERATOR;
    if (is_tagged(compiler, DW_TAG_pointer_type) || is_tagged(compiler, DW_TAG_array_type))
        return is_text(&compiler->type) ? FORMAT_STRING : FORMAT_POINTER;
    return encoding == DW_ATE_signed || encoding == DW_ATE_signed_char ? FORMAT_SIGNED
           : encoding == DW_ATE_boolean                                ? FORMAT_BOOLEAN
           : encoding == DW_ATE_float                                  ? FORMAT_FLOAT
           : encoding                                                  ? FORMAT_UNSIGNED
                                                                       : FORMAT_POINTER;
}

/* Leaves the number of bits that it asks for, if any, in the expression. */
static bool take_format(struct compiler *compiler)
{
    struct expression *expression = compiler->expression;
    const char *name = compiler->at;

    expression->format = natural_format(compiler);
    if (!*name)
        return true;
    if (*name++ != ':')
        return fail(compiler->error, "cannot make sense of \"%s\"", compiler->at);
    if (!text_in_list(name, "str x d u i8 i16 i32 i64 u8 u16 u32 u64"))
        return fail(compiler->error,
                    "there is no format \"%s\"; use str, x, d, u, or i8 to i64 and u8 to u64",
                    name);
    expression->format = *name == 's'   ? FORMAT_STRING
                         : *name == 'x' ? FORMAT_HEXADECIMAL
                         : *name == 'u' ? FORMAT_UNSIGNED
                                        : FORMAT_SIGNED;
    expression->bits = strtoul(name + 1, nullptr, 10);
    return true;
}

static bool finish(struct compiler *compiler)
{
    struct expression *expression = compiler->expression;
    bool is_array = is_tagged(compiler, DW_TAG_array_type);
    bool is_compound = is_array || (compiler->has_type && type_is_record(&compiler->type));
    u64 size = compiler->bits       ? (compiler->first_bit + compiler->bits + 7) / 8
               : compiler->has_type ? type_size(&compiler->type)
                                    : MAX(compiler->word, expression->bits / 8);

    expression->recipe.is_string = expression->format == FORMAT_STRING;
    expression->enumeration = compiler->type;
    if (is_compound && compiler->is_in_memory &&
        (compiler->has_followed || expression->recipe.is_string)) {
        /* Its address stands for it. */
        expression->longest_string = size;
        expression->bits = compiler->word * 8;
        return add_step(compiler, 0);
    }
    if (is_compound || !size || size > sizeof(u64)) {
        expression->why_not = is_compound ? "a struct; ask for its fields" : "too wide";
        return true;
    }
    if (!fetch(compiler, size))
        return false;
    if (expression->recipe.is_string && expression->constant)
        expression->why_not = "optimised out";
    expression->first_bit = compiler->first_bit;
    expression->bits = MIN(expression->bits ?: 64, compiler->bits ?: size * 8);
    return true;
}

bool expression_compile(struct binary *binary, const struct signature *signature, const char *text,
                        struct expression *expression, struct error *error)
{
    struct compiler compiler = {
        .expression = expression, .error = error, .at = text, .word = binary->word};
    bool has_star = take(&compiler, "*"), succeeded;

    *expression = (struct expression){};
    compiler.text = compiler.at;
    succeeded = take_start(&compiler, binary, signature);
    while (succeeded) {
        const char *end = compiler.at;

        if (is_reference(&compiler))
            succeeded = follow(&compiler, end);
        else if (take(&compiler, "->") || take(&compiler, "."))
            succeeded = take_field(&compiler, end);
        else if (take(&compiler, "["))
            succeeded = take_index(&compiler, end);
        else
            return (!has_star || follow(&compiler, end)) && take_format(&compiler) &&
                   finish(&compiler);
    }
    return false;
}

const char *expression_enumerator(const struct expression *expression, u64 value)
{
    Dwarf_Die die = expression->enumeration;
    u64 mask = ~0UL >> (64 - expression->bits);

    for (int done = dwarf_child(&die, &die); !done; done = dwarf_siblingof(&die, &die)) {
        Dwarf_Attribute attribute;
        Dwarf_Word number;

        if (!dwarf_formudata(dwarf_attr(&die, DW_AT_const_value, &attribute), &number) &&
            !((number ^ value) & mask))
            return dwarf_diename(&die);
    }
    return nullptr;
}
