#include "user/plan/functions.h"

#include "user/base/containers.h"
#include "user/base/memory.h"
#include "user/binary/lines.h"
#include "user/binary/names.h"
#include "user/plan/flow_analysis.h"
#include "user/plan/linkage.h"
#include "user/plan/runtime.h"

/* Keeps an IFUNC apart from its resolver, which has the same address. */
#define IFUNC_KEY(address) ((address) | 1UL << 63)

static bool is_leaf(const struct plan *plan, struct module *module, const struct symbol *symbol)
{
    each (pattern, plan->settings.leaves) {
        if (module && pattern->is_offset) {
            AUTO_ARRFREE struct match *found = pattern_find(pattern, module->binary);

            if (found && found->address == symbol->address)
                return true;
        } else if (module && pattern_matches(pattern, module->binary, symbol)) {
            return true;
        }
    }
    return false;
}

static struct function *register_function(struct plan *plan, struct location location,
                                          const char *name, bool runtime)
{
    struct function *function = NEW(struct function);
    struct module *module = location.module;
    struct symbol symbol = {.address = location.address, .name = name ?: ""};

    *function = (struct function){
        .id = arrlen(plan->functions),
        .module = module,
        .address = location.address,
        .name = name ? name_for_display(name)
                     : xasprintf("%s+0x%lx", module->binary->name, location.address),
        .flags = FUNCTION_SLOW_START,
        .depth = ~0U,
    };
    if (runtime)
        function->flags |= FUNCTION_RUNTIME;
    if (is_leaf(plan, module, &symbol))
        function->flags |= FUNCTION_LEAF;
    if (name && module && (module->is_runtime || module->binary->is_static) &&
        !plan->settings.audits_locks && lock_verb(runtime_lock_operation(name)) <= LOCK_RELEASE)
        function->lock_operation = runtime_lock_operation(name);
    arrput(plan->functions, function);
    if (function->id >= MAX_FUNCTIONS)
        plan->overflow = "functions";
    return function;
}

void function_destroy(struct function *function)
{
    if (!function)
        return;
    flow_destroy(function->flow);
    arrfree(function->labels);
    arrfree(function->tail_calls);
    arrfree(function->candidates);
    free(function->name);
    free(function);
}

/* Whether a program could call it by name: only those are known to run callbacks or not. */
static bool is_runtime_entry_point(struct module *module, const struct symbol *symbol)
{
    const struct symbol *functions = binary_functions(module->binary);

    if (module->is_runtime)
        return symbol && symbol->is_exported;
    for (; symbol; symbol = symbol_next_alias(functions, symbol)) {
        if ((!symbol->is_local || symbol->is_ifunc || symbol->name[0] == '_') &&
            runtime_owns_name(symbol->name, module->binary->is_static))
            return true;
    }
    return false;
}

static bool belongs_to_runtime(struct location location, bool is_entry_point,
                               const struct function *caller)
{
    struct module *module = location.module;
    const struct symbol *symbol =
        symbol_starting_at(binary_functions(module->binary), location.address);
    struct source_line line;

    if (module->is_followed || module->is_runtime)
        return !module->is_followed;
    /* libc's sort reaches the program's comparison through one of its own. */
    is_entry_point |= module->binary->is_static && symbol && symbol->source_file &&
                      runtime_owns_source_file(symbol->source_file);
    /* Debug information marks a program's own function that merely shares a name with libc's. */
    return (is_entry_point ||
            (caller && caller->module == module && function_is_runtime(caller))) &&
           !binary_source_line(module->binary, location.address, &line);
}

static struct function *create_at(struct location location, const char *name,
                                  const struct function *caller)
{
    struct module *module = location.module;
    const struct symbol *symbol =
        symbol_starting_at(binary_functions(module->binary), location.address);
    bool is_entry_point = is_runtime_entry_point(module, symbol);
    const char *best_name = name ?: symbol ? symbol->name : nullptr;
    struct function *function =
        register_function(module->program->plan, location, best_name,
                          belongs_to_runtime(location, is_entry_point || name, caller));

    if (function_is_runtime(function) &&
        (!(is_entry_point || name) ||
         runtime_calls_back(best_name, module->program->streams_are_extended)))
        function->flags |= FUNCTION_CALLS_BACK;
    return function;
}

struct function *function_at(struct location location, const char *name,
                             const struct function *caller)
{
    struct module *module = location.module;
    u32 id = hmget(module->function_at, location.address);
    struct function *function;

    if (!id) {
        id = create_at(location, module->is_runtime ? name : nullptr, caller)->id;
        hmput(module->function_at, location.address, id);
    }
    function = module->program->plan->functions[id];
    /* It may have been found by its address before anyone called it by name. */
    if (name && module->is_runtime && !function->has_callers_name &&
        !(function->flags & FUNCTION_ROOT)) {
        free(function->name);
        function->name = name_for_display(name);
        function->has_callers_name = true;
    }
    return function;
}

struct function *function_outside_files(struct plan *plan, const char *name)
{
    struct function *function = register_function(plan, (struct location){}, name, true);

    function->is_dispatcher = true;
    return function;
}

/* The implementations are the functions whose addresses the resolver mentions. */
static struct function *ifunc_at(struct module *module, u64 resolver)
{
    u32 id = hmget(module->function_at, IFUNC_KEY(resolver));
    struct function *ifunc;
    struct flow *flow;

