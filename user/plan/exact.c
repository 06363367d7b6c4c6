#include "user/plan/exact.h"

#include "user/base/containers.h"
#include "user/base/memory.h"
#include "user/plan/needs.h"
#include "user/plan/sites.h"
#include "user/plan/splitting.h"

#define MAX_RUN_INSTRUCTIONS 512

struct compilation {
    struct run_origin origin;
    struct run run;
    struct run_builder builder;
    bool has_jumped;
};

static bool needs_site(const struct function *function, s32 index)
{
    const struct node *node = &function->flow->nodes[index];

    if (!node_is_cheap(node) || node->instruction.kind != INSTRUCTION_BRANCH)
        return node_is_cheap(node) && node_is_call(node);
    return node->site || !function_plan(function)->settings.predicts_branches ||
           !branch_can_be_predicted(function->flow, index);
}

/* One link for a whole function costs less than one for each site as it is reached. */
static void place_sites_ahead(struct function *function)
{
    const struct plan *plan = function_plan(function);

    if (function->has_branch_sites || arrlenu(plan->sites) >= plan->settings.sites_ahead_if_exact)
        return;
    function->has_branch_sites = true;
    each (node, function->flow->nodes) {
        if (needs_site(function, (s32)(node - function->flow->nodes)))
            place_site(function, (s32)(node - function->flow->nodes));
    }
}

/* A thread is about to get there, which proves it to be an instruction. */
static s32 node_reached_at(struct function *function, u64 address)
{
    if (flow_node_at(function_flow(function), address) == NO_NODE &&
        flow_owns(function->flow, address))
        function_add_label(function, address);
    return flow_node_at(function->flow, address);
}

static void end_with_jump(struct compilation *c, u64 address)
{
    run_builder_go_to(&c->builder, address);
    c->run.goes_on = true;
}

static void extend_to(struct compilation *c, u64 end)
{
    if (c->has_jumped)
        c->run.span_after_jump = end - c->run.jumped_to;
    else
        c->run.span = end - c->run.address;
}

static bool repeats_until(const struct compilation *c, u64 address)
{
    return c->builder.accesses && arrlast(c->builder.accesses).instruction == address &&
           arrlast(c->builder.accesses).kind.shape == ACCESS_REPEATED_UNTIL;
}

static void await_count(struct compilation *c, const struct node *node)
{
    struct function *function = c->origin.function;

    c->run.awaits_count =
        node->next != NO_NODE && node_can_be_probed(&function->flow->nodes[node->next]);
    if (c->run.awaits_count)
        place_site(function, node->next);
    else
        each (access, c->builder.accesses) {
            if (access->instruction == node->instruction.address)
                access->kind.shape = ACCESS_WITHOUT_ADDRESS;
        }
    end_with_jump(c, node->instruction.address + node->instruction.length);
}

/* Returns where the run continues, or 0 if it has ended. */
static u64 add_instruction(struct compilation *c, s32 index, bool is_its_site, bool taken)
{
    struct function *function = c->origin.function;
    const struct node *node = &function->flow->nodes[index];
    struct cursor code = binary_cursor(function->module->binary, node->instruction.address);
    struct instruction plain; /* a thunk is followed like any other code */
    bool is_decided, stays;
    u64 next;

    x86_decode(code, &plain);
    next = plain.address + plain.length;
    is_decided =
        plain.kind == INSTRUCTION_JUMP || (plain.kind == INSTRUCTION_BRANCH && is_its_site);
    stays = plain.kind == INSTRUCTION_BRANCH && is_its_site && !taken;
    arrput(c->origin.instructions, plain.address);
    if (is_its_site)
        c->run.address = is_decided && !stays ? plain.target : next;
    else
        extend_to(c, next);
    if (stays || plain.kind == INSTRUCTION_STOP)
        return stays ? next : 0;
    /* Whether such a branch leaves is not known here, so its callee goes without a frame. */
    c->run.point =
        plain.kind == INSTRUCTION_BRANCH && !is_its_site ? 0 : point_for_run(function, index);
    if (node->thunk.kind == THUNK_INDIRECT)
        c->run.callee_register = node->thunk.reg;
    if (is_decided && !c->run.point && flow_owns(function->flow, plain.target) &&
        (is_its_site || !c->has_jumped)) {
        c->has_jumped = !is_its_site;
        c->run.jumped_to = plain.target;
        return plain.target;
    }
    if (is_decided) {
        end_with_jump(c, plain.target);
        return 0;
    }
    run_builder_add(&c->builder, code, &plain);
    if (plain.kind == INSTRUCTION_CALL || plain.kind == INSTRUCTION_INDIRECT_CALL)
        hmput(function->module->caller_at, next, function->id);
    c->run.predicts = plain.kind == INSTRUCTION_BRANCH && node_is_cheap(node);
    if (c->run.predicts)
        hmput(function->module->predicted_branches, plain.address, true);
    if (plain.kind != INSTRUCTION_PLAIN)
        c->run.goes_on = true;
    else if (repeats_until(c, plain.address))
        await_count(c, node);
    else if (c->run.point)
        end_with_jump(c, next);
    return c->run.goes_on ? 0 : next;
}

