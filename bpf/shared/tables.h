/*
 * The plan as BPF sees it. The planner fills these tables and BPF only reads them.
 *
 * A *point* is an instruction that matters: a call, a tail call, a return. A *site* is a probed
 * instruction. A *stretch* is the straight run from a site, a function's entry or a return address
 * to the next point, with the recipes that predict it. Addresses are those in the ELF file, and
 * index 0 of each table means "none".
 */
#pragma once

#include "locks.h"
#include "types.h"

#define MAX_SITES (1 << 17)
#define MAX_POINTS (1 << 17)
#define MAX_FUNCTIONS (1 << 16)
#define MAX_MODULES (1 << 16)
#define MAX_RECIPE_OPS (1 << 17)
#define MAX_CASES (1 << 12)
#define MAX_RECIPE_LENGTH 255

/* One word, so that it can be replaced while the target runs. */
typedef u64 stretch_t;

/*
 * A stretch has two recipes, stored one after the other. The brief one gives the stack pointer and
 * the target. The full one gives every register, for when the prediction goes on past the point.
 */
SHARED_INLINE stretch_t stretch_make(u32 point, u32 span, u32 first_op, u32 brief_length,
                                     u32 full_length)
{
    return point | (u64)span << 18 | (u64)first_op << 30 | (u64)brief_length << 48 |
           (u64)full_length << 56;
}

SHARED_INLINE u32 stretch_point(stretch_t stretch)
{
    return stretch & 0x3ffff;
}

/* Bytes from its start to its point. */
SHARED_INLINE u32 stretch_span(stretch_t stretch)
{
    return stretch >> 18 & 0xfff;
}

SHARED_INLINE u32 stretch_first_op(stretch_t stretch)
{
    return stretch >> 30 & 0x3ffff;
}

SHARED_INLINE u32 stretch_brief_length(stretch_t stretch)
{
    return stretch >> 48 & 0xff;
}

SHARED_INLINE u32 stretch_full_length(stretch_t stretch)
{
    return stretch >> 56;
}

enum site_flag {
    SITE_STEPPED = 1 << 0,     /* the kernel single-steps it */
    SITE_BRANCH = 1 << 1,      /* `condition` picks the stretch */
    SITE_SLOW_AFTER = 1 << 2,  /* a loop or a system call may come before the next site */
    SITE_IN_RUNTIME = 1 << 3,  /* in a function that may have no frame on the shadow stack */
    SITE_ROUGH_FRAME = 1 << 4, /* the return address's place is not known */
    SITE_32_BIT = 1 << 5,
    SITE_IN_ITS_STRETCH = 1 << 6,   /* rather than a jump to it */
    SITE_ESCAPES = 1 << 7,          /* one of its stretches ends in a POINT_ESCAPE */
    SITE_SWITCHES = 1 << 8,         /* likewise for POINT_SWITCH */
    SITE_AFTER_ROOT = 1 << 9,       /* in a root's caller, where only a return leads */
    SITE_CLOSES = 1 << 10,          /* parts the time of a call from that of its caller */
    SITE_STANDS_FOR_CALL = 1 << 11, /* alone announces every pass through a call or tail call */
    SITE_IS_HOOK = 1 << 12,         /* `hook` says what its function is about to do */
    SITE_CALIBRATION = 1 << 13,     /* in fnbpf itself */
    SITE_SPLITS = 1 << 14,          /* lies inside a run that was compiled before it was placed */
    SITE_IS_WATCHED = 1 << 15,      /* see watched.h */
};

enum hook {
    HOOK_LOADER, /* the dynamic loader's own hook for debuggers */
    HOOK_FORK,   /* or exec */
    HOOK_SIGACTION,
    HOOK_MPROTECT,
    HOOK_MREMAP,
};

/* What a site does once the trace is sampled. */
enum site_role {
    ROLE_ROOT = 1 << 0,   /* times the root */
    ROLE_LOCK = 1 << 1,   /* times a mutex operation */
    ROLE_STEADY = 1 << 2, /* reports every hit with its stack */
    ROLE_WINDOW = 1 << 3, /* counts the hits of the root calls that began in the window */
    ROLE_ENTRY = 1 << 4,  /* counts a rare target of a hot indirect call, at its entry */
};

