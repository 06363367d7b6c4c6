/* An exact trace keeps to a budget by taking all of its sites out between bursts. */
#pragma once

#include "user/trace/session.h"

/* Once a turn. */
void pace_bursts(struct session *session);
void note_bursts(struct session *session);
