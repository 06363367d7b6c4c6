#pragma once

#include "user/report/json_output.h"

/* The members `slowest`, `slower`, `callers` and `threads`, each with a comma before it. */
void write_root_calls(struct json *json);
/* As an array. */
void write_frames(struct json *json, const struct named_frame *frames);
