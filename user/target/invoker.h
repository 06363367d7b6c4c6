/* The user who called sudo. What fnbpf runs and writes on their behalf is theirs, not root's. */
#pragma once

#include <stdbool.h>

/* For good. Does nothing without sudo. */
bool become_invoker(void);
/* Between these two, this thread has that user's rights to files. The second keeps errno. */
bool borrow_invoker_rights(void);
void return_invoker_rights(void);
/* Like open(), with that user's rights. */
int open_as_invoker(const char *path, int flags, int mode);
