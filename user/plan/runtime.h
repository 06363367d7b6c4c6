/* What fnbpf knows about the C and C++ runtimes, all of it by name. */
#pragma once

#include "bpf/shared/tables.h"
#include "user/binary/symbols.h"

/* Lists of names, separated by spaces. */
extern const char runtime_escapes[];  /* leave frames without returning from them */
extern const char runtime_switches[]; /* between coroutines */
extern const char runtime_loaders[];  /* bring in code that the process does not have yet */

bool runtime_is_library(const struct binary *binary);
/* Whether a function of that name, linked into a program, came from the runtime. */
bool runtime_owns_name(const char *name, bool static_program);
bool runtime_owns_source_file(const char *file);
bool runtime_never_returns(const char *name);
enum lock_operation runtime_lock_operation(const char *name);
/* Whether the program gives streams code of its own to run. */
bool runtime_streams_are_extended_by(struct binary *binary);
/* Whether the function may call code of the program. */
bool runtime_calls_back(const char *name, bool streams_are_extended);
