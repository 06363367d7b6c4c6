/* What a sampled trace asks of the planner. */
#include "user/base/containers.h"
#include "user/plan/flow_analysis.h"
#include "user/plan/needs.h"

void plan_for_sampling(struct plan *plan)
{
    plan->is_sampled = true;
    for (ptrdiff_t id = 1; id < arrlen(plan->functions); id++) {
        struct function *function = plan->functions[id];
        bool lacks_sites = false;

        each (node, function->flow ? function->flow->nodes : nullptr)
            lacks_sites |=
                node->point && !node->site && plan->tables.points[node->point].kind <= POINT_JUMP;
        if (lacks_sites || (function->lock_operation && function->needs))
            mark_changed(function);
    }
}

u8 plan_site_roles(const struct plan *plan, u32 id)
{
    const struct function *function = plan->sites[id].function;
    const struct site *site = &plan->tables.sites[id];
    bool marks_a_bound = site->enters;
    u8 entry = plan->sites[id].rival_of_depth ? ROLE_ENTRY : 0;

    for (int taken = 0; taken <= 1; taken++)
        marks_a_bound |=
            site->stretch[taken] &&
            plan->tables.points[stretch_point(site->stretch[taken])].kind != POINT_CALL;
    if (site->flags & (SITE_ESCAPES | SITE_SWITCHES))
        return ROLE_ROOT;
    if (!marks_a_bound)
        return entry;
    return entry | (function->needs & NEED_OWN_EXIT ? ROLE_ROOT : 0) |
           (function->needs & NEED_RESULT &&
                    (function->lock_operation || !(function->needs & NEED_OWN_EXIT))
                ? ROLE_LOCK
                : 0);
}

struct unwind_step plan_unwind_step(struct location code)
{
    struct binary *binary = code.module->binary;
    struct unwind_step step = binary_unwind_step(binary, code.address);
    struct function *function = step.kind == STEP_UNDESCRIBED ? function_containing(code) : nullptr;
    ptrdiff_t node = function ? arrfloor(function_flow(function)->nodes, code.address) : -1;
    struct frame_place place =
        node < 0 ? (struct frame_place){} : flow_frame_place(function->flow, (s32)node);

    if (step.kind != STEP_UNDESCRIBED)
        return step;
    if (!place.known)
        return (struct unwind_step){.kind = STEP_NONE};
    return (struct unwind_step){
        .kind = place.reg == R_SP ? STEP_FROM_SP : STEP_FROM_BP,
        .offset = place.offset + binary->word,
        .saved_bp = place.reg == R_BP ? -(s64)(place.offset + binary->word) : 0,
    };
}
