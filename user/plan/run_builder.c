#include "user/plan/run_builder.h"

#include "bpf/shared/run_tables.h"
#include "user/base/containers.h"
#include "user/plan/recipes.h"

#define VALUES_OF_AN_INSTRUCTION 4
#define MAX_BUILT_OPS 2048

/* Addresses that differ only by a constant, as those of a frame or a struct do, share one. */
struct reported_value {
    u32 left, right, shift;
    s64 offset;
};

static struct reported_value value_of(const struct run_builder *builder, const struct recipe_op *op)
{
    struct symbol_value left = builder->registers[op->a], right = builder->registers[op->b];

    return (struct reported_value){
        left.origin, right.origin, right.origin ? op->shift : 0,
        (s64)((u64)left.offset + ((u64)right.offset << op->shift) + (u64)op->imm)};
}

void run_builder_init(struct run_builder *builder, bool with_writes)
{
    static const u8 always_sent[] = {
        [VALUE_SP] = R_SP, [VALUE_BIAS] = R_BIAS, [VALUE_THREAD_POINTER] = R_TLS};

    *builder = (struct run_builder){.with_writes = with_writes};
    for (u32 r = 0; r < R_COUNT; r++)
        builder->registers[r].origin = r == R_ZERO ? 0 : ++builder->origins;
    for (u32 i = 0; i < FIRST_REPORTED_VALUE; i++)
        arrput(builder->values,
               value_of(builder, &(struct recipe_op){.a = always_sent[i], .b = R_ZERO}));
}

void run_builder_destroy(struct run_builder *builder)
{
    arrfree(builder->ops);
    arrfree(builder->accesses);
    arrfree(builder->values);
}

bool run_builder_has_room(const struct run_builder *builder)
{
    /* The last three are a count that comes later, and the bits that are no value's. */
    return arrlen(builder->values) + VALUES_OF_AN_INSTRUCTION < MAX_RUN_VALUES - 3 &&
           arrlen(builder->ops) < MAX_BUILT_OPS;
}

static struct value_place report(struct run_builder *builder, struct recipe_op op)
{
    struct reported_value value;

    if (builder->is_after_system_call)
        op.a = R_UNKNOWN;
    value = value_of(builder, &op);
    each (known, builder->values) {
        if (known->left == value.left && known->right == value.right && known->shift == value.shift)
            return (struct value_place){(s64)((u64)value.offset - (u64)known->offset),
                                        known - builder->values};
    }
    arrput(builder->values, value);
    arrput(builder->ops, op);
    return (struct value_place){0, arrlen(builder->values) - 1};
}

static void add_op(struct run_builder *builder, struct recipe_op op)
{
    struct symbol_value *result = &builder->registers[op.dst], left = builder->registers[op.a];
    bool adds_constant =
        (op.code == OP_ADD || op.code == OP_SUB) && op.b == R_ZERO && op.size == sizeof(u64);

    arrput(builder->ops, op);
    if (adds_constant)
        *result = (struct symbol_value){
            left.origin,
            (s64)((u64)left.offset + (op.code == OP_ADD ? (u64)op.imm : -(u64)op.imm))};
    else if (op.code <= OP_LOAD)
        *result = (struct symbol_value){++builder->origins, 0};
}

void run_builder_add(struct run_builder *builder, struct cursor code,
                     const struct instruction *instruction)
{
    AUTO_ARRFREE struct memory_access *kinds = nullptr;
    AUTO_ARRFREE struct value_place *places = nullptr;
    AUTO_ARRFREE struct recipe_op *ops = nullptr;
    size_t used = 0;

    x86_accesses(code, builder->with_writes, &builder->context, &ops, &kinds);
    if (instruction->kind == INSTRUCTION_PLAIN)
        x86_translate_with_vectors(code, &builder->vectors, &ops);
    else
        x86_translate_transfer(code, &ops);
    each (op, ops) {
        if (op->code == OP_REPORT)
            arrput(places, report(builder, *op));
        else
            add_op(builder, *op);
    }
    each (kind, kinds) {
        struct run_access access = {.instruction = code.address, .kind = *kind};

        if (kind->shape != ACCESS_WITHOUT_ADDRESS)
            access.address = places[used++];
        if (access_has_extent(kind))
            access.extent = places[used++];
        arrput(builder->accesses, access);
    }
    builder->is_after_system_call |= !!(instruction->flags & INSTRUCTION_SYSTEM_CALL);
}

void run_builder_forget_reports(struct run_builder *builder)
{
    for (ptrdiff_t i = arrlen(builder->ops) - 1; i >= 0; i--) {
        if (builder->ops[i].code == OP_REPORT)
            arrdel(builder->ops, i);
    }
    arrsetlen(builder->values, FIRST_REPORTED_VALUE);
    arrclear(builder->accesses);
}

void run_builder_go_to(struct run_builder *builder, u64 address)
{
    add_op(builder,
           (struct recipe_op){OP_ADD, R_TARGET, R_BIAS, R_ZERO, sizeof(u64), 0, (s64)address});
}

void run_builder_finish(const struct run_builder *builder, bool goes_on, struct recipe_op **recipe)
{
    u64 everything =
        GENERAL_REGISTERS | REGISTER_BIT(R_FLAGS) | REGISTER_BIT(R_TARGET) | WANT_MEMORY;

    recipe_slice(builder->ops, goes_on ? everything : 0, recipe);
    if (goes_on && builder->is_after_system_call)
        arrput(*recipe,
               ((struct recipe_op){OP_ADD, R_TARGET, R_UNKNOWN, R_ZERO, sizeof(u64), 0, 0}));
}
