/* Uprobe multi links, and the classic uprobes of kernels that have none. */
#pragma once

#include "bpf/shared/types.h"

#include <sys/types.h>

#define ATTACH_UPROBE_MULTI 48 /* newer than Debian 12's headers */

/* Probes of one file in one process. */
struct link_request {
    int program, file;
    pid_t pid;
    const u64 *offsets, *cookies; /* vectors */
    bool on_return;
};

/* Both return an fd, or less than 0 with errno set. The classic kind takes one offset. */
int link_create(const struct link_request *request);
int classic_link_create(const struct link_request *request);
bool multi_links_work();
/* One that does nothing, for multi links. */
int load_empty_program();
