/* The profile of a trace that is still running. */
#pragma once

#include "user/trace/session.h"

/* Gives the observer a snapshot if it is time for one. Not to be called while a window is open. */
void snapshot_if_due(struct session *session);
