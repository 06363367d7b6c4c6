#include "user/trace/link_closer.h"

#include "user/base/containers.h"

#include <unistd.h>

#define MAX_CLOSING_THREADS 128

static void *close_links(void *argument)
{
    struct link_closer *closer = argument;

    pthread_mutex_lock(&closer->mutex);
    while (arrlen(closer->waiting)) {
        int link = arrpop(closer->waiting);

        pthread_mutex_unlock(&closer->mutex);
        close(link);
        pthread_mutex_lock(&closer->mutex);
    }
    closer->workers--;
    pthread_cond_broadcast(&closer->idle);
    pthread_mutex_unlock(&closer->mutex);
    return nullptr;
}

void link_close_later(struct link_closer *closer, int link)
{
    pthread_t thread;

    pthread_mutex_lock(&closer->mutex);
    arrput(closer->waiting, link);
    if (closer->workers < MAX_CLOSING_THREADS &&
        !pthread_create(&thread, nullptr, close_links, closer)) {
        pthread_detach(thread);
        closer->workers++;
    }
    pthread_mutex_unlock(&closer->mutex);
}

void link_close_at_leisure(struct link_closer *closer, int link)
{
    arrput(closer->held_back, link);
}

void link_closer_feed(struct link_closer *closer)
{
    bool is_idle;

    pthread_mutex_lock(&closer->mutex);
    is_idle = !closer->workers;
    pthread_mutex_unlock(&closer->mutex);
    if (is_idle && arrlen(closer->held_back))
        link_close_later(closer, arrpop(closer->held_back));
}

void link_closer_hurry(struct link_closer *closer)
{
    each (link, closer->held_back)
        link_close_later(closer, *link);
    arrfree(closer->held_back);
}

void link_closer_wait(struct link_closer *closer)
{
    pthread_mutex_lock(&closer->mutex);
    while (closer->workers)
        pthread_cond_wait(&closer->idle, &closer->mutex);
    each (link, closer->waiting)
        close(*link);
    arrfree(closer->waiting);
    pthread_mutex_unlock(&closer->mutex);
}
