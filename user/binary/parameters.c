/*
 * Optimised code says where each parameter is at its first instruction, and that is the only way to
 * know for a clone whose parameters have moved. Unoptimised code names a place on the stack that
 * its prologue has yet to fill, so there the System V calling convention decides.
 */
#include "user/binary/parameters.h"

#include "bpf/shared/recipe.h"
#include "user/base/containers.h"
#include "user/base/memory.h"
#include "user/base/text.h"
#include "user/binary/scopes.h"
#include "user/binary/symbols.h"
#include "user/binary/types.h"

#include <dwarf.h>
#include <string.h>

#define MAX_PARAMETERS 256
#define VECTOR_ARGUMENTS 8
#define OPTIMISED_OUT "optimised out"
#define IN_VECTOR_REGISTER "in a floating-point register, which BPF cannot see"
#define PLACE_UNKNOWN "where it is passed is not known"

static const u8 argument_registers[] = {R_DI, R_SI, R_DX, R_CX, R_8, R_8 + 1};

/* Of one word of a value. Where two meet, the later wins. */
enum word_class {
    CLASS_NONE,
    CLASS_VECTOR,
    CLASS_INTEGER,
    CLASS_MEMORY,
    CLASS_UNKNOWN
};

struct convention {
    u32 word;
    bool is_followed; /* still: nothing before this parameter has left its place in doubt */
    bool passes_records;
    u32 integers, vectors;
    u64 stack_bytes;
};

struct parameter conventional_argument(const struct binary *binary, u32 index)
{
    u32 in_registers = binary->word == sizeof(u64) ? COUNT_OF(argument_registers) : 0;

    if (index < in_registers)
        return (struct parameter){.place = PLACE_REGISTERS,
                                  .registers = {argument_registers[index], R_UNKNOWN}};
    return (struct parameter){.place = PLACE_STACK,
                              .number = (s64)(index - in_registers + 1) * binary->word};
}

struct parameter conventional_result()
{
    return (struct parameter){
        .name = "ret", .place = PLACE_REGISTERS, .registers = {R_AX, R_UNKNOWN}};
}

static u64 attribute_of(Dwarf_Die *die, unsigned name)
{
    Dwarf_Attribute attribute;
    Dwarf_Word value;

    return dwarf_formudata(dwarf_attr_integrate(die, name, &attribute), &value) ? 0 : value;
}

/* A class with a destructor or a copy constructor of its own is passed by a hidden pointer. */
static bool is_passed_by_reference(Dwarf_Die *type)
{
    Dwarf_Die die;

    if (!type_is_record(type) || attribute_of(type, DW_AT_calling_convention))
        return attribute_of(type, DW_AT_calling_convention) == DW_CC_pass_by_reference;
    for (int done = dwarf_child(type, &die); !done; done = dwarf_siblingof(&die, &die)) {
        if (dwarf_tag(&die) == DW_TAG_subprogram && *(dwarf_diename(&die) ?: "") == '~' &&
            !dwarf_hasattr(&die, DW_AT_artificial) && !dwarf_hasattr(&die, DW_AT_defaulted))
            return true;
    }
    return false;
}

static bool may_be_passed_by_reference(Dwarf_Die *record, int *entries)
{
    Dwarf_Die die;

    if (attribute_of(record, DW_AT_calling_convention))
        return attribute_of(record, DW_AT_calling_convention) != DW_CC_pass_by_value;
    for (int done = dwarf_child(record, &die); !done; done = dwarf_siblingof(&die, &die)) {
        if (dwarf_tag(&die) == DW_TAG_subprogram || dwarf_tag(&die) == DW_TAG_inheritance ||
            (*entries)++ > MAX_TYPE_ENTRIES)
            return true;
    }
    return false;
}

static void classify(Dwarf_Die *type, u64 offset, int nesting, int *entries, u8 classes[2])
{
    AUTO_ARRFREE struct declared *members = nullptr;
    u64 size = type_size(type);
    u32 encoding = type_encoding(type);
    u8 class = CLASS_INTEGER;
    Dwarf_Die element;

    if (nesting > MAX_TYPE_NESTING || (*entries)++ > MAX_TYPE_ENTRIES || !size ||
        dwarf_hasattr(type, DW_AT_GNU_vector) || encoding == DW_ATE_complex_float ||
        (encoding == DW_ATE_float && size > sizeof(u64)) ||
        (type_is_record(type) && may_be_passed_by_reference(type, entries))) {
        classes[0] = CLASS_UNKNOWN;
    } else if (type_is_record(type)) {
        type_members(entries, type, offset, nesting, &members);
        each (member, members)
            classify(&member->type, member->is_bit_field ? member->start & ~7UL : member->start,
                     nesting + 1, entries, classes);
    } else if (dwarf_tag(type) == DW_TAG_array_type && type_of(type, &element)) {
        classify(&element, offset, nesting + 1, entries, classes);
        classify(&element, offset + size - type_size(&element), nesting + 1, entries, classes);
    } else {
        if (offset % MIN(size, sizeof(u64)))
            class = CLASS_MEMORY;
        else if (encoding == DW_ATE_float)
            class = CLASS_VECTOR;
        for (u64 word = offset / 8; word <= (offset + size - 1) / 8 && word < 2; word++)
            classes[word] = MAX(classes[word], class);
    }
}