    if (id)
        return module->program->plan->functions[id];
    ifunc = create_at((struct location){module, resolver}, nullptr, nullptr);
    ifunc->is_dispatcher = true;
    hmput(module->function_at, IFUNC_KEY(resolver), ifunc->id);
    flow = flow_create(module->binary, resolver, nullptr);
    each (node, flow->nodes) {
        u64 address = node->instruction.target;
        struct region region;

        if (node->instruction.kind == INSTRUCTION_PLAIN &&
            binary_region(module->binary, address, &region) && region.start == address &&
            (region.symbol || !region.is_guess))
            arrput(ifunc->candidates,
                   function_at((struct location){module, address},
                               function_is_runtime(ifunc) ? ifunc->name : nullptr, ifunc));
    }
    flow_destroy(flow);
    return ifunc;
}

struct function *function_of_symbol(struct module *module, const struct symbol *symbol)
{
    if (symbol->is_ifunc)
        return ifunc_at(module, symbol->address);
    return function_at((struct location){module, symbol->address}, nullptr, nullptr);
}

/* Without the loader's answer, any definition of the name may be the one that runs. */
static struct function *function_for_import(struct module *importer, const char *name)
{
    AUTO_ARRFREE struct function **candidates = nullptr;
    struct function *dispatcher, *likeliest = nullptr;

    each (module, importer->program->modules) {
        each (symbol, binary_exports((*module)->binary, name)) {
            struct function *candidate = function_of_symbol(*module, *symbol);

            if (!candidates || arrlast(candidates) != candidate)
                arrput(candidates, candidate);
            if (!likeliest || (function_is_runtime(likeliest) && !function_is_runtime(candidate)))
                likeliest = candidate;
        }
    }
    if (!likeliest)
        return function_outside_files(importer->program->plan, name);
    if (arrlen(candidates) == 1)
        return likeliest;
    dispatcher = register_function(importer->program->plan,
                                   (struct location){likeliest->module, likeliest->address}, name,
                                   function_is_runtime(likeliest));
    dispatcher->flags |= likeliest->flags & FUNCTION_CALLS_BACK;
    dispatcher->is_dispatcher = true;
    dispatcher->candidates = TAKE(candidates);
    return dispatcher;
}

static struct function *resolve_slot(struct module *module, const struct relocation *slot)
{
    const struct plan_settings *settings = &module->program->plan->settings;
    struct location target;

    if (slot->kind == RELOCATION_IFUNC)
        return ifunc_at(module, slot->value);
    if (settings->read_slot(settings->context, module, slot->address, &target) &&
        !binary_in_plt(target.module->binary, target.address))
        return function_at(target, slot->name, nullptr);
    return function_for_import(module, slot->name);
}

struct function *function_in_slot(struct module *module, const struct relocation *slot)
{
    u32 id = hmget(module->function_in_slot, slot->address);

    if (!id) {
        id = resolve_slot(module, slot)->id;
        hmput(module->function_in_slot, slot->address, id);
    }
    return module->program->plan->functions[id];
}

struct callee callee_of(struct function *function, const struct node *node)
{
    const struct instruction *instruction = &node->instruction;
    struct module *module = function->module;
    const struct relocation *slot = linkage_slot(module->binary, instruction);

    if (slot)
        return (struct callee){function_in_slot(module, slot), slot->name};
    if (instruction->kind == INSTRUCTION_INDIRECT_CALL ||
        instruction->kind == INSTRUCTION_INDIRECT_JUMP)
        return (struct callee){};
    return (struct callee){
        function_at((struct location){module, instruction->target}, nullptr, function), nullptr};
}

struct flow *function_flow(struct function *function)
{
    if (!function->flow) {
        function->flow = flow_create(function->module->binary, function->address, function->labels);
        for (ptrdiff_t i = 1; i < arrlen(function->flow->parts); i++) {
            const struct region *part = &function->flow->parts[i];

            if (!part->symbol || symbol_is_cold_part(part->symbol))
                hmput(function->module->owner_of_part, part->start, function->id);
        }
        flow_mark_loops(function->flow,
                        function_is_runtime(function) ? INDIRECT_CALLS_TRACED : ALL_CALLS_TRACED);
    }
    return function->flow;
}

void function_add_label(struct function *function, u64 label)
{
    struct module *module = function->module;

    arrput(function->labels, label);
    flow_destroy(function->flow);
    function->flow = nullptr;
    function_flow(function);
    each (node, function->flow->nodes) {
        node->site = hmget(module->site_at, node->instruction.address);
        node->point = hmget(module->point_at, node->instruction.address);
    }
}

struct function *function_containing(struct location code)
{
    struct region region;
    u32 owner;

    if (!code.module || !binary_region(code.module->binary, code.address, &region) ||
        (region.is_guess && !region.symbol) || binary_in_plt(code.module->binary, code.address))
        return nullptr;
    owner = hmget(code.module->owner_of_part, region.start);
    return owner ? code.module->program->plan->functions[owner]
                 : function_at((struct location){code.module, region.start}, nullptr, nullptr);
}

static const struct node *call_holding(const struct flow *flow, u64 address)
{
    ptrdiff_t index = flow ? arrfloor(flow->nodes, address) : -1;
    const struct node *node = index < 0 ? nullptr : &flow->nodes[index];

    return node && node_is_call(node) &&
                   address - node->instruction.address < node->instruction.length
               ? node
               : nullptr;
}

u32 function_call_ending_at(const struct function *function, u64 address)
{
    const struct node *call = call_holding(function->flow, address);

    return call ? call->point : 0;
}

struct function *function_called_at(struct function *caller, u64 address)
{
    const struct node *call = call_holding(function_flow(caller), address);

    return call ? callee_of(caller, call).function : nullptr;
}
