/* The user who called sudo. What fnbpf runs and writes on their behalf is theirs, not root's. */
#pragma once

/* For good. Does nothing without sudo. */
bool become_invoker();
/* Between these two, this thread has that user's rights to files. The second keeps errno. */
bool borrow_invoker_rights();
void return_invoker_rights();
/* Like open(), with that user's rights. */
int open_as_invoker(const char *path, int flags, int mode);
