/* Finds the place of a stack in the sampled tree. */
#pragma once

#include "user/trace/sampled_tree.h"
#include "user/trace/unwinder.h"

/* A walk down the tree. */
struct descent {
    struct session *session;
    struct sampled_tree *tree;
    u32 node;
    u32 edge;                  /* the node that counts the last call; differs in a recursive one */
    struct function *function; /* the one that `node` stands for */
    bool has_stopped;          /* at a leaf, or at the depth limit */
};

u32 child_of(struct sampled_tree *tree, u32 parent, u32 point, struct function *function);
struct function *function_running_at(struct sampled_tree *tree, struct location code);
void note_callee(struct sampled_tree *tree, u32 point, struct function *callee);
void arrive_at(struct descent *descent, u32 id);
/* Returns the node that counts the call; 0 if it is not shown. */
u32 descend(struct descent *descent, u32 point, struct function *callee);
/* Goes from the current function, through its call `point` if that is not 0, to `running`. */
void descend_to(struct descent *descent, u32 point, struct function *running);
/* Goes down to the innermost frame. False if the stack is not in the extent. */
bool follow_stack(struct descent *descent, const struct sample_event *sample,
                  const struct stack_frame *frames);
/* Frees what the walks have learnt. */
void forget_descents(struct sampled_tree *tree);
