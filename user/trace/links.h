/* Uprobe multi links, and the classic uprobes of kernels that have none. */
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

/* Both return an fd, or less than 0 with errno set. The classic kind takes one offset. */
int link_create(const struct link_request *request);
int classic_link_create(const struct link_request *request);
bool multi_links_work(void);
/* One that does nothing, for multi links. */
int load_empty_program(void);

/* Closing a link waits for the kernel's grace periods. Threads let those waits overlap. */
struct link_closer {
    pthread_mutex_t mutex;
    pthread_cond_t idle;
    int *waiting;
    int *held_back; /* only the main thread touches these */
    int workers;
};

#define LINK_CLOSER_INITIALIZER                                                                    \
    {                                                                                              \
        PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER, NULL, NULL, 0                         \
    }

void link_close_later(struct link_closer *closer, int link);

/*
 * No classic uprobe can be made while one is being closed, which takes a tenth of a second. These
 * are closed one for each call of `feed`, or all at once by `hurry`.
 */
void link_close_at_leisure(struct link_closer *closer, int link);
void link_closer_feed(struct link_closer *closer);
void link_closer_hurry(struct link_closer *closer);

void link_closer_wait(struct link_closer *closer);
