/* Puts sites into the followed processes, and takes them out again. */
#pragma once

#include "user/trace/session.h"

bool site_is_plugged(const struct session *session, u32 site);
/* Both take a vector of site ids. */
bool plug_sites(struct session *session, const u32 *sites);
bool unplug_sites(struct session *session, const u32 *sites);
/* Gives a process the sites of the modules that are new in it. */
bool plug_new_modules(struct session *session, struct process *process);
void unplug_process(struct session *session, struct process *process);

/* Takes the plan's changes into every process. */
bool commit_plan(struct session *session);