/* Returns the class of the whole. */
static enum word_class classify_words(const struct convention *convention, Dwarf_Die *type,
                                      u8 classes[2])
{
    bool is_record = type_is_record(type);
    u8 whole;

    classify(type, 0, 0, &(int){}, classes);
    whole = MAX(classes[0], classes[1]);
    if (!whole || (is_record && !convention->passes_records))
        return CLASS_UNKNOWN;
    return type_size(type) > 2 * sizeof(u64) || (is_record && convention->word < sizeof(u64))
               ? MAX(whole, CLASS_MEMORY)
               : whole;
}

static void place_by_convention(struct convention *convention, struct parameter *parameter)
{
    u8 classes[2] = {};
    u8 whole =
        parameter->has_type ? classify_words(convention, &parameter->type, classes) : CLASS_UNKNOWN;
    u32 integers = (classes[0] == CLASS_INTEGER) + (classes[1] == CLASS_INTEGER);
    u32 vectors = (classes[0] == CLASS_VECTOR) + (classes[1] == CLASS_VECTOR);
    u64 size;

    convention->is_followed &= whole != CLASS_UNKNOWN;
    parameter->why_not = PLACE_UNKNOWN;
    if (!convention->is_followed)
        return;
    size = MAX(type_size(&parameter->type), 1);
    if (convention->word == sizeof(u64) && whole != CLASS_MEMORY &&
        convention->integers + integers <= COUNT_OF(argument_registers) &&
        convention->vectors + vectors <= VECTOR_ARGUMENTS) {
        parameter->place = PLACE_REGISTERS;
        parameter->why_not = IN_VECTOR_REGISTER;
        for (int i = 0; i < 2; i++)
            parameter->registers[i] = classes[i] == CLASS_INTEGER
                                          ? argument_registers[convention->integers++]
                                          : R_UNKNOWN;
        convention->vectors += vectors;
        return;
    }
    if (convention->word == sizeof(u64)) {
        u64 stated = attribute_of(&parameter->type, DW_AT_alignment);
        u64 natural = type_is_record(&parameter->type) ? 1 : size;
        u64 alignment = MAX(stated, natural);

        if (alignment > 1)
            convention->stack_bytes = roundup(convention->stack_bytes, alignment);
    }
    parameter->place = PLACE_STACK;
    parameter->number = (s64)(convention->stack_bytes + convention->word);
    convention->stack_bytes += roundup(size, convention->word);
}

static void skip_hidden_pointer(struct convention *convention)
{
    if (convention->word == sizeof(u64) && convention->integers < COUNT_OF(argument_registers))
        convention->integers++;
    else
        convention->stack_bytes += convention->word;
}

static void place_result(struct convention *convention, struct parameter *result)
{
    u8 classes[2] = {};
    u8 whole = classify_words(convention, &result->type, classes);
    bool is_record = type_is_record(&result->type);

    result->why_not = whole == CLASS_VECTOR ? IN_VECTOR_REGISTER : PLACE_UNKNOWN;
    if (whole != CLASS_INTEGER || classes[0] != CLASS_INTEGER)
        result->place = PLACE_NONE;
    else if (classes[1] == CLASS_INTEGER || convention->word < sizeof(u64))
        result->registers[1] = R_DX;
    if (is_record && convention->passes_records &&
        (whole == CLASS_MEMORY || convention->word < sizeof(u64) ||
         type_size(&result->type) > 2 * sizeof(u64) || is_passed_by_reference(&result->type)))
        skip_hidden_pointer(convention);
    else if (whole == CLASS_UNKNOWN && (is_record || type_size(&result->type) > 2 * sizeof(u64)))
        convention->is_followed = false;
}

