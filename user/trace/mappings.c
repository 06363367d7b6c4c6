/*
 * A perf event that counts nothing still reports each mmap, with its time. It takes one for each
 * thread and CPU, so a large process on a large machine is not watched: its list of mappings is
 * read now and then, and a file is named only if it was there both before and after the access.
 */
#include "user/trace/mappings.h"

#include "user/base/clock.h"
#include "user/base/containers.h"
#include "user/base/memory.h"
#include "user/base/text.h"

#include <errno.h>
#include <linux/perf_event.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#define MAX_EVENTS 512
#define PAGE 4096
#define RING_BYTES (32 * PAGE)
#define LONGEST_RECORD (PATH_MAX + 128)
#define MAX_VERSIONS (1 << 20)
#define VERSIONS_IN_A_SPACE 64
#define LISTING_PERIOD_NS SECOND
#define ANONYMOUS "[anonymous]"
#define FIRST_ANONYMOUS "[anonymous, older than the attach]"

struct ring {
    int fd;
    struct perf_event_mmap_page *header;
};

struct followed {
    u32 key; /* pid */
    u64 heap_start, listed_at;
    bool is_unwatched;
};

struct mappings {
    struct mapping_history history;
    struct ring *rings; /* by CPU */
    int *events;
    struct followed *followed;
    u64 known_until;
};

/* A loss, unless it has a pid. */
struct change {
    u64 time_ns;
    u32 pid, forked_from;
    struct mapped mapped;
};

/* Each is followed by its time. */
union record {
    struct perf_event_header header;
    struct {
        struct perf_event_header header;
        u32 pid, tid;
        u64 start, length, offset;
        char name[];
    } mmap;
    struct {
        struct perf_event_header header;
        u32 pid, parent;
    } fork;
    u64 words[LONGEST_RECORD / sizeof(u64)];
};

static struct followed *followed(struct mappings *mappings, u32 pid)
{
    if (hmgeti(mappings->followed, pid) < 0)
        hmputs(mappings->followed, (struct followed){.key = pid});
    return hmgetp(mappings->followed, pid);
}

static struct mapped describe(struct session *session, const struct mapping *mapping, u64 since)
{
    bool is_anonymous = !*mapping->name || !strcmp(mapping->name, "//anon");
    const char *name = !is_anonymous ? mapping->name : since ? ANONYMOUS : FIRST_ANONYMOUS;

    return (struct mapped){
        .start = mapping->start,
        .end = mapping->end,
        .since = since,
        .name = profile_string(session->profile, name),
        .base = *name == '[' ? 0 : mapping->start - mapping->offset,
    };
}

static void list_mappings(struct session *session, const struct process *process, u64 since)
{
    struct mapping *listed = process->is_live ? mappings_read(process->live_thread) : nullptr;

    each (mapping, listed)
        history_add(&session->mappings->history, process->pid, describe(session, mapping, since));
    mappings_free(listed);
    followed(session->mappings, process->pid)->listed_at = now_ns();
}

