/* Turns what BPF has read for an argument into text. */
#pragma once

#include "bpf/shared/root_calls.h"
#include "user/binary/expressions.h"
#include "user/profile/root_calls.h"

/* The caller frees its text. */
struct named_value describe_value(const struct expression *expression, const struct raw_value *raw);