static void walk(struct compilation *c, u64 address, bool taken)
{
    struct function *function = c->origin.function;

    for (bool is_its_site = c->origin.starts_at_site; address; is_its_site = false) {
        s32 index = node_reached_at(function, address);
        const struct node *node = index == NO_NODE ? nullptr : &function->flow->nodes[index];

        /* BPF needs the stack pointer from just before it is loaded. */
        if (node && (needs_site(function, index) ||
                     (node_can_be_probed(node) && changes_stacks(function, index))))
            place_site(function, index);
        c->run.next_site = is_its_site ? 0 : hmget(function->module->site_at, address);
        if (c->run.next_site)
            return;
        if (!node || !run_builder_has_room(&c->builder) ||
            arrlen(c->origin.instructions) >= MAX_RUN_INSTRUCTIONS) {
            /* With no instruction at all, the program is about to crash. */
            if (c->origin.instructions)
                end_with_jump(c, address);
            return;
        }
        address = add_instruction(c, index, is_its_site, taken);
    }
}

static u32 add_run(struct plan *plan, struct run_origin origin, struct run run)
{
    if (!plan->runs)
        arrput(plan->runs, (struct run_origin){});
    arrput(plan->runs, origin);
    if (arrlen(plan->runs) > MAX_RUNS) {
        plan->overflow = "runs of instructions";
        return 0;
    }
    plan->tables.runs[arrlen(plan->runs) - 1] = run;
    return arrlen(plan->runs) - 1;
}

static u32 compile(struct function *function, u64 address, bool starts_at_site, bool is_taken)
{
    AUTO_ARRFREE struct recipe_op *recipe = nullptr;
    struct plan *plan = function_plan(function);
    struct compilation c = {
        .origin = {.function = function, .starts_at_site = starts_at_site},
        .run = {.address = address,
                .module = function->module->id,
                .is_live = true,
                .callee_register = R_TARGET},
    };

    node_reached_at(function, address);
    place_sites_ahead(function);
    run_builder_init(&c.builder, plan->settings.with_writes);
    walk(&c, address, is_taken);
    run_builder_finish(&c.builder, c.run.goes_on, &recipe);
    c.run.goes_on &= !c.run.awaits_count;
    c.run.first_op = recipe ? store_ops(plan, recipe) : 0;
    c.run.length = arrlen(recipe);
    c.run.access_count = arrlen(c.builder.accesses);
    c.origin.accesses = TAKE(c.builder.accesses);
    run_builder_destroy(&c.builder);
    return add_run(plan, c.origin, c.run);
}

u32 plan_run_from_site(struct plan *plan, u32 site, bool taken)
{
    return compile(plan->sites[site].function, plan->tables.sites[site].address, true, taken);
}

static struct function *function_running(struct location code)
{
    u32 caller = hmget(code.module->caller_at, code.address);

    return caller ? code.module->program->plan->functions[caller]
                  : function_containing(code) ?: function_at(code, nullptr, nullptr);
}

u32 plan_run_at(struct location start)
{
    return compile(function_running(start), start.address, false, false);
}

u32 plan_unseen_run(struct plan *plan, const char *name)
{
    return add_run(plan, (struct run_origin){.unseen_name = xstrdup(name)},
                   (struct run){.is_live = true, .is_unseen = true});
}

void plan_split_run(struct plan *plan, u32 id, u64 unknown)
{
    if (!plan->tables.runs[id].is_live)
        return;
    if (unknown & UNKNOWN_WITH_COMPANY) {
        each (function, plan->settings.predicts_branches ? plan->functions : nullptr) {
            if (*function)
                (*function)->has_branch_sites = false;
        }
        plan->settings.predicts_branches = false;
        place_sites_ahead(plan->runs[id].function);
    }
    split_run(plan, id, unknown);
}

void plan_resume_at(struct location return_address)
{
    struct function *function = return_address.module ? function_running(return_address) : nullptr;
    const struct flow *flow = function ? function_flow(function) : nullptr;
    s32 index = flow ? flow_node_at(flow, return_address.address) : NO_NODE;

    if (index == NO_NODE || flow->nodes[index].previous == NO_NODE ||
        !node_is_call(&flow->nodes[flow->nodes[index].previous]))
        return;
    while (index != NO_NODE && !node_can_be_probed(&flow->nodes[index]))
        index = flow->nodes[index].next;
    if (index != NO_NODE)
        place_site(function, index);
}

void plan_destroy_runs(struct plan *plan)
{
    each (run, plan->runs) {
        free(run->unseen_name);
        arrfree(run->instructions);
        arrfree(run->accesses);
    }
    arrfree(plan->runs);
}
