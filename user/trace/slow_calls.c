#include "user/trace/slow_calls.h"

#include "user/base/clock.h"
#include "user/base/containers.h"
#include "user/base/memory.h"
#include "user/trace/arguments.h"
#include "user/trace/callers.h"
#include "user/trace/long_runs.h"

#include <math.h>
#include <string.h>

#define KEPT_BY_DEFAULT 5
#define MAX_SIGHTINGS (1 << 16) /* of one call; minutes of samples */
#define UNMERGED_SHARES (1 << 14)
#define THREADS_BEFORE_A_SWEEP 1024
#define SILENCE_OF_A_GONE_THREAD_NS (10 * SECOND)

void slow_calls_start(struct session *session)
{
    const struct trace_options *options = session->options;
    volatile struct slow_calls *settings = session->kernel.slow_calls;

    session->slow_calls = NEW(struct slow_call_list);
    settings->threshold_ns = options->slower_ns;
    settings->limit = options->audits_locks || session->observer->events.write ? 0
                      : options->slower_ns                                     ? MAX_SLOW_CALLS
                                                                               : KEPT_BY_DEFAULT;
    settings->reads_values = options->wants_arguments;
    /* Footprints are kept for each thread of one tree, so that they can also be joined. */
    settings->splits_threads = options->by_thread && !options->footprint;
}

static void forget_call(struct calling_thread *thread)
{
    arrfree(thread->shares);
    arrfree(thread->sightings);
    free(TAKE(thread->values));
    thread->run = (struct long_run){};
}

static void free_kept_call(struct kept_call *kept)
{
    arrfree(kept->shares);
    arrfree(kept->waits);
    values_destroy(kept->call.arguments);
}

static void forget_kept_calls(struct slow_call_list *list)
{
    each (kept, list->kept)
        free_kept_call(kept);
    arrfree(list->kept);
}

void slow_calls_reset(struct session *session)
{
    volatile struct slow_calls *ranking = session->kernel.slow_calls;

    forget_kept_calls(session->slow_calls);
    for (int i = 0; i < MAX_SLOW_CALLS; i++)
        ranking->longest[i] = 0;
    ranking->floor_ns = ranking->over_threshold = 0;
    session->slow_calls->estimated_over_threshold = 0;
    callers_reset(session);
}

void slow_calls_destroy(struct session *session)
{
    struct slow_call_list *list = session->slow_calls;

    callers_destroy(session);
    arguments_destroy(session);
    if (!list)
        return;
    forget_kept_calls(list);
    for (ptrdiff_t i = 0; i < hmlen(list->threads); i++)
        forget_call(&list->threads[i]);
    hmfree(list->threads);
    hmfree(list->sleeping_places);
    hmfree(list->entry_witnesses);
    free(list);
}

static void sweep_threads(struct session *session)
{
    struct slow_call_list *list = session->slow_calls;
    u64 now = now_ns();

    for (ptrdiff_t i = hmlen(list->threads) - 1; i >= 0; i--) {
        u32 tid = list->threads[i].key;

        if (now - list->threads[i].heard_at < SILENCE_OF_A_GONE_THREAD_NS)
            continue;
        long_runs_close(session, &list->threads[i]);
        forget_call(&list->threads[i]);
        (void)hmdel(list->threads, tid);
    }
    list->threads_after_sweep = hmlen(list->threads);
}

struct calling_thread *calling_thread(struct session *session, u32 process, u32 tid)
{
    struct slow_call_list *list = session->slow_calls;
    struct calling_thread *thread = hmgetp_null(list->threads, tid);

    if (!thread) {
        if (hmlen(list->threads) > 2 * list->threads_after_sweep + THREADS_BEFORE_A_SWEEP)
            sweep_threads(session);
        hmputs(list->threads, (struct calling_thread){.key = tid});
        thread = hmgetp(list->threads, tid);
    }
    thread->process = process;
    thread->heard_at = now_ns();
    return thread;
}

static struct calling_thread *thread_in_call(struct session *session, u32 process, u32 tid,
                                             u32 call)
{
    struct calling_thread *thread = calling_thread(session, process, tid);

    if (thread->call != call || !call) {
        long_runs_close(session, thread);
        forget_call(thread);
    }
    thread->call = call;
    return thread;
}

void add_sighting(struct calling_thread *thread, struct sighting sighting)
{
    if (arrlen(thread->sightings) < MAX_SIGHTINGS)
        arrput(thread->sightings, sighting);
}

void slow_calls_take_sighting(struct session *session, const struct event *event,
                              struct sighting sighting)
{
    if (session->kernel.slow_calls->limit)
        add_sighting(thread_in_call(session, event->process, event->tid, event->call), sighting);
}

static void keep_call(struct session *session, struct kept_call kept)
{
    struct slow_call_list *list = session->slow_calls;
    ptrdiff_t rank = arrlen(list->kept);

    while (rank && list->kept[rank - 1].call.duration_ns < kept.call.duration_ns)
        rank--;
    arrput(list->kept, kept);
    memmove(&list->kept[rank + 1], &list->kept[rank],
            (arrlen(list->kept) - rank - 1) * sizeof kept);
    list->kept[rank] = kept;
    if (arrlenu(list->kept) > session->kernel.slow_calls->limit) {
        kept = arrpop(list->kept);
        free_kept_call(&kept);
    }
}

