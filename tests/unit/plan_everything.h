/* Plans a file without a process, as if each of its functions were a root. */
#pragma once

#include "user/base/containers.h"
#include "user/base/memory.h"
#include "user/plan/plan.h"

static inline bool no_slot_is_bound(void *, struct module *, u64, struct location *)
{
    return false;
}

/* Calls `inspect` with the result. Returns whether the plan fitted its tables. */
static inline bool plan_everything(struct binary *binary, void (*inspect)(const struct module *))
{
    struct plan_tables tables = {.sites = NEW_ARRAY(struct site, MAX_SITES),
                                 .points = NEW_ARRAY(struct point, MAX_POINTS),
                                 .cases = NEW_ARRAY(struct table_case, MAX_CASES),
                                 .functions = NEW_ARRAY(struct function_entry, MAX_FUNCTIONS),
                                 .ops = NEW_ARRAY(struct recipe_op, MAX_RECIPE_OPS),
                                 .op_capacity = MAX_RECIPE_OPS};
    struct plan *plan = plan_create(
        (struct plan_settings){.max_depth = ~0U, .read_slot = no_slot_is_bound}, tables);
    struct module *module = program_module(plan_add_program(plan), binary);
    struct pattern everything = pattern_create("*");
    AUTO_ARRFREE struct match *matches = pattern_find(&everything, binary);
    struct error error;
    bool planned;

    each (match, matches)
        plan_add_root(module, match);
    plan_watch_runtime(module);
    planned = plan_place(plan, &error) && plan_publish(plan, &error);
    inspect(module);
    pattern_destroy(&everything);
    plan_destroy(plan);
    free(tables.sites);
    free(tables.points);
    free(tables.cases);
    free(tables.functions);
    free(tables.ops);
    return planned;
}
