#pragma once

#include "user/trace/session.h"

/* At the end of an exact trace: turns the passes through runs into counts of basic blocks. */
void count_blocks(struct session *session);
