/* The one stream that every source of memory accesses feeds. */
#pragma once

#include "user/trace/session.h"

/* A thread at one moment. */
struct accessor {
    struct process *process;
    u32 tid;
    struct context_details *details; /* of the context that it runs in */
    u64 sp, root_slot, thread_pointer;
    u64 time_ns; /* decides between mappings that have had the same address */
};

struct access {
    u64 address;
    u64 repeats; /* of `size` bytes each, upwards from `address`; at least 1 */
    u32 size;
    u32 instruction; /* from accessing_instruction() */
    bool is_write;
    bool is_thread_local; /* addressed through the thread pointer */
    enum cache_level level;
    u32 latency; /* in cycles; 0 if not known */
};

/* Returns its index in the profile's instructions. `callee` names the code of a PLT stub. */
u32 accessing_instruction(struct session *session, struct binary *binary, u64 address,
                          const char *callee);
/* Returns the name of the object that it begins in, which may be nullptr unless events are wanted.
 */
const char *count_access(struct session *session, const struct accessor *accessor,
                         const struct access *access);
/* Accesses that could not be computed, or whose size is only an upper bound. */
void count_unknown_access(struct session *session, u32 instruction, const char *reason, u64 count);
/* Once for each basic block that ran. `last_address` is that of its last instruction. */
void count_block(struct session *session, struct binary *binary, u64 address, u64 last_address,
                 u32 instructions, u64 count);
/* The name to show for the function that an instruction is in. */
const char *accessing_function(const struct session *session, const struct accessor *accessor,
                               u32 instruction, const struct module *module);
/* For samples that were first put in the wrong context. */
void move_accesses(struct session *session, struct context_details *from,
                   struct context_details *to);
/* Adds a context's accesses to the node that it has become a part of. */
void give_accesses(struct session *session, const struct context_details *details,
                   struct call_node *node);
/* Fills in the rest of the profile, once the tree is whole. */
void collect_accesses(struct session *session);
/* Forgets the accesses so far. The instructions keep their indexes. */
void accesses_reset(struct session *session);
void accesses_destroy(struct session *session);
