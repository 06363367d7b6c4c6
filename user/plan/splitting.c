#include "user/plan/splitting.h"

#include "user/base/containers.h"
#include "user/plan/recipes.h"
#include "user/plan/sites.h"

#define STORES_IN_A_PREDICTED_BLOCK (MAX_PENDING_STORES - STORES_BEFORE_A_RUN)
#define OPS_IN_A_PREDICTED_BLOCK 200 /* more would cost as much as a trap */

/* Whether a recipe for these instructions, the last of them a branch, leaves nothing unknown. */
static bool tells_everything(struct binary *binary, const u64 *addresses, ptrdiff_t count)
{
    AUTO_ARRFREE struct recipe_op *recipe = nullptr;
    struct run_builder builder;
    int stores = 0;

    run_builder_init(&builder, false);
    for (ptrdiff_t i = 0; i < count; i++) {
        struct instruction instruction;

        x86_decode(binary_cursor(binary, addresses[i]), &instruction);
        run_builder_add(&builder, binary_cursor(binary, addresses[i]), &instruction);
    }
    run_builder_finish(&builder, true, &recipe);
    run_builder_destroy(&builder);
    each (op, recipe)
        stores += op->code == OP_STORE;
    return stores <= STORES_IN_A_PREDICTED_BLOCK && arrlen(recipe) <= OPS_IN_A_PREDICTED_BLOCK &&
           recipe_gives(recipe, GENERAL_REGISTERS | REGISTER_BIT(R_TARGET) | WANT_MEMORY);
}

bool branch_can_be_predicted(const struct flow *flow, s32 branch)
{
    AUTO_ARRFREE u64 *block = nullptr;
    s32 at = branch;

    if (flow->nodes[branch].flags & NODE_LEAVES)
        return false;
    while (flow->nodes[at].previous != NO_NODE &&
           flow->nodes[flow->nodes[at].previous].instruction.kind == INSTRUCTION_PLAIN)
        at = flow->nodes[at].previous;
    for (; at != flow->nodes[branch].next; at = flow->nodes[at].next)
        arrput(block, flow->nodes[at].instruction.address);
    return tells_everything(flow->binary, block, arrlen(block));
}

/* Whether a site on one of the run's instructions would tell all about a later one. */
static bool site_would_tell(const struct run_origin *run, ptrdiff_t site, ptrdiff_t wanted,
                            bool way_on)
{
    AUTO_ARRFREE struct recipe_op *recipe = nullptr;
    struct binary *binary = run->function->module->binary;
    struct run_builder builder;
    struct instruction instruction = {};

    run_builder_init(&builder, function_plan(run->function)->settings.with_writes);
    for (ptrdiff_t i = site; i <= wanted; i++) {
        struct cursor code = binary_cursor(binary, run->instructions[i]);

        /* The others' addresses may well be unknown. */
        if (i == wanted)
            run_builder_forget_reports(&builder);
        x86_decode(code, &instruction);
        run_builder_add(&builder, code, &instruction);
    }
    if (instruction.kind == INSTRUCTION_PLAIN)
        run_builder_go_to(&builder, 0);
    run_builder_finish(&builder, way_on, &recipe);
    run_builder_destroy(&builder);
    return recipe_gives(recipe, way_on ? REGISTER_BIT(R_TARGET) | REGISTER_BIT(R_SP) : 0);
}

static bool split_before(const struct run_origin *run, ptrdiff_t wanted, bool way_on)
{
    struct function *function = run->function;

    for (int may_step = 0; may_step <= 1; may_step++) {
        for (ptrdiff_t i = wanted; i >= run->starts_at_site; i--) {
            s32 index = flow_node_at(function->flow, run->instructions[i]);

            if (index == NO_NODE ||
                !(may_step ? node_can_be_probed : node_is_cheap)(&function->flow->nodes[index]))
                continue;
            if (!site_would_tell(run, i, wanted, way_on))
                break;
            return place_site(function, index);
        }
    }
    return false;
}

/* A jump before the branch is passed less often, if the branch is where many ways join. */
static bool split_at_jump(const struct run_origin *run)
{
    struct function *function = run->function;

    for (ptrdiff_t i = run->starts_at_site; i < arrlen(run->instructions) - 1; i++) {
        s32 index = flow_node_at(function->flow, run->instructions[i]);
        const struct node *node = index == NO_NODE ? nullptr : &function->flow->nodes[index];

        if (node && node->instruction.kind == INSTRUCTION_JUMP && node_is_cheap(node) &&
            tells_everything(function->module->binary, run->instructions + i,
                             arrlen(run->instructions) - i))
            return place_site(function, index);
    }
    return false;
}

void split_run(struct plan *plan, u32 id, u64 unknown)
{
    const struct run_origin *run = &plan->runs[id];
    ptrdiff_t position = 0;

    each (access, run->accesses) {
        while (run->instructions[position] != access->instruction)
            position++;
        if (run_access_is_unknown(access, unknown) && split_before(run, position, false))
            return;
    }
    if (unknown & UNKNOWN_WAY_ON &&
        !(plan->tables.runs[id].predicts && plan->settings.predicts_branches && split_at_jump(run)))
        split_before(run, arrlen(run->instructions) - 1, true);
}

void retire_split_runs(struct plan *plan)
{
    for (u32 id = plan->published_sites; id < arrlenu(plan->sites); id++) {
        const struct function *function = plan->sites[id].function;
        struct site *site = &plan->tables.sites[id];

        /* No run goes past a call, or a branch that it does not predict. */
        if (!function ||
            (site->flags & SITE_BRANCH
                 ? !hmget(function->module->predicted_branches, site->address)
                 : !(site->flags & SITE_STEPPED) &&
                       node_is_call(
                           &function->flow->nodes[flow_node_at(function->flow, site->address)])))
            continue;
        for (u32 run = 1; run < MIN(arrlenu(plan->runs), MAX_RUNS); run++) {
            if (!run_position(&plan->tables.runs[run], site->address) ||
                plan->tables.runs[run].module != site->module)
                continue;
            site->flags |= SITE_SPLITS;
            plan->tables.runs[run].is_live = false;
        }
    }
}
