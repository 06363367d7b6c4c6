#include "user/trace/links.h"

#include "user/base/containers.h"
#include "user/base/memory.h"

#include <linux/bpf.h>
#include <sys/syscall.h>

#define MAX_CLOSING_THREADS 256

/* The link_create part of union bpf_attr. */
struct uprobe_multi_attributes {
    u32 program, unused_target, attach_type, link_flags;
    const char *path;
    const u64 *offsets, *reference_counters, *cookies;
    u32 count, flags, pid, padding;
};

int link_create(const struct link_request *request)
{
    AUTO_FREE char *path = xasprintf("/proc/self/fd/%d", request->file);
    struct uprobe_multi_attributes attributes = {
        .program = request->program,
        .attach_type = ATTACH_UPROBE_MULTI,
        .path = path,
        .offsets = request->offsets,
        .cookies = request->cookies,
        .count = arrlen(request->offsets),
        .flags = request->on_return,
        .pid = request->pid ?: -1, /* 0 would patch every process on the machine */
    };

    return (int)syscall(SYS_bpf, BPF_LINK_CREATE, &attributes, sizeof attributes);
}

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
    return NULL;
}

void link_close_later(struct link_closer *closer, int link)
{
    pthread_t thread;

    pthread_mutex_lock(&closer->mutex);
    arrput(closer->waiting, link);
    if (closer->workers < MAX_CLOSING_THREADS &&
        !pthread_create(&thread, NULL, close_links, closer)) {
        pthread_detach(thread);
        closer->workers++;
    }
    pthread_mutex_unlock(&closer->mutex);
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