static u8 register_of(const Dwarf_Op *op, u32 word)
{
    static const u8 in_64_bit_order[] = {R_AX, R_DX, R_CX, R_BX, R_SI, R_DI, R_BP, R_SP};
    u64 number = op->atom == DW_OP_regx ? op->number : (u64)op->atom - DW_OP_reg0;

    if (number >= (word == sizeof(u64) ? R_GENERAL_COUNT : R_8))
        return R_UNKNOWN;
    number = word == sizeof(u64) && number < R_8 ? in_64_bit_order[number] : number;
    return number == R_SP ? R_UNKNOWN : number;
}

static bool is_register(const Dwarf_Op *op)
{
    return op->atom == DW_OP_regx || (op->atom >= DW_OP_reg0 && op->atom <= DW_OP_reg31);
}

static bool holds_an_argument(u8 reg, u32 word)
{
    return reg == R_UNKNOWN || (word == sizeof(u64) ? memchr(argument_registers, reg,
                                                             sizeof argument_registers) != nullptr
                                                    : reg <= R_DX);
}

/* One register, or one for each word. */
static bool place_in_registers(const Dwarf_Op *ops, size_t count, u32 word, struct parameter *to)
{
    u8 registers[2] = {R_UNKNOWN, R_UNKNOWN};

    if (count != 1 && (count != 4 || ops[1].atom != DW_OP_piece || ops[1].number != word ||
                       ops[3].atom != DW_OP_piece))
        return false;
    for (size_t i = 0; i < count; i += 2) {
        registers[i / 2] = register_of(&ops[i], word);
        if (!is_register(&ops[i]) || !holds_an_argument(registers[i / 2], word))
            return false;
    }
    to->place = PLACE_REGISTERS;
    to->why_not = IN_VECTOR_REGISTER;
    memcpy(to->registers, registers, sizeof registers);
    return true;
}

static bool place_constant(const Dwarf_Op *op, struct parameter *to)
{
    bool is_literal = op->atom >= DW_OP_lit0 && op->atom <= DW_OP_lit31;

    if (!is_literal && op->atom != DW_OP_addr &&
        (op->atom < DW_OP_const1u || op->atom > DW_OP_consts))
        return false;
    to->place = op->atom == DW_OP_addr ? PLACE_ADDRESS : PLACE_CONSTANT;
    to->number = is_literal ? op->atom - DW_OP_lit0 : (s64)op->number;
    return true;
}

static bool frame_base_is_the_call(Dwarf_Die *function)
{
    Dwarf_Attribute attribute;
    Dwarf_Op *ops;
    size_t count;

    return !dwarf_getlocation(dwarf_attr(function, DW_AT_frame_base, &attribute), &ops, &count) &&
           count == 1 && ops->atom == DW_OP_call_frame_cfa;
}

/* Leaves the parameter as it is if DWARF names no place that holds it at the entry. */
static void place_by_dwarf(Dwarf_Die *function, Dwarf_Die *die, u64 entry, u32 word,
                           struct parameter *to)
{
    Dwarf_Attribute location, inner;
    Dwarf_Sword constant;
    Dwarf_Op *ops;
    size_t count;

    if (!dwarf_attr(die, DW_AT_location, &location)) {
        bool is_constant = to->has_type && type_encoding(&to->type) != DW_ATE_float &&
                           dwarf_attr(die, DW_AT_const_value, &inner);

        /* The fixed-size forms have no sign, and gcc uses them only for what is not negative. */
        if (is_constant && dwarf_whatform(&inner) != DW_FORM_sdata)
            is_constant = !dwarf_formudata(&inner, (Dwarf_Word *)&constant);
        else if (is_constant)
            is_constant = !dwarf_formsdata(&inner, &constant);
        to->place = is_constant ? PLACE_CONSTANT : PLACE_NONE;
        to->number = is_constant ? constant : 0;
        to->why_not = OPTIMISED_OUT;
        return;
    }
    if (dwarf_getlocation_addr(&location, entry, &ops, &count, 1) != 1 || !count)
        return;
    if (count == 2 && ops[1].atom == DW_OP_stack_value) {
        if ((ops->atom != DW_OP_entry_value && ops->atom != DW_OP_GNU_entry_value) ||
            dwarf_getlocation_attr(&location, ops, &inner)) {
            place_constant(ops, to);
            return;
        }
        if (dwarf_getlocation(&inner, &ops, &count) || !count)
            return;
    }
    if (!place_in_registers(ops, count, word, to) && count == 1 && ops->atom == DW_OP_fbreg &&
        (s64)ops->number >= 0 && ops->number < MAX_TYPE_SIZE && frame_base_is_the_call(function)) {
        to->place = PLACE_STACK;
        to->number = (s64)ops->number + word;
    }
}

