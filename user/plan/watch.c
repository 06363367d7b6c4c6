#include "user/plan/watch.h"

#include "user/base/containers.h"
#include "user/plan/cover.h"
#include "user/plan/flow_analysis.h"
#include "user/plan/needs.h"
#include "user/plan/recipes.h"
#include "user/plan/runtime.h"

#include <string.h>

#define MAX_TAIL_CALLS 4
#define MAX_ENTRY_INSTRUCTIONS 32

struct watched_site *watch_site(struct watch *watch, struct function *function, u32 id)
{
    if (hmgeti(*watch->sites, id) < 0)
        hmput(*watch->sites, id, (struct watched_site){.tracking = watch->tracking});
    function_plan(function)->tables.sites[id].flags |= SITE_IS_WATCHED;
    mark_changed(function);
    return &hmgetp(*watch->sites, id)->value;
}

static u64 marker(u32 reg, bool inverted)
{
    return ((reg + 1) * 0x9e3779b97f4a7c15) ^ -(u64)inverted;
}

static void start_with_markers(struct machine machines[2])
{
    for (int inverted = 0; inverted <= 1; inverted++) {
        machines[inverted] = (struct machine){.now.known = REGISTER_BIT(R_ZERO)};
        for (u32 reg = 0; reg < R_GENERAL_COUNT; reg++)
            register_set(&machines[inverted].now, reg, marker(reg, inverted), true);
    }
}

static void run_on_both(struct machine machines[2], const struct recipe_op *ops)
{
    each (op, ops) {
        recipe_step_without_memory(&machines[0], op);
        recipe_step_without_memory(&machines[1], op);
    }
}

/* The two machines began with markers in every register, and with their inverses. */
static bool holds_original(const struct machine machines[2], u32 reg, u32 original)
{
    return register_known(&machines[0].now, reg) &&
           machines[0].now.value[reg] == marker(original, false) &&
           machines[1].now.value[reg] == marker(original, true);
}

/* Whether the arguments can still be read after what the machines have run. */
static bool locate_arguments(const struct machine machines[2], u32 used, struct watched_site *site)
{
    static const u8 passed_in[WATCHED_ARGUMENTS] = {R_DI, R_SI, R_DX, R_CX};

    for (u32 i = 0; i < WATCHED_ARGUMENTS; i++) {
        u8 reg = 0;

        while (reg < R_GENERAL_COUNT && !holds_original(machines, reg, passed_in[i]))
            reg++;
        if (reg == R_GENERAL_COUNT && used >> i & 1)
            return false;
        site->argument_registers[i] = reg;
    }
    site->slot_offset = (s32)(marker(R_SP, false) - machines[0].now.value[R_SP]);
    return register_known(&machines[0].now, R_SP) && holds_original(machines, R_BP, R_BP);
}

s32 watch_choose_entry(struct function *function, u32 used, struct watched_site *chosen)
{
    const struct flow *flow = function_flow(function);
    struct watched_site site = *chosen;
    struct machine machines[2];
    s32 index = flow->entry, entry = NO_NODE;

    start_with_markers(machines);
    used = flow->binary->word == sizeof(u64) ? used : 0;
    for (int length = 0; index != NO_NODE && length < MAX_ENTRY_INSTRUCTIONS; length++) {
        const struct node *node = &flow->nodes[index];
        AUTO_ARRFREE struct recipe_op *ops = nullptr;

        if ((length && is_join(flow, index)) || !locate_arguments(machines, used, &site))
            break;
        if (node_is_cheap(node) || (entry == NO_NODE && node_can_be_probed(node))) {
            entry = index;
            *chosen = site;
        }
        if (node_is_cheap(node) || !node_is_straight(node))
            break;
        flow_translate(flow, index, index, &ops);
        run_on_both(machines, ops);
        index = node->next;
    }
    return entry;
}

/* EXIT_NONE also for a jump to a function whose own exits can stand for it, which is `follow`. */
static enum watched_exit_kind exit_kind(struct function *function, const struct node *node,
                                        struct function **follow)
{
    struct callee callee;

    if (node->instruction.kind == INSTRUCTION_RETURN)
        return EXIT_RETURNS;
    if (!(node->flags & NODE_LEAVES))
        return EXIT_NONE;
    callee = callee_of(function, node);
    if (callee.function && runtime_returns_first_argument(callee.name ?: callee.function->name))
        return EXIT_RETURNS_ARGUMENT;
    if (!callee.function || callee.function->is_dispatcher ||
        callee.function->module != function->module)
        return EXIT_UNSEEN;
    *follow = callee.function;
    return EXIT_NONE;
}

/* Two trials prove nothing about a comparison or a mask. */
static bool has_logic(const struct recipe_op *recipe)
{
    each (op, recipe) {
        if (op->code > OP_SUB && op->code < OP_LOAD && (op->a != R_ZERO || op->b != R_ZERO))
            return true;
    }
    return false;
}

