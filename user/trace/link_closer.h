#pragma once

#include <pthread.h>

/* Closing a link waits for the kernel's grace periods. Threads let those waits overlap. */
struct link_closer {
    pthread_mutex_t mutex;
    pthread_cond_t idle;
    int *waiting;
    int *held_back; /* only the main thread touches these */
    int workers;
};

#define LINK_CLOSER_INITIALIZER                                                                    \
    {PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER, nullptr, nullptr, 0}

void link_close_later(struct link_closer *closer, int link);

/*
 * No classic uprobe can be made while one is being closed, which takes a tenth of a second. These
 * are closed one for each call of `feed`, or all at once by `hurry`.
 */
void link_close_at_leisure(struct link_closer *closer, int link);
void link_closer_feed(struct link_closer *closer);
void link_closer_hurry(struct link_closer *closer);

void link_closer_wait(struct link_closer *closer);
