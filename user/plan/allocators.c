/*
 * An allocator gets a site at its entry, for the arguments, and sites ahead of its returns, for the
 * result. These have recipes of their own and the function gets no needs, so no call of the tree
 * comes to rely on an exit that may be taken out again.
 */
#include "user/plan/allocators.h"

#include "user/base/containers.h"
#include "user/base/memory.h"
#include "user/plan/cover.h"
#include "user/plan/flow_analysis.h"
#include "user/plan/needs.h"
#include "user/plan/recipes.h"
#include "user/plan/runtime.h"

#include <string.h>

#define MAX_TAIL_CALLS 4
#define MAX_ENTRY_INSTRUCTIONS 32

struct watch {
    struct watched_site **sites;
    struct function **covered;
    enum tracking tracking; /* of the function in hand */
};

struct allocator {
    struct function *function;
    s32 entry;
    struct allocator_site site;
};

static struct allocator_site *watch_site(struct watch *watch, struct function *function, u32 id)
{
    if (hmgeti(*watch->sites, id) < 0)
        hmput(*watch->sites, id, (struct allocator_site){.tracking = watch->tracking});
    function_plan(function)->tables.sites[id].flags |= SITE_IN_ALLOCATOR;
    mark_changed(function);
    return &hmgetp(*watch->sites, id)->value;
}

/* A bit for each argument that the operation is read from. */
static u32 arguments_used(enum allocator_operation operation)
{
    static const u8 used[] = {
        [ALLOCATOR_FREE] = 0x1,         [ALLOCATOR_MALLOC] = 0x1,         [ALLOCATOR_CALLOC] = 0x3,
        [ALLOCATOR_MEMALIGN] = 0x2,     [ALLOCATOR_POSIX_MEMALIGN] = 0x5, [ALLOCATOR_REALLOC] = 0x3,
        [ALLOCATOR_REALLOCARRAY] = 0x7, [ALLOCATOR_XALLOCX] = 0x3,        [ALLOCATOR_MUNMAP] = 0x3,
        [ALLOCATOR_MMAP] = 0xe,         [ALLOCATOR_MREMAP] = 0x7,
    };

    return used[operation];
}

static u64 marker(u32 reg, bool inverted)
{
    return ((reg + 1) * 0x9e3779b97f4a7c15) ^ -(u64)inverted;
}

/* The two machines began with markers in every register, and with their inverses. */
static bool holds_original(const struct machine machines[2], u32 reg, u32 original)
{
    return register_known(&machines[0].now, reg) &&
           machines[0].now.value[reg] == marker(original, false) &&
           machines[1].now.value[reg] == marker(original, true);
}

/* Whether the arguments can still be read after what the machines have run. */
static bool locate_arguments(const struct machine machines[2], u32 used,
                             struct allocator_site *site)
{
    static const u8 passed_in[ALLOCATOR_ARGUMENTS] = {R_DI, R_SI, R_DX, R_CX};

