#include "user/plan/sites.h"

#include "user/plan/flow_analysis.h"

u32 place_site(struct function *function, s32 index)
{
    struct node *node = &function->flow->nodes[index];
    struct module *module = function->module;
    struct plan *plan = function_plan(function);
    struct frame_place place;

    if (!node->site)
        node->site = hmget(module->site_at, node->instruction.address);
    if (node->site)
        return node->site;
    node->site = plan_add_bare_site(plan, node_is_cheap(node) ? 0 : SITE_STEPPED);
    if (!node->site)
        return 0;
    place = flow_frame_place(function->flow, index);
    plan->tables.sites[node->site] = (struct site){
        .address = node->instruction.address,
        .module = module->id,
        .frame_offset = place.known ? place.offset : 0,
        .frame_register = place.known ? place.reg : R_SP,
        .condition = node->instruction.condition,
        .flags = plan->tables.sites[node->site].flags | (place.known ? 0 : SITE_ROUGH_FRAME) |
                 (node->instruction.kind == INSTRUCTION_BRANCH ? SITE_BRANCH : 0) |
                 (function_is_runtime(function) ? SITE_IN_RUNTIME : 0) |
                 (module->binary->word < sizeof(u64) ? SITE_32_BIT : 0),
    };
    plan->sites[node->site].function = function;
    hmput(module->site_at, node->instruction.address, node->site);
    arrput(module->sites, node->site);
    return node->site;
}

void retire_site(struct function *function, struct node *node)
{
    struct plan *plan = function_plan(function);

    plan->sites[node->site].is_retired = true;
    arrput(plan->retired_sites, node->site);
    (void)hmdel(function->module->site_at, node->instruction.address);
    node->site = 0;
}