static struct watched_exit compile_exit(struct function *function, s32 first, s32 last,
                                        enum watched_exit_kind kind)
{
    AUTO_ARRFREE struct recipe_op *ops = nullptr, *recipe = nullptr;
    u32 wanted = REGISTER_BIT(R_SP) | REGISTER_BIT(kind == EXIT_RETURNS ? R_AX : R_DI);
    struct watched_exit exit = {.kind = kind};
    struct machine machines[2];

    if (first != last)
        flow_translate(function->flow, first, function->flow->nodes[last].previous, &ops);
    /* posix_memalign leaves its result in memory. */
    recipe_slice(ops, wanted | WANT_MEMORY, &recipe);
    if (arrlen(recipe) > MAX_RECIPE_LENGTH) {
        arrclear(recipe);
        recipe_slice(ops, wanted, &recipe);
    }
    if (arrlen(recipe) > MAX_RECIPE_LENGTH)
        return (struct watched_exit){};
    exit.first_op = recipe ? store_ops(function_plan(function), recipe) : 0;
    exit.length = arrlen(recipe);
    start_with_markers(machines);
    run_on_both(machines, ops);
    exit.returns_zero = register_known(&machines[0].now, R_AX) && !machines[0].now.value[R_AX] &&
                        !machines[1].now.value[R_AX];
    exit.freed_bytes = (s32)(machines[0].now.value[R_SP] - marker(R_SP, false));
    exit.is_simple = (exit.returns_zero || holds_original(machines, R_AX, R_AX)) &&
                     register_known(&machines[0].now, R_SP) &&
                     machines[0].now.value[R_SP] == marker(R_SP, false) + exit.freed_bytes &&
                     machines[1].now.value[R_SP] == marker(R_SP, true) + exit.freed_bytes &&
                     !has_logic(recipe);
    return exit;
}

/* The exit that the straight run from `first` ends in, unless it comes to a site before that. */
static struct watched_exit exit_from(struct function *function, s32 first, bool first_is_the_site)
{
    const struct node *nodes = function->flow->nodes;

    for (s32 index = first; index != NO_NODE; index = nodes[index].next) {
        enum watched_exit_kind kind;

        if (nodes[index].site && (index != first || !first_is_the_site))
            break;
        kind = exit_kind(function, &nodes[index], &(struct function *){});
        if (kind)
            return compile_exit(function, first, index, kind);
        if (!node_is_straight(&nodes[index]))
            break;
    }
    return (struct watched_exit){};
}

static void describe_exits(struct watch *watch, struct function *function, const struct node *node)
{
    struct watched_exit exits[2] = {};
    bool is_branch = node->instruction.kind == INSTRUCTION_BRANCH;

    if (is_branch)
        exits[0] = exit_from(function, node->next, false);
    exits[is_branch] = node->jump == NO_NODE
                           ? exit_from(function, (s32)(node - function->flow->nodes), true)
                           : exit_from(function, node->jump, false);
    if (exits[0].kind || exits[1].kind)
        memcpy(watch_site(watch, function, node->site)->exits, exits, sizeof exits);
}

/* Returns a vector of the functions that it jumps to. The function is left as it was found. */
static struct function **place_exit_sites(struct function *function)
{
    struct flow *flow = function_flow(function);
    AUTO_ARRFREE u16 *flags = nullptr;
    struct function **followed = nullptr;
    u8 needs = function->needs;

    each (node, flow->nodes)
        arrput(flags, node->flags);
    /* A cycle through a call is a rare retry, and no reason to single-step the common way. */
    flow_mark_loops(flow, ALL_CALLS_TRACED);
    function->needs |= NEED_RESULT | NEED_OWN_EXIT | NEED_STANDALONE;
    each (node, flow->nodes) {
        struct function *follow = nullptr;
        enum watched_exit_kind kind = exit_kind(function, node, &follow);

        if (kind == EXIT_RETURNS)
            cover_point(function, (s32)(node - flow->nodes));
        else if (kind)
            cover_point_directly(function, (s32)(node - flow->nodes));
        else if (follow)
            arrput(followed, follow);
    }
    function->needs = needs;
    each (saved, flags)
        flow->nodes[saved - flags].flags = *saved;
    return followed;
}

static void cover_exits(struct watch *watch, struct function *function, int tail_calls)
{
    AUTO_ARRFREE struct function **followed = nullptr;

    each (covered, watch->covered) {
        if (*covered == function)
            return;
    }
    arrput(watch->covered, function);
    followed = place_exit_sites(function);
    each (node, function->flow->nodes) {
        if (node->site)
            describe_exits(watch, function, node);
    }
    each (callee, tail_calls < MAX_TAIL_CALLS ? followed : nullptr)
        cover_exits(watch, *callee, tail_calls + 1);
}

void watch_exits(struct watch *watch, struct function *function)
{
    cover_exits(watch, function, 0);
}