static int compare_shares(const void *left, const void *right)
{
    return COMPARE(((const struct share *)left)->context, ((const struct share *)right)->context);
}

static void merge_shares(struct share **shares)
{
    size_t count = 0;

    arrsort(*shares, compare_shares);
    each (share, *shares) {
        struct share *last = count ? &(*shares)[count - 1] : nullptr;

        if (last && last->context == share->context) {
            last->calls += share->calls;
            last->self_ns += share->self_ns;
        } else {
            (*shares)[count++] = *share;
        }
    }
    if (count)
        arrsetlen(*shares, count);
}

static void add_shares(struct calling_thread *thread, const struct share *shares, u32 count)
{
    /* Only when the vector would have to grow, and with room to spare after it. */
    if (arrlenu(thread->shares) + count > MAX(arrcap(thread->shares), UNMERGED_SHARES)) {
        merge_shares(&thread->shares);
        arrsetcap(thread->shares, 2 * arrlenu(thread->shares) + count);
    }
    if (count)
        memcpy(arraddnptr(thread->shares, count), shares, count * sizeof *shares);
}

void keep_sampled_call(struct session *session, struct kept_call kept,
                       const struct sighting *sightings, ptrdiff_t count)
{
    struct slow_call *call = &kept.call;
    double blocked_ns = (double)MIN(call->blocked_ns, call->duration_ns), seen_blocked_ns = 0;

    for (const struct sighting *seen = sightings; seen < sightings + count; seen++) {
        call->samples += seen->kind == SEEN_RUNNING;
        seen_blocked_ns += seen->kind == SEEN_BLOCKED ? (double)seen->ns : 0;
    }
    for (const struct sighting *seen = sightings; seen < sightings + count; seen++) {
        double ns = seen->kind == SEEN_RUNNING
                        ? ((double)call->duration_ns - blocked_ns) / (double)call->samples
                    : seen->kind == SEEN_BLOCKED && seen->ns
                        ? blocked_ns * (double)seen->ns / seen_blocked_ns
                        : 0;

        if (ns > 0)
            arrput(kept.shares, ((struct share){seen->node, 0, (s64)ns}));
    }
    merge_shares(&kept.shares);
    kept.has_sampled_shares = call->tree_is_sampled = true;
    keep_call(session, kept);
}

static bool shares_add_up(const struct share *shares, s64 duration_ns)
{
    each (share, shares)
        duration_ns -= share->self_ns;
    return !duration_ns;
}

static void take_end(struct session *session, struct calling_thread *thread,
                     const struct end_part *end)
{
    const struct call_summary *summary = &end->summary;
    struct kept_call kept = {
        .call = {.pid = end->head.pid,
                 .tid = end->head.tid,
                 .duration_ns = end->duration_ns,
                 .estimated = end->is_disturbed},
        .process = end->head.process,
        .root_context = end->context,
    };

    /* It began in the warm-up. */
    if (kernel_context(&session->kernel, end->context)->key.point < session->epoch)
        return;
    if (end->head.call) {
        kept.call.start_ns = summary->began_at;
        kept.call.blocked_ns = MIN(summary->blocked_ns, kept.call.duration_ns);
        kept.call.preempted_ns =
            MIN(summary->preempted_ns, kept.call.duration_ns - kept.call.blocked_ns);
        for (u32 i = 0; i < summary->wait_count; i++)
            arrput(kept.waits, summary->waits[i]);
        add_shares(thread, summary->shares, summary->share_count);
    }
    if (thread->values)
        kept.call.arguments = arguments_describe(session, thread->values, ALL_VALUES);
    if (shares_add_up(thread->shares, end->duration_ns)) {
        merge_shares(&thread->shares);
        kept.shares = TAKE(thread->shares);
        kept.call.tree_is_sampled = summary->disputed_ns > kept.call.duration_ns / 10;
        keep_call(session, kept);
    } else {
        keep_sampled_call(session, kept, thread->sightings, arrlen(thread->sightings));
    }
    forget_call(thread);
}

void slow_calls_take_part(struct session *session, const struct call_part *part, size_t size)
{
    struct calling_thread *thread;

    if (part->part == PART_PAUSE) {
        long_runs_take_pause(session, (const struct pause_part *)part);
        return;
    }
    thread = thread_in_call(session, part->process, part->tid, part->call);
    if (part->part == PART_SHARES) {
        add_shares(thread, ((const struct shares_part *)part)->shares, part->count);
    } else if (part->part == PART_VALUES) {
        free(thread->values);
        thread->values = xmemdup(part, size, sizeof *thread->values);
    } else {
        take_end(session, thread, (const struct end_part *)part);
    }
}

struct named_value *slow_calls_event_values(struct session *session, const struct event *event)
{
    const struct calling_thread *thread;

    if (!session->options->wants_arguments || event->depth || event->kind > EVENT_RETURN)
        return nullptr;
    thread = thread_in_call(session, event->process, event->tid, event->call);
    return thread->values
               ? arguments_describe(session, thread->values,
                                    event->kind == EVENT_CALL ? VALUES_AT_ENTRY : VALUES_AT_RETURN)
               : nullptr;
}
