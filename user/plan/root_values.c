#include "user/plan/root_values.h"

#include "user/base/containers.h"
#include "user/plan/entry_sites.h"
#include "user/plan/needs.h"
#include "user/plan/recipes.h"

u64 changes_of(const struct flow *flow, s32 node)
{
    AUTO_ARRFREE struct recipe_op *ops = nullptr;
    u64 changes = 0;

    flow_translate(flow, node, node, &ops);
    each (op, ops)
        changes |= op->code == OP_STORE || op->code == OP_FORGET_MEMORY ? WANT_MEMORY
                                                                        : REGISTER_BIT(op->dst);
    return changes;
}

u64 plan_keep_arguments(struct function *root, u64 wanted)
{
    const struct flow *flow = function_flow(root);
    u64 changed = 0;
    s32 site;

    root->kept_at_entry = wanted;
    site = entry_node(root, root->lock_operation);
    for (s32 node = flow->entry; site != NO_NODE && node != site; node = flow->nodes[node].next)
        changed |= changes_of(flow, node);
    return changed & wanted;
}

void plan_show_result(struct function *root)
{
    if (!function_plan(root)->settings.is_exact)
        require(root, NEED_EXIT | NEED_RESULT, 0);
}
