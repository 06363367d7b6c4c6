/* Says why a function that the user named was not found, or not in every place. */
#pragma once

#include "user/trace/session.h"

/*
 * Fails the session if a pattern has matched nothing, unless more code may still be loaded and the
 * pattern does not look mistyped.
 */
void check_roots_were_found(struct session *session, bool more_may_load);
void note_inlined_roots(struct session *session);
