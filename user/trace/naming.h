/* Names for what BPF knows by number or address. The strings are the profile's. */
#pragma once

#include "user/trace/session.h"

/* Of a root's context; 0 unless the tree is split by thread. */
static inline u32 context_thread(const struct context *context)
{
    return context->key.parent ? 0
                               : (context->key.callee & CALLEE_THREAD_MASK) >> CALLEE_THREAD_SHIFT;
}

/* Valid until the next call. */
struct context_details *context_details(struct session *session, u32 context);
/* Fills in the names, once. `callee` is nullptr for a signal. */
void describe_call(struct session *session, u32 point, const struct function *callee, bool is_root,
                   struct context_details *details);
/* Apart from the rest, because it may have to load debug information. */
const char *call_site(struct session *session, const struct context_details *details);
/* Empty for point 0. */
const char *name_call_site(struct session *session, u32 point);
bool has_useful_lines(const struct session *session, const struct binary *binary);
/* file:line, or failing that function+0xOFFSET. */
const char *name_code_position(struct session *session, struct binary *binary, u64 address);
const char *name_function_at(struct session *session, struct binary *binary, u64 address);
/* The inlined calls that a call site is in, outermost first and each with its line; or nullptr. */
const char *name_inlined_calls(struct session *session, const struct context_details *details);
/* Appends the functions that are inlined at `code`, innermost first, and then its own. */
void name_frame(struct session *session, struct location code, struct named_frame **frames);
/* symbol or symbol+0xOFFSET, or nullptr. */
const char *name_variable(struct session *session, const struct process *process, u64 address);
