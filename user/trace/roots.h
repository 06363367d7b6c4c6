/* Finds the functions that the user named, in whatever the target loads. */
#pragma once

#include "user/trace/session.h"

/* Looks at the libraries that are new in the process, and plans what is found there. */
void search_new_modules(struct session *session, struct process *process);
/*
 * Fails the session if a pattern has matched nothing, unless more code may still be loaded and the
 * pattern does not look mistyped.
 */
void check_roots_were_found(struct session *session, bool more_may_load);
void note_inlined_roots(struct session *session);
