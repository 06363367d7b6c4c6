#include "user/plan/plan.h"

#include "user/base/containers.h"
#include "user/base/memory.h"
#include "user/base/text.h"
#include "user/binary/names.h"
#include "user/plan/cover.h"
#include "user/plan/entry_sites.h"
#include "user/plan/exact.h"
#include "user/plan/linkage.h"
#include "user/plan/needs.h"
#include "user/plan/runtime.h"
#include "user/plan/sites.h"

struct plan *plan_create(struct plan_settings settings, struct plan_tables tables)
{
    struct plan *plan = NEW(struct plan);

    *plan = (struct plan){.settings = settings, .tables = tables};
    plan->op_count = plan->published_functions = plan->published_sites = 1;
    arrput(plan->sites, (struct site_origin){});
    arrput(plan->points, (struct point_origin){});
    arrput(plan->functions, nullptr);
    arrput(plan->modules, nullptr);
    return plan;
}

static void module_destroy(struct module *module)
{
    if (!module)
        return;
    arrfree(module->sites);
    hmfree(module->site_at);
    hmfree(module->point_at);
    hmfree(module->function_at);
    hmfree(module->function_in_slot);
    hmfree(module->unchained_calls);
    hmfree(module->needless_closers);
    hmfree(module->owner_of_part);
    hmfree(module->caller_at);
    hmfree(module->predicted_branches);
    arrfree(module->mentions);
    free(module);
}

void plan_destroy(struct plan *plan)
{
    if (!plan)
        return;
    each (function, plan->functions)
        function_destroy(*function);
    each (module, plan->modules)
        module_destroy(*module);
    each (program, plan->programs) {
        arrfree((*program)->modules);
        free(*program);
    }
    plan_destroy_runs(plan);
    arrfree(plan->sites);
    arrfree(plan->retired_sites);
    arrfree(plan->points);
    arrfree(plan->functions);
    arrfree(plan->modules);
    arrfree(plan->programs);
    arrfree(plan->queue);
    arrfree(plan->changed);
    hmfree(plan->recipes_by_hash);
    free_strings(plan->notes);
    free(plan);
}

bool plan_fits(const struct plan *plan, struct error *error)
{
    return !plan->overflow ||
           fail(error, "the call graph has more %s than fnbpf can hold; narrow it with -D or -N",
                plan->overflow);
}

struct program *plan_add_program(struct plan *plan)
{
    struct program *program = NEW(struct program);

    program->plan = plan;
    arrput(plan->programs, program);
    return program;
}

struct module *program_module(struct program *program, struct binary *binary)
{
    struct plan *plan = program->plan;
    struct module *module;

    each (known, program->modules) {
        if ((*known)->binary == binary)
            return *known;
    }
    module = NEW(struct module);
    *module = (struct module){.id = arrlen(plan->modules), .program = program, .binary = binary};
    module->is_runtime = runtime_is_library(binary);
    each (library, plan->settings.followed_libraries) {
        module->is_followed |= binary_is_called(binary, *library) ||
                               (binary->is_static && text_in_list(*library, "c libc libc.so.6"));
    }
    if (module->id >= MAX_MODULES)
        plan->overflow = "libraries";
    program->uses_musl |= runtime_is_musl(binary);
    arrput(plan->modules, module);
    arrput(program->modules, module);
    return module;
}

bool program_may_call(const struct program *program, const char *name)
{
    each (module, program->modules) {
        if ((*module)->binary->is_static ||
            (!(*module)->is_runtime && binary_imports_any((*module)->binary, name)) ||
            (text_starts_with(name, "pthread_cond") &&
             binary_is_called((*module)->binary, "libstdc++.so")))
            return true;
    }
    return false;
}

u32 plan_add_bare_site(struct plan *plan, u16 flags)
{
    if (arrlen(plan->sites) >= MAX_SITES) {
        plan->overflow = "probe sites";
        return 0;
    }
    plan->tables.sites[arrlen(plan->sites)].flags = flags;
    arrput(plan->sites, (struct site_origin){});
    return arrlen(plan->sites) - 1;
}

static void make_root(struct function *function, const char *name)
{
    const struct plan *plan = function_plan(function);
    u8 needs = NEED_ENTRY |
               (plan->settings.max_depth && !plan->settings.is_exact ? NEED_CALLS : 0) |
               (plan->settings.is_governed ? NEED_OWN_EXIT : 0);

    if (name) {
        free(function->name);
        function->name = name_for_display(name);
    }
    function->flags |= FUNCTION_ROOT;
    each (candidate, function->candidates)
        make_root(*candidate, name);
    if (!function->is_dispatcher)
        require(function, needs, 0);
}

struct function *plan_add_root(struct module *module, const struct match *match)
{
    const struct symbol *symbol = match->symbol;
    struct function *function;

    module->has_roots = true;
    /* Someone who traces malloc wants to see what malloc calls. */
    module->is_followed |= module->is_runtime ||
                           (symbol && runtime_owns_name(symbol->name, module->binary->is_static));
    function = symbol ? function_of_symbol(module, symbol)
                      : function_at((struct location){module, match->address}, nullptr, nullptr);
    make_root(function, symbol ? symbol->name : nullptr);
    return function;
}