static bool watch_thread(struct mappings *mappings, pid_t tid, int cpu)
{
    struct perf_event_attr attributes = {
        .size = sizeof attributes,
        .type = PERF_TYPE_SOFTWARE,
        .config = PERF_COUNT_SW_DUMMY,
        .sample_type = PERF_SAMPLE_TIME,
        .inherit = true,
        .exclude_kernel = true,
        .exclude_hv = true,
        .mmap = true,
        .mmap_data = true,
        .task = true,
        .sample_id_all = true,
        .use_clockid = true,
        .clockid = CLOCK_MONOTONIC,
    };
    int fd = (int)syscall(SYS_perf_event_open, &attributes, tid, cpu, -1, PERF_FLAG_FD_CLOEXEC);
    struct ring *ring = &mappings->rings[cpu];
    void *memory;

    if (fd < 0)
        return errno == ESRCH || errno == ENODEV;
    arrput(mappings->events, fd);
    if (ring->header)
        return !ioctl(fd, PERF_EVENT_IOC_SET_OUTPUT, ring->fd);
    memory = mmap(nullptr, PAGE + RING_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (memory != MAP_FAILED)
        *ring = (struct ring){fd, memory};
    return ring->header;
}

void mappings_watch(struct session *session, const struct process *process)
{
    AUTO_ARRFREE pid_t *threads = nullptr;
    struct mappings *mappings;
    bool is_watched;

    if (!session->options->reads)
        return;
    mappings = session->mappings = session->mappings ?: NEW(struct mappings);
    for (long cpus = sysconf(_SC_NPROCESSORS_CONF); arrlen(mappings->rings) < cpus;)
        arrput(mappings->rings, (struct ring){});
    threads = process_threads(process->pid);
    is_watched = arrlen(mappings->events) + arrlen(threads) * arrlen(mappings->rings) <= MAX_EVENTS;
    each (tid, threads) {
        for (int cpu = 0; is_watched && cpu < arrlen(mappings->rings); cpu++)
            is_watched = watch_thread(mappings, *tid, cpu);
    }
    followed(mappings, process->pid)->is_unwatched = !is_watched;
    if (session->options->command)
        return;
    followed(mappings, process->pid)->heap_start = process_heap_start(process->live_thread);
    list_mappings(session, process, 0);
}

static void read_ring(struct session *session, struct ring *ring, struct change **changes)
{
    const u64 *words = (const u64 *)((const u8 *)ring->header + PAGE);
    u64 head = __atomic_load_n(&ring->header->data_head, __ATOMIC_ACQUIRE);
    u64 first = ring->header->data_tail;
    struct change change = {};
    union record record;

    for (u64 at = first; at < head; at += record.header.size) {
        size_t count = 0;

        do
            record.words[count] = words[(at % RING_BYTES / 8 + count) % (RING_BYTES / 8)];
        while (++count * 8 < MIN(record.header.size, sizeof record));
        change = (struct change){.time_ns = record.words[count - 1], .pid = record.mmap.pid};
        if (record.header.type == PERF_RECORD_MMAP) {
            struct mapping mapping = {record.mmap.start, record.mmap.start + record.mmap.length,
                                      record.mmap.offset, .name = record.mmap.name};

            drop_deleted_mark(mapping.name);
            change.mapped = describe(session, &mapping, change.time_ns);
        } else if (record.header.type == PERF_RECORD_FORK && record.fork.parent != change.pid) {
            change.forked_from = record.fork.parent;
        } else {
            continue;
        }
        arrput(*changes, change);
    }
    /* The kernel tells of a loss only with the next record that fits, which may be never. */
    if (ring->header->data_head - first > RING_BYTES - LONGEST_RECORD)
        arrput(*changes, (struct change){.time_ns = change.time_ns + 1});
    __atomic_store_n(&ring->header->data_tail, head, __ATOMIC_RELEASE);
}

static void apply(struct session *session, struct change *change)
{
    struct mappings *mappings = session->mappings;
    struct followed *process;

    if (change->forked_from) {
        struct followed child = *followed(mappings, change->forked_from);

        child.key = change->pid;
        hmputs(mappings->followed, child);
        history_fork(&mappings->history, change->forked_from, change->pid);
        return;
    }
    /* The kernel calls the first piece of the heap anonymous. A new stack shows an exec. */
    process = followed(mappings, change->pid);
    if (!strcmp(change->mapped.name, "[stack]"))
        process->heap_start = process_heap_start((pid_t)change->pid) ?: process->heap_start;
    if (change->mapped.start == process->heap_start && !strcmp(change->mapped.name, ANONYMOUS))
        change->mapped.name = profile_string(session->profile, "[heap]");
    history_add(&mappings->history, change->pid, change->mapped);
}

void mappings_catch_up(struct session *session)
{
    struct mappings *mappings = session->mappings;
    AUTO_ARRFREE struct change *changes = nullptr;

    if (!mappings)
        return;
    mappings->known_until = now_ns();
    each (ring, mappings->rings) {
        if (ring->header)
            read_ring(session, ring, &changes);
    }
    arrsort(changes, compare_keys);
    each (change, changes) {
        if (change->pid) {
            apply(session, change);
            continue;
        }
        for (ptrdiff_t i = 0; i < hmlen(mappings->followed); i++)
            history_add(&mappings->history, mappings->followed[i].key,
                        (struct mapped){.end = FOREVER, .since = change->time_ns});
        break;
    }
    if (history_size(&mappings->history) + hmlen(mappings->followed) * VERSIONS_IN_A_SPACE >
        MAX_VERSIONS) {
        history_destroy(&mappings->history);
        for (ptrdiff_t i = hmlen(mappings->followed) - 1; i >= 0; i--) {
            if (!mappings->followed[i].is_unwatched)
                (void)hmdel(mappings->followed, mappings->followed[i].key);
        }
    }
}

static bool is_still_mapped(struct session *session, const struct process *process,
                            const struct mapped *mapped)
{
    AUTO_FREE char *link = xasprintf("/proc/%d/map_files/%lx-%lx", process->live_thread,
                                     mapped->area_start, mapped->area_end);
    char path[PATH_MAX] = "";

    if (!process->is_live || readlink(link, path, sizeof path - 1) <= 0)
        return false;
    drop_deleted_mark(path);
    return profile_string(session->profile, path) == mapped->name;
}

struct mapped mappings_find(struct session *session, const struct process *process, u64 address,
                            u64 time_ns)
{
    struct mappings *mappings = session->mappings;
    struct followed *known;
    struct mapped mapped;
    bool is_unwatched;

    if (time_ns >= mappings->known_until)
        mappings_catch_up(session);
    mapped = history_find(&mappings->history, process->pid, address, time_ns);
    mapped.until = MIN(mapped.until, mappings->known_until);
    known = hmgetp_null(mappings->followed, process->pid);
    is_unwatched = !known || known->is_unwatched;
    if (is_unwatched && mapped.name && *mapped.name != '[' &&
        !is_still_mapped(session, process, &mapped))
        mapped.name = nullptr;
    /* Too late for this access, but not for the next. */
    if ((!mapped.name || is_unwatched) &&
        mappings->known_until > (known ? known->listed_at : 0) + LISTING_PERIOD_NS) {
        followed(mappings, process->pid)->is_unwatched = is_unwatched;
        list_mappings(session, process, now_ns());
    }
    return mapped;
}

void mappings_destroy(struct session *session)
{
    struct mappings *mappings = TAKE(session->mappings);

    if (!mappings)
        return;
    each (ring, mappings->rings) {
        if (ring->header)
            munmap(ring->header, PAGE + RING_BYTES);
    }
    each (event, mappings->events)
        close(*event);
    arrfree(mappings->rings);
    arrfree(mappings->events);
    hmfree(mappings->followed);
    history_destroy(&mappings->history);
    free(mappings);
}
