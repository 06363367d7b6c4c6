#pragma once

#include "user/base/cursor.h"

struct read_operand {
    u32 size; /* of one element if it is repeated or a gather; the most, if it is masked */
    bool is_thread_local;
};

/* What the instruction under the cursor reads from memory. False if it reads nothing. */
bool x86_read_operand(struct cursor code, struct read_operand *read);