static bool begins_at(Dwarf_Die *function, u64 address)
{
    Dwarf_Addr base, start, end;

    return dwarf_ranges(function, 0, &base, &start, &end) > 0 && start == address;
}

struct ordered_parameter {
    u64 declared_at;
    struct parameter parameter;
};

static void list_parameters(Dwarf_Die *function, Dwarf_Die *parent, u64 entry,
                            struct convention *convention, struct ordered_parameter **list)
{
    Dwarf_Attribute attribute;
    Dwarf_Die die, origin;

    for (int done = dwarf_child(parent, &die); !done && arrlen(*list) < MAX_PARAMETERS;
         done = dwarf_siblingof(&die, &die)) {
        struct parameter parameter = {.name = dwarf_diename(&die)};

        if (dwarf_tag(&die) == DW_TAG_GNU_formal_parameter_pack && parent == function)
            list_parameters(function, &die, entry, convention, list);
        if (dwarf_tag(&die) != DW_TAG_formal_parameter)
            continue;
        parameter.has_type = type_of(&die, &parameter.type);
        if (parameter.has_type && is_passed_by_reference(&parameter.type)) {
            skip_hidden_pointer(convention);
            parameter.why_not = "a copy behind a hidden pointer";
        } else {
            place_by_convention(convention, &parameter);
            place_by_dwarf(function, &die, entry, convention->word, &parameter);
        }
        if (!dwarf_formref_die(dwarf_attr(&die, DW_AT_abstract_origin, &attribute), &origin))
            origin = die;
        arrput(*list, ((struct ordered_parameter){dwarf_dieoffset(&origin), parameter}));
    }
}

static bool has_lost_a_parameter(Dwarf_Die *function)
{
    Dwarf_Die die;

    for (int done = dwarf_child(function, &die); !done; done = dwarf_siblingof(&die, &die)) {
        if (dwarf_tag(&die) == DW_TAG_formal_parameter && !dwarf_hasattr(&die, DW_AT_location))
            return true;
    }
    return false;
}

/* A function that only its own file calls may get another convention, and keep its name. */
static bool may_have_own_convention(Dwarf_Die *function, Dwarf_Die *unit, u32 word)
{
    Dwarf_Attribute attribute;
    const char *producer = dwarf_formstring(dwarf_attr(unit, DW_AT_producer, &attribute)) ?: "";

    if (text_starts_with(producer, "GNU"))
        return word < sizeof(u64) && strstr(producer, " -O") && !strstr(producer, " -O0");
    /* LLVM says this only of optimised code. In 64-bit code it only takes parameters away. */
    return (dwarf_hasattr(function, DW_AT_call_all_calls) ||
            dwarf_hasattr(function, DW_AT_GNU_all_call_sites)) &&
           (word < sizeof(u64) || has_lost_a_parameter(function));
}

struct signature binary_signature(struct binary *binary, u64 function)
{
    const struct symbol *symbol = symbol_starting_at(binary_functions(binary), function);
    const char *suffix = symbol ? strchr(symbol->name, '.') : nullptr;
    AUTO_ARRFREE struct ordered_parameter *list = nullptr;
    struct signature signature = {.result = conventional_result()};
    struct convention convention = {.word = binary->word};
    Dwarf_Die die, unit;
    bool is_rewritten;

    /* Assemblers describe their functions too, as having no parameters. */
    if (!binary_function_entry(binary, &function, &die) || !begins_at(&die, function) ||
        dwarf_srclang(dwarf_diecu(&die, &unit, nullptr, nullptr)) == DW_LANG_Mips_Assembler)
        return signature;
    is_rewritten = attribute_of(&die, DW_AT_calling_convention) > DW_CC_program ||
                   (suffix && (strstr(suffix, ".isra") || strstr(suffix, ".part")));
    convention.is_followed =
        !is_rewritten && !(suffix && strstr(suffix, ".constprop")) &&
        ((symbol && !symbol->is_local) || !may_have_own_convention(&die, &unit, binary->word));
    convention.passes_records = dwarf_srclang(&unit) != DW_LANG_Rust;
    signature.is_known = true;
    signature.result.has_type = type_of(&die, &signature.result.type);
    if (signature.result.has_type)
        place_result(&convention, &signature.result);
    if (is_rewritten) {
        signature.result.place = PLACE_NONE;
        signature.result.why_not = "this clone of the function may not return it";
    }
    list_parameters(&die, &die, function, &convention, &list);
    arrsort(list, compare_keys);
    each (entry, list)
        arrput(signature.parameters, entry->parameter);
    return signature;
}
