/* The call tree of a sampled trace. It is built here, from stacks, and not in BPF. */
#pragma once

#include "user/trace/session.h"

struct sampled_node {
    u32 parent, folds_to, depth;
    u32 point;
    struct function *function; /* nullptr for a signal */
    struct context_details details;

    u32 site; /* the one that counts it, once that has reported */
    double steady_calls, window_calls;
    double calls_in_this_window;
    u32 entry_site; /* that of a rival, which counts it too */
    u64 entries;
    bool has_rivals;
    bool is_guess; /* shown by a stack, under a call whose targets were not known yet */
    u64 samples, blocked_ns;
    u64 samples_within, repeated_samples; /* with its callees; those that followed another */
    u32 moved_to;                         /* if it was a wrong guess */
    u32 tid;                              /* of a root, if the tree is split by thread */
};

struct sampled_tree {
    struct sampled_node *nodes; /* 0 is none */
    u32 *in_this_window;
    u64 unplaced; /* stacks that were lost, or cut off before a root */
    struct node_by_key *by_key;
    struct thread_stack *stacks;
    struct known_function *functions;
    struct known_function *root_returns;
    struct seen_callees *callees;
};

void sampled_take_piece(struct session *session, const struct stack_piece *piece);
void sampled_take_stack(struct session *session, const struct sample_event *sample);
void sampled_take_wake(struct session *session, const struct event *event);
/* Plans the rivals of what the hot indirect calls have been seen to reach. */
void sampled_plan_rivals(struct session *session, u32 max_depth);
/* The node of a root's context. */
u32 sampled_root(struct session *session, const struct context *context);
/* Moves what was put under a guess to where later hits show that it belongs. */
void sampled_revise_guesses(struct session *session);
/* Forgets the counts, but not what has been learnt about the code. */
void sampled_reset(struct sampled_tree *tree);
void sampled_destroy(struct sampled_tree *tree);
