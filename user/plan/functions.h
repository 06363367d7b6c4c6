/* The functions of a plan: who they are, and whom a call reaches. */
#pragma once

#include "user/binary/relocations.h"
#include "user/plan/flow.h"
#include "user/plan/plan.h"

#define MAX_CALLEE_LOOKAHEAD 5 /* calls deep, for a question about a callee's exits */

static inline bool function_is_runtime(const struct function *function)
{
    return function->flags & FUNCTION_RUNTIME;
}

static inline struct plan *function_plan(const struct function *function)
{
    return function->module->program->plan;
}

/* `name` is the symbol that it was reached by, or nullptr. `caller` may be nullptr. */
struct function *function_at(struct location location, const char *name,
                             const struct function *caller);
struct function *function_of_symbol(struct module *module, const struct symbol *symbol);
/* A leaf that cannot be probed. */
struct function *function_outside_files(struct plan *plan, const char *name);
struct function *function_in_slot(struct module *module, const struct relocation *slot);
void function_destroy(struct function *function);

/* nullptr where nothing says where a function begins. */
struct function *function_containing(struct location code);
/* Both are for the call instruction that holds `address`; 0 or nullptr if there is no such thing.
 */
u32 function_call_ending_at(const struct function *function, u64 address);
struct function *function_called_at(struct function *caller, u64 address);

struct flow *function_flow(struct function *function);
/* Walks the function again, now that it is known to jump to `label`. */
void function_add_label(struct function *function, u64 label);

struct callee {
    struct function *function; /* nullptr if only the running program can tell */
    const char *name;          /* the symbol that the caller used, if it went through a slot */
};

/* For a call, or a jump that leaves the function. */
struct callee callee_of(struct function *function, const struct node *node);
