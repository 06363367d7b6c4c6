/* Where the code in a process is no longer that of its file. */
#pragma once

#include "user/trace/session.h"

#define SITES_PER_LINK 256

void note_copied_code(struct session *session, const struct process *process,
                      const struct module *module);
/* A breakpoint that is copied out of its file is fatal. `distance` leads from the code to its copy.
 */
void clean_copied_code(struct session *session, struct process *process, u64 distance);
/* The kernel can accept a link and still patch nothing. */
void confirm_attached(struct session *session, const struct process *process,
                      const struct loaded_module *loaded, u32 site);
/*
 * The kernel takes a probed instruction from the file. Where the program has rewritten it, as
 * hooking libraries do, a probe would undo that or land in the middle of something else.
 */
void drop_rewritten_sites(struct session *session, const struct process *process,
                          const struct loaded_module *loaded, u32 *sites);