    for (u32 i = 0; i < ALLOCATOR_ARGUMENTS; i++) {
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

/* The first cheap instruction at which the arguments are still there, else the first of any. */
static void choose_entry(struct allocator *allocator)
{
    const struct flow *flow = function_flow(allocator->function);
    u32 used = flow->binary->word == sizeof(u64) ? arguments_used(allocator->site.operation) : 0;
    struct allocator_site site = allocator->site;
    struct machine machines[2] = {0};
    s32 index = flow->entry;

    for (u32 reg = 0; reg < R_GENERAL_COUNT; reg++) {
        register_set(&machines[0].now, reg, marker(reg, false), true);
        register_set(&machines[1].now, reg, marker(reg, true), true);
    }
    machines[0].now.known = machines[1].now.known |= REGISTER_BIT(R_ZERO);
    allocator->entry = NO_NODE;
    for (int length = 0; index != NO_NODE && length < MAX_ENTRY_INSTRUCTIONS; length++) {
        const struct node *node = &flow->nodes[index];
        AUTO_ARRFREE struct recipe_op *ops = NULL;

        if ((length && is_join(flow, index)) || !locate_arguments(machines, used, &site))
            return;
        if (node_is_cheap(node) || (allocator->entry == NO_NODE && node_can_be_probed(node))) {
            allocator->entry = index;
            allocator->site = site;
        }
        if (node_is_cheap(node) || !node_is_straight(node))
            return;
        flow_translate(flow, index, index, &ops);
        each (op, ops) {
            recipe_step_without_memory(&machines[0], op);
            recipe_step_without_memory(&machines[1], op);
        }
        index = node->next;
    }
}

/* EXIT_NONE also for a jump to a function whose own exits can stand for it, which is `follow`. */
static enum allocator_exit_kind exit_kind(struct function *function, const struct node *node,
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

static struct allocator_exit compile_exit(struct function *function, s32 first, s32 last,
                                          enum allocator_exit_kind kind)
{
    AUTO_ARRFREE struct recipe_op *ops = NULL, *recipe = NULL;
    u32 wanted = REGISTER_BIT(R_SP) | REGISTER_BIT(kind == EXIT_RETURNS ? R_AX : R_DI);

    if (first != last)
        flow_translate(function->flow, first, function->flow->nodes[last].previous, &ops);
    /* posix_memalign leaves its result in memory. */
    recipe_slice(ops, wanted | WANT_MEMORY, &recipe);
    if (arrlen(recipe) > MAX_RECIPE_LENGTH) {
        arrclear(recipe);
        recipe_slice(ops, wanted, &recipe);
    }
    if (arrlen(recipe) > MAX_RECIPE_LENGTH)
        return (struct allocator_exit){0};
    return (struct allocator_exit){recipe ? store_ops(function_plan(function), recipe) : 0,
                                   arrlen(recipe), kind};
}

/* The exit that the straight run from `first` ends in, unless it comes to a site before that. */
static struct allocator_exit exit_from(struct function *function, s32 first, bool first_is_the_site)
{
    const struct node *nodes = function->flow->nodes;

    for (s32 index = first; index != NO_NODE; index = nodes[index].next) {
        enum allocator_exit_kind kind;

        if (nodes[index].site && (index != first || !first_is_the_site))
            break;
        kind = exit_kind(function, &nodes[index], &(struct function *){0});
        if (kind)
            return compile_exit(function, first, index, kind);
        if (!node_is_straight(&nodes[index]))
            break;
    }
    return (struct allocator_exit){0};
}

static void describe_exits(struct watch *watch, struct function *function, const struct node *node)
{
    struct allocator_exit exits[2] = {0};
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
    AUTO_ARRFREE u16 *flags = NULL;
    struct function **followed = NULL;
    u8 needs = function->needs;

    each (node, flow->nodes)
        arrput(flags, node->flags);
    /* A cycle through a call is a rare retry, and no reason to single-step the common way. */
    flow_mark_loops(flow, ALL_CALLS_TRACED);
    function->needs |= NEED_RESULT | NEED_OWN_EXIT | NEED_STANDALONE;
    each (node, flow->nodes) {
        struct function *follow = NULL;
        enum allocator_exit_kind kind = exit_kind(function, node, &follow);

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

static void watch_exits(struct watch *watch, struct function *function, int tail_calls)
{
    AUTO_ARRFREE struct function **followed = NULL;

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
    each (callee, tail_calls < MAX_TAIL_CALLS ? followed : NULL)
        watch_exits(watch, *callee, tail_calls + 1);
}

static struct allocator *find_allocators(struct module *module, u32 operations)
{
    struct binary *binary = module->binary;
    bool has_malloc = runtime_has_malloc(binary);
    bool has_mmap = module->is_runtime || binary->is_static;
    /* In the runtime, operator new and reallocarray only pass the work on. */
    bool has_own_fronts = has_malloc && !module->is_runtime && !runtime_has_glibc_malloc(binary);
    struct allocator *allocators = NULL;

    each (symbol, has_malloc || has_mmap ? binary_functions(binary) : NULL) {
        enum allocator_operation operation = runtime_allocator_operation(symbol->name);
        bool is_front = symbol->name[1] == 'Z' || operation == ALLOCATOR_REALLOCARRAY;
        struct allocator allocator = {.site = {.operation = operation}};

        if (!operation || !(operations >> operation & 1) || symbol->is_ifunc ||
            (is_front && !has_own_fronts) ||
            !(tracking_for(operation) == TRACK_BLOCKS ? has_malloc : has_mmap) ||
            (allocators && arrlast(allocators).function->address == symbol->address))
            continue;
        allocator.function =
            function_at((struct location){module, symbol->address}, symbol->name, NULL);
        allocator.site.tracking = tracking_for(operation);
        choose_entry(&allocator);
        arrput(allocators, allocator);
    }
    return allocators;
}

bool plan_watch_allocators(struct module *module, u32 operations, struct watched_site **sites)
{
    AUTO_ARRFREE struct allocator *allocators =
        binary_is_called(module->binary, "ld-linux*") ? NULL : find_allocators(module, operations);
    struct watch watch = {.sites = sites};
    bool has_malloc = false;

    /* A block whose end could go unseen would lend its name to the next one. */
    each (allocator, allocators) {
        if (allocator->entry == NO_NODE &&
            (only_releases(allocator->site.operation) || resizes(allocator->site.operation)))
            return false;
    }
    each (allocator, allocators) {
        u32 id =
            allocator->entry == NO_NODE ? 0 : place_site(allocator->function, allocator->entry);

        if (id)
            *watch_site(&watch, allocator->function, id) = allocator->site;
        has_malloc |= id && allocator->site.operation == ALLOCATOR_MALLOC;
    }
    each (allocator, allocators) {
        watch.tracking = allocator->site.tracking;
        if (allocator->entry != NO_NODE && !only_releases(allocator->site.operation))
            watch_exits(&watch, allocator->function, 0);
    }
    arrfree(watch.covered);
    return has_malloc;
}

void plan_unwatch_allocators(struct plan *plan, enum tracking tracking,
                             const struct watched_site *sites)
{
    for (ptrdiff_t i = 0; i < hmlen(sites); i++) {
        struct site *site = &plan->tables.sites[sites[i].key];
        struct function *function = plan->sites[sites[i].key].function;
        s32 index = flow_node_at(function->flow, site->address);

        if (sites[i].value.tracking <= tracking)
            continue;
        /* An exact trace's runs end at whatever sites they meet, so there all of them stay. */
        if (!plan->settings.is_exact && site_serves_only_allocations(site) && index != NO_NODE &&
            !function->flow->nodes[index].point) {
            retire_site(function, &function->flow->nodes[index]);
            mark_changed(function);
        }
        site->flags &= ~SITE_IN_ALLOCATOR;
    }
}
