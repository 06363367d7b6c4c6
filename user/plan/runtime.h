/* What fnbpf knows about the C and C++ runtimes, all of it by name. */
#pragma once

#include "bpf/shared/allocators.h"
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
u8 runtime_lock_operation(const char *name);
bool runtime_is_musl(struct binary *binary);
/* Whether the program gives streams code of its own to run. */
bool runtime_streams_are_extended_by(struct binary *binary);
/* Whether the function may call code of the program. */
bool runtime_calls_back(const char *name, bool streams_are_extended);

/* Allocators, also those that take the place of the runtime's. */
enum allocator_operation runtime_allocator_operation(const char *name);
bool runtime_has_malloc(struct binary *binary);
bool runtime_has_glibc_malloc(struct binary *binary);
/* Whether a library is an allocator and nothing else. */
bool runtime_is_allocator_library(const struct binary *binary);
bool runtime_is_part_of_allocator(const char *name);
/* Whether a function of the program seems to allocate for its caller, as xmalloc does. */
bool runtime_sounds_like_allocator(const char *name);
/* Code of the standard library that is compiled into the program. */
bool runtime_is_standard_template(const char *name);
bool runtime_returns_first_argument(const char *name);
