/* Finds the functions that the user named, in whatever the target loads. */
#pragma once

#include "user/trace/session.h"

/* Looks at the libraries that are new in the process, and plans what is found there. */
void search_new_modules(struct session *session, struct process *process);