struct site {
    u64 address;
    stretch_t stretch[2]; /* here and below, [1] is for a branch that is taken */
    u64 hits[2];
    union {
        s64 ns_after;    /* with SITE_CLOSES: the time from its hits to the next ones */
        u32 window_hits; /* once the trace is sampled */
    };
    u16 enters;       /* the function whose entry this site announces */
    u16 lost_hits;    /* 1 if a report of a ROLE_STEADY hit did not fit */
    s32 frame_offset; /* the return address is at frame_register + frame_offset */
    u16 module;       /* which file the site is in */
    u16 flags;
    u8 frame_register;
    u8 return_distance; /* with SITE_AFTER_ROOT: how far before it the return address is */
    u8 condition : 4, hook : 4;
    u8 role;
};

SHARED_INLINE u64 site_hits(const struct site *site)
{
    return site->hits[0] + site->hits[1];
}

enum point_kind : u8 {
    POINT_CALL,
    POINT_JUMP, /* a tail call, or an indirect jump that may be one */
    POINT_RETURN,
    POINT_ESCAPE, /* where longjmp or the unwinder sets the stack pointer */
    POINT_SWITCH, /* where any other code does, as a rule to run another coroutine */
    POINT_LOOP,   /* a jump to the function's own entry, which is no new call */
    POINT_TABLE,  /* a jump through a table, some of whose labels have a struct table_case */
};

enum point_flag {
    POINT_SLOW_AFTER = 1 << 0,
    POINT_IN_RUNTIME = 1 << 1,
    POINT_THEN_RETURNS = 1 << 2, /* the continuation ends in a return */
    POINT_THEN_POPS = 1 << 3,    /* an escape that takes its destination off the new stack */
    POINT_RUNS_ON = 1 << 4,      /* the continuation need not wait for the callee to return */
};

struct point {
    union {
        u64 return_address;
        struct {
            u32 passes, cases_taken; /* of a POINT_TABLE */
        };
    };
    stretch_t continuation; /* runs when the callee returns */
    u32 callee;             /* 0 if only the recipe can tell */
    u32 function;
    u16 popped_bytes; /* by a return, after its address */
    enum point_kind kind;
    u8 flags;
};

SHARED_INLINE bool point_needs_target(const struct point *point)
{
    return !point->callee && (point->kind <= POINT_JUMP || point->kind == POINT_TABLE);
}

/* The stretch from a label. Each has one possible place, and goes without if that is taken. */
struct table_case {
    u64 label;
    stretch_t stretch;
    u64 module;
};

SHARED_INLINE u32 case_place(u64 label)
{
    return (label * 0x9e3779b97f4a7c15 >> 32) % MAX_CASES;
}

/* What the sites of a function can be asked to show. */
enum need {
    NEED_CALLS = 1 << 0, /* its calls; for a runtime function, its callbacks */
    NEED_EXIT = 1 << 1,  /* every return, as it happens */
    NEED_ENTRY = 1 << 2, /* every entry, whoever calls */
    NEED_ESCAPES = 1 << 3,
    NEED_RESULT = 1 << 4,     /* the return value, with NEED_EXIT */
    NEED_STANDALONE = 1 << 5, /* its callers cannot run its entry stretch */
    NEED_OWN_EXIT = 1 << 6,   /* with NEED_EXIT: without help from its callees' sites */
};

enum function_flag {
    FUNCTION_ROOT = 1 << 0,
    FUNCTION_LEAF = 1 << 1, /* nothing below it is shown */
    FUNCTION_RUNTIME = 1 << 2,
    FUNCTION_CALLS_BACK = 1 << 3,
    FUNCTION_SLOW_START = 1 << 4,
    FUNCTION_HANDLER = 1 << 5, /* of a signal */
};

struct function_entry {
    u64 address;
    stretch_t entry;
    u32 module;
    u8 provides; /* the needs that are met */
    u8 flags;
    u8 lock_operation;
};

/* Key of the targets of indirect calls (to a function) and of modules (to their bias). */
struct process_key {
    u64 subject;
    u64 process;
};

/* Set in the key of a target that is a signal handler. */
#define TARGET_AS_HANDLER (1UL << 63)
/* Likewise for one whose value is the run that starts there. */
#define TARGET_AS_RUN (1UL << 62)
#define TARGET_ADDRESS(key) ((key) & (TARGET_AS_RUN - 1))
/* Set in a target's value if the address is a label inside the function, not its entry. */
#define TARGET_IS_LABEL (1U << 31)

SHARED_INLINE u64 cookie_make(u32 site, u32 process, u32 generation)
{
    return site | (u64)process << 20 | (u64)generation << 40;
}

SHARED_INLINE u32 cookie_site(u64 cookie)
{
    return cookie & 0xfffff;
}

SHARED_INLINE u32 cookie_process(u64 cookie)
{
    return cookie >> 20 & 0xfffff;
}

SHARED_INLINE u32 cookie_generation(u64 cookie)
{
    return cookie >> 40;
}