void plan_watch_runtime(struct module *module)
{
    const struct plan_settings *settings = &module->program->plan->settings;
    bool hides_calls = (settings->max_depth != ~0U || settings->leaves) && !settings->is_exact &&
                       !settings->audits_locks;
    bool has_locks = module->is_runtime || module->binary->is_static;

    if (!module->is_runtime)
        module->program->streams_are_extended |= runtime_streams_are_extended_by(module->binary);
    each (symbol, binary_functions(module->binary)) {
        u8 operation = has_locks ? runtime_lock_operation(symbol->name) : LOCK_NONE;

        if (has_locks && text_in_list(symbol->name, runtime_switches))
            require(function_of_symbol(module, symbol), NEED_ESCAPES, MAX_ESCAPE_DEPTH);
        if ((has_locks || text_starts_with(symbol->name, "_Unwind_")) &&
            text_in_list(symbol->name, runtime_escapes))
            require(function_of_symbol(module, symbol), NEED_ESCAPES, 0);
        /* Below -D or -N no call is probed, but the locks taken there still count. */
        if (has_locks && hides_calls && operation && lock_verb(operation) <= LOCK_RELEASE &&
            (!(operation & LOCK_ON_RWLOCK) ||
             (!module->binary->is_static && program_may_call(module->program, symbol->name))))
            require(function_of_symbol(module, symbol), NEED_ENTRY, settings->max_depth);
    }
}

void plan_add_hook(struct module *module, u64 address, enum hook hook)
{
    struct function *function = function_at((struct location){module, address}, nullptr, nullptr);
    s32 index = entry_node(function, hook >= HOOK_SIGACTION);

    if (index != NO_NODE) {
        u32 site = place_site(function, index);

        function_plan(function)->tables.sites[site].flags |= SITE_IS_HOOK;
        function_plan(function)->tables.sites[site].hook = hook;
        mark_changed(function);
    }
}

static bool is_label_of(struct function *function, struct location target, u64 jump)
{
    struct binary *binary = function->module->binary;
    struct region region;

    if (target.module != function->module || target.address == function->address ||
        binary_in_plt(binary, target.address))
        return false;
    return flow_owns(function_flow(function), target.address) ||
           (binary_region(binary, target.address, &region) &&
            (region.symbol ? symbol_is_cold_part(region.symbol)
                           : binary_has_frame_at(binary, jump)));
}

u32 plan_target(struct plan *plan, u32 point_id, struct location target, const char *name)
{
    const struct point *point = &plan->tables.points[point_id];
    struct function *owner = plan->functions[point->function];
    const struct relocation *slot;

    if (!target.module)
        return function_outside_files(plan, name)->id;
    if (point->kind == POINT_JUMP &&
        is_label_of(owner, target, plan->points[point_id].location.address)) {
        function_add_label(owner, target.address);
        mark_changed(owner);
        return owner->id | TARGET_IS_LABEL;
    }
    slot = stub_slot(target.module->binary, target.address);
    return (slot ? function_in_slot(target.module, slot) : function_at(target, name, nullptr))->id;
}

void plan_provide(struct plan *plan, u32 id, u8 needs, u32 waiting_point)
{
    struct function *function = plan->functions[id];

    if (plan->settings.is_exact)
        return;
    if (needs & NEED_EXIT && waiting_point && !has_cheap_exit(function)) {
        struct location call = plan->points[waiting_point].location;

        hmput(call.module->unchained_calls, call.address, true);
        mark_changed(plan->functions[plan->tables.points[waiting_point].function]);
        needs &= ~NEED_EXIT;
    }
    if (needs & NEED_EXIT && !waiting_point && plan->settings.is_governed)
        needs |= NEED_OWN_EXIT;
    require(function, needs, function->depth == ~0U ? 1 : function->depth);
}

void plan_root_return(struct plan *plan, u32 root, struct location destination)
{
    struct function *caller =
        function_containing((struct location){destination.module, destination.address - 1});
    s32 node = caller ? node_only_after_return(caller, destination.address) : NO_NODE;
    u32 site;

    site = node == NO_NODE ? 0 : place_site(caller, node);
    if (!site) {
        require(plan->functions[root], NEED_EXIT, 0);
        return;
    }
    plan->tables.sites[site].return_distance =
        plan->tables.sites[site].address - destination.address;
    plan->tables.sites[site].flags |= SITE_AFTER_ROOT;
    mark_changed(caller);
}

u32 plan_add_handler(struct plan *plan, struct location handler)
{
    struct function *function = handler.module ? function_at(handler, nullptr, nullptr)
                                               : function_outside_files(plan, "[unknown]");

    function->flags |= FUNCTION_HANDLER;
    if (plan->settings.is_exact)
        require(function, NEED_ENTRY, 1);
    else if (handler.module)
        require(function, NEED_ENTRY | NEED_CALLS | (has_cheap_exit(function) ? NEED_EXIT : 0), 1);
    return function->id;
}

void plan_probe_point(struct plan *plan, u32 point)
{
    struct function *function = plan->functions[plan->tables.points[point].function];
    s32 node = flow_node_at(function->flow, plan->points[point].location.address);

    if (node != NO_NODE)
        cover_point_directly(function, node);
    mark_changed(function);
}
