#include "user/plan/lock_sites.h"

#include "user/base/containers.h"
#include "user/plan/needs.h"
#include "user/plan/runtime.h"
#include "user/plan/sites.h"

u8 lock_operation_of(const struct function *function)
{
    const struct symbol *functions =
        function->module ? binary_functions(function->module->binary) : nullptr;
    u8 operation = runtime_lock_operation(function->name);

    for (const struct symbol *symbol = symbol_starting_at(functions, function->address);
         symbol && !operation; symbol = symbol_next_alias(functions, symbol))
        operation = runtime_lock_operation(symbol->name);
    return operation;
}

/* Before glibc 2.34, libc's own versions only pass the call on to libpthread's. */
static bool is_only_a_front(const struct module *module, const char *name)
{
    each (other, module->program->modules) {
        if (*other != module && binary_is_called((*other)->binary, "libpthread.so") &&
            binary_exports((*other)->binary, name))
            return true;
    }
    return false;
}

bool plan_watch_locks(struct module *module, struct lock_watch *locks)
{
    struct binary *binary = module->binary;
    struct watch watch = {.sites = &locks->sites};
    AUTO_ARRFREE struct function **functions = nullptr, **with_results = nullptr;

    each (symbol, module->is_runtime || binary->is_static ? binary_functions(binary) : nullptr) {
        struct watched_site site = {.operation = runtime_lock_operation(symbol->name)};
        enum lock_operation verb = lock_verb(site.operation);
        struct function *function;
        s32 entry;
        u32 id;

        if (!verb || (functions && arrlast(functions)->address == symbol->address) ||
            is_only_a_front(module, symbol->name) ||
            (locks->only_imported && !program_may_call(module->program, symbol->name)))
            continue;
        function = function_at((struct location){module, symbol->address}, symbol->name, nullptr);
        entry = watch_choose_entry(function, verb == LOCK_CONDITION_WAIT ? 2 : 1, &site);
        id = entry == NO_NODE ? 0 : place_site(function, entry);
        if (!id) {
            plan_note(function_plan(function), "%s: no safe place for a probe at its entry",
                      symbol->name);
            continue;
        }
        if (hmget(locks->names, id))
            continue;
        *watch_site(&watch, function, id) = site;
        hmput(locks->names, id, symbol->name);
        arrput(functions, function);
        if (verb < LOCK_RELEASE || (verb == LOCK_RELEASE && locks->wants_every_result))
            arrput(with_results, function);
    }
    each (function, with_results)
        watch_exits(&watch, *function);
    arrfree(watch.covered);
    return functions;
}
