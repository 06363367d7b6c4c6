/* Uprobe multi links. */
#pragma once

#include "bpf/shared/types.h"

#include <pthread.h>
#include <sys/types.h>

#define ATTACH_UPROBE_MULTI 48 /* newer than Debian 12's headers */

/* Probes of one file in one process. */
struct link_request {
    int program, file;
    pid_t pid;
    const u64 *offsets, *cookies; /* vectors */
    bool on_return;
};

/* Returns an fd, or -1. */
int link_create(const struct link_request *request);

/* Closing a link waits for the kernel's grace periods. Threads let those waits overlap. */
struct link_closer {
    pthread_mutex_t mutex;
    pthread_cond_t idle;
    int *waiting;
    int workers;
};

#define LINK_CLOSER_INITIALIZER                                                                    \
    {                                                                                              \
        PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER, NULL, 0                               \
    }

void link_close_later(struct link_closer *closer, int link);
void link_closer_wait(struct link_closer *closer);
