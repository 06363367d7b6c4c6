/*
 * The planner: code in, sites and recipes out. It touches no process and no kernel.
 *
 * The plan grows as the target shows where its indirect calls go. Each change has three steps:
 * ask for something, plan_place() to choose new sites, and, once those are attached,
 * plan_publish() to make BPF use them.
 */
#pragma once

#include "bpf/shared/recipe.h"
#include "bpf/shared/run_tables.h"
#include "bpf/shared/tables.h"
#include "user/binary/pattern.h"
#include "user/binary/unwind.h"

struct id_by_address {
    u64 key;
    u32 value;
};

enum memo : u8 {
    MEMO_UNKNOWN,
    MEMO_NO,
    MEMO_YES
};

struct function {
    u32 id;
    struct module *module; /* nullptr for code that is in no file */
    u64 address;
    char *name;
    u8 flags, lock_operation;
    u8 needs, placed;  /* what is asked of it, and what its sites are chosen for */
    u32 depth;         /* the fewest calls from a root */
    u64 kept_at_entry; /* see plan_keep_arguments() */
    struct flow *flow;
    u64 *labels;
    u32 *tail_calls; /* points */
    /* For an IFUNC, or a name that several libraries define: one of these runs in its place. */
    struct function **candidates;
    bool is_dispatcher;
    bool is_running;     /* a stack has shown it in the extent */
    bool is_speculative; /* planned ahead of need */
    bool is_rival;       /* see rivals.h */
    bool is_jumped_to;   /* so not every pass through its entry is a call from its return address */
    bool steps_its_labels; /* their calls are too rare to be worth a site before each jump */
    bool is_queued, is_changed, has_entry_site, has_branch_sites, has_callers_name;
    enum memo cheap_exit, slow_exit, brief; /* remembered answers */
};

/* A file as one program uses it. Forked processes share their parent's modules. */
struct module {
    u32 id;
    struct program *program;
    struct binary *binary;
    bool is_runtime, has_roots;
    bool is_followed; /* even where it holds the runtime */
    u32 *sites;       /* in the order they were placed */
    struct id_by_address *site_at, *point_at, *function_at, *function_in_slot;
    struct id_by_address *unchained_calls; /* their continuations have been given up */
    struct id_by_address *needless_closers;
    struct id_by_address *predicted_branches;
    struct id_by_address *caller_at;     /* by return address, in an exact trace */
    struct id_by_address *owner_of_part; /* by the start of a cold part */
    struct mention *mentions;            /* of its functions' addresses */
};

struct program {
    struct plan *plan;
    struct module **modules;
    bool streams_are_extended;
    bool has_fork_hook, uses_musl;
};

struct location {
    struct module *module;
    u64 address;
};

struct point_origin {
    struct location location;
    const char *callee_name; /* the symbol that the caller used, if it went through a slot */
};

struct site_origin {
    struct function *function;
    u64 wasted_when_judged;
    u32 rival_of_depth; /* if it announces a rival's entry, how deep that would be called */
    bool is_retired;
};

struct plan_settings {
    u32 max_depth;
    bool is_governed;  /* sites may be taken out, so a call must not rely on the site of another */
    bool target_waits; /* for the probes of a function that it is about to call */
    bool is_short_of_cpu; /* so planning ahead costs the target */
    bool is_exact, with_writes;
    bool predicts_branches;   /* for as long as no other thread could change what they depend on */
    bool audits_locks;        /* with sites of their own, so the tree leaves them alone */
    u32 sites_ahead_if_exact; /* past that many, a branch gets its site only when it is reached */
    const struct pattern *leaves;    /* vector */
    char *const *followed_libraries; /* vector */
    /* Where a slot of the global offset table points now; false if it is not bound. */
    bool (*read_slot)(void *context, struct module *module, u64 slot, struct location *target);
    void *context;
};

struct plan_tables {
    struct site *sites;
    struct point *points;
    struct table_case *cases;
    struct function_entry *functions;
    struct recipe_op *ops;
    u32 op_capacity;
    /* In an exact trace. */
    struct run *runs;
    u64 *site_runs;
};

struct plan {
    struct plan_settings settings;
    struct plan_tables tables;
    u32 op_count, published_functions, published_sites, rival_count;
    struct site_origin *sites;
    u32 *retired_sites; /* to be unplugged after plan_publish() */
    struct point_origin *points;
    struct run_origin *runs;
    struct function **functions;
    struct module **modules;
    struct program **programs;
    struct function **queue, **changed;
    struct id_by_address *recipes_by_hash;
    bool is_sampled;
    char **notes;         /* what could not be probed */
    const char *overflow; /* the table that is full, if any */
};

struct plan *plan_create(struct plan_settings settings, struct plan_tables tables);
void plan_destroy(struct plan *plan);

struct program *plan_add_program(struct plan *plan);
struct module *program_module(struct program *program, struct binary *binary);
/* Whether any of its files imports the function, or it is static. */
bool program_may_call(const struct program *program, const char *name);

struct function *plan_add_root(struct module *module, const struct match *match);
/* Call once for each module of a program that has a root. */
void plan_watch_runtime(struct module *module);
/* A site that only reports that the function was entered. */
void plan_add_hook(struct module *module, u64 function, enum hook hook);
/* A site that belongs to no module. */
u32 plan_add_bare_site(struct plan *plan, u16 flags);

/* Where an indirect call or jump went. Returns the value for BPF's table of targets. */
u32 plan_target(struct plan *plan, u32 point, struct location target, const char *name);
/* `waiting_point` is the call that waits for the function's exit; 0 if a root does. */
void plan_provide(struct plan *plan, u32 function, u8 needs, u32 waiting_point);
/* A root that does not announce its own exits is about to return to `destination`. */
void plan_root_return(struct plan *plan, u32 root, struct location destination);
/* Returns its function. */
u32 plan_add_handler(struct plan *plan, struct location handler);
/* Stops relying on a recipe for the point. */
void plan_probe_point(struct plan *plan, u32 point);
/* Replaces or drops sites that trap in vain, given what a hit costs. Returns whether it did. */
bool plan_tune(struct plan *plan, u32 cheap_ns, u32 stepped_ns);

/* From now on every call gets a site of its own, and the mutex functions get entry sites. */
void plan_for_sampling(struct plan *plan);
/* ROLE_ROOT, ROLE_LOCK and ROLE_ENTRY, as they apply. */
u8 plan_site_roles(const struct plan *plan, u32 site);
struct unwind_step plan_unwind_step(struct location code);

bool plan_place(struct plan *plan, struct error *error);
bool plan_publish(struct plan *plan, struct error *error);
