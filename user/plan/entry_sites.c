#include "user/plan/entry_sites.h"

#include "user/base/containers.h"
#include "user/plan/flow_analysis.h"
#include "user/plan/needs.h"
#include "user/plan/recipes.h"
#include "user/plan/root_values.h"

#define MAX_INSTRUCTIONS_BEFORE_ENTRY 48
#define MAX_INSTRUCTIONS_AFTER_RETURN 24

static bool changes_arguments(const struct flow *flow, s32 index)
{
    AUTO_ARRFREE struct recipe_op *ops = nullptr;

    flow_translate(flow, index, index, &ops);
    return recipe_writes(ops, REGISTER_BIT(R_DI) | REGISTER_BIT(R_SI) | REGISTER_BIT(R_CX) |
                                  REGISTER_BIT(R_8));
}

static bool has_traced_accesses(const struct function *function, s32 index)
{
    AUTO_ARRFREE struct memory_access *accesses = nullptr;
    AUTO_ARRFREE struct recipe_op *ops = nullptr;
    const struct plan_settings *settings = &function_plan(function)->settings;

    if (settings->is_exact && function->flags & (FUNCTION_ROOT | FUNCTION_HANDLER))
        x86_accesses(
            binary_cursor(function->flow->binary, function->flow->nodes[index].instruction.address),
            settings->with_writes, &(struct access_context){}, &ops, &accesses);
    return accesses;
}

s32 entry_node(struct function *function, bool reads_arguments)
{
    struct flow *flow = function_flow(function);
    s32 index = flow->entry, steppable = NO_NODE;

    for (int length = 0; index != NO_NODE; length++) {
        const struct node *node = &flow->nodes[index];

        if (length && (is_join(flow, index) || ((node_is_cheap(node) || node->site) &&
                                                !flow_frame_place(flow, index).known)))
            break;
        if (node->site || node_is_cheap(node))
            return index;
        if (steppable == NO_NODE && node_can_be_probed(node))
            steppable = index;
        if (has_traced_accesses(function, index)) {
            if (steppable != NO_NODE)
                break;
            plan_note(function_plan(function),
                      "%s: the access at +0x%lx is left out, because no probe is safe before it",
                      function->name, node->instruction.address - function->address);
        }
        if ((steppable != NO_NODE &&
             (!node_is_straight(node) || length > MAX_INSTRUCTIONS_BEFORE_ENTRY ||
              (function->kept_at_entry && changes_of(flow, index) & function->kept_at_entry) ||
              (reads_arguments && changes_arguments(flow, index)))) ||
            node->instruction.kind != INSTRUCTION_PLAIN)
            break;
        index = node->next;
    }
    return steppable;
}

s32 node_only_after_return(struct function *function, u64 return_address)
{
    const struct flow *flow = function_flow(function);
    s32 index = flow_node_at(flow, return_address);

    for (int length = 0; length < MAX_INSTRUCTIONS_AFTER_RETURN && index != NO_NODE; length++) {
        const struct node *node = &flow->nodes[index];

        if (node->previous == NO_NODE || is_join(flow, index))
            break;
        if (node_is_cheap(node))
            return index;
        index = node_is_straight(node) ? node->next : NO_NODE;
    }
    return NO_NODE;
}
