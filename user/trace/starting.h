/* From the options to a trace that is counting. */
#pragma once

#include "user/trace/session.h"

bool session_start(struct session *session);
/* Follows a running process and plans for it. */
bool session_attach_to(struct session *session, pid_t pid, struct error *error);
