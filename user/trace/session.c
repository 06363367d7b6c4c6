#include "user/trace/session.h"

#include "user/base/clock.h"
#include "user/base/containers.h"
#include "user/base/memory.h"
#include "user/trace/accesses.h"
#include "user/trace/allocations.h"
#include "user/trace/audit.h"
#include "user/trace/block_counts.h"
#include "user/trace/bursts.h"
#include "user/trace/collect.h"
#include "user/trace/events.h"
#include "user/trace/governing.h"
#include "user/trace/locks.h"
#include "user/trace/mappings.h"
#include "user/trace/members.h"
#include "user/trace/meter.h"
#include "user/trace/missing_roots.h"
#include "user/trace/priority.h"
#include "user/trace/processes.h"
#include "user/trace/sampled_tree.h"
#include "user/trace/sampler.h"
#include "user/trace/slow_calls.h"
#include "user/trace/snapshot.h"
#include "user/trace/starting.h"
#include "user/trace/turns.h"
#include "user/trace/unwinder.h"

#include <bpf/libbpf.h>
#include <poll.h>

#define PROGRESS_INTERVAL_NS (200 * MILLISECOND)

struct session *session_create(const struct trace_options *options,
                               const struct trace_observer *observer)
{
    struct session *session = NEW(struct session);

    *session = (struct session){
        .options = options,
        .observer = observer,
        .closer = LINK_CLOSER_INITIALIZER,
        .signals = -1,
        .poller = -1,
        .root_was_found = NEW_ARRAY(bool, arrlen(options->roots)),
        .created_at = now_ns(),
        .created_at_cycle = __builtin_ia32_rdtsc(),
    };
    arrput(session->processes, nullptr);
    session->sampled = NEW(struct sampled_tree);
    governor_init(&session->governing.governor, options->budget);
    for (u32 i = 0; i < FIRST_SITE_GAUGE; i++)
        governor_gauge(&session->governing.governor, i)->state = GAUGE_STEADY;
    session->governing.governor.gauges[ROOT_GAUGE].has_own_allowance = true;
    return session;
}

bool session_fail(struct session *session, const struct error *error)
{
    if (!session->failed)
        *session->error = *error;
    session->failed = true;
    return false;
}

static void detach_everything(struct session *session)
{
    if (session->kernel.settings) {
        session->kernel.settings->hold = false;
        session->kernel.settings->epoch = 0;
    }
    while (arrlen(session->live))
        process_retire(session, session->live[0]);
    link_closer_hurry(&session->closer);
    stop_sampling(session);
    each (link, session->calibration_links)
        link_close_later(&session->closer, *link);
    arrfree(session->calibration_links);
}

void session_destroy(struct session *session)
{
    if (!session)
        return;
    detach_everything(session);
    session->profile = nullptr;
    accesses_destroy(session);
    members_destroy(session);
    mappings_destroy(session);
    slow_calls_destroy(session);
    ring_buffer__free(session->request_ring);
    ring_buffer__free(session->event_ring);
    allocations_destroy(session);
    locks_reset(session);
    audit_destroy(session);
    each (process, session->processes)
        process_destroy(*process);
    each (known, session->programs)
        free(known->environment);
    sampled_destroy(session->sampled);
    free(session->sampled);
    unwinder_destroy(session);
    governing_destroy(&session->governing);
    meter_destroy(&session->meter);
    plan_destroy(session->plan);
    file_cache_destroy(&session->files);
    kernel_unload(&session->kernel);
    release_fd(&session->signals);
    release_fd(&session->poller);
    link_closer_wait(&session->closer);
    arrfree(session->processes);
    arrfree(session->live);
    arrfree(session->programs);
    arrfree(session->roots);
    arrfree(session->requests);
    arrfree(session->contexts);
    arrfree(session->is_plugged);
    arrfree(session->point_names);
    hmfree(session->inlined_names);
    free(session->root_was_found);
    free(session);
}

static u64 root_calls(const struct session *session)
{
    const struct governing *governing = &session->governing;

    if (governing->root_was_hot)
        return governing->roots_begun_before_sampling + (u64)governing->governor.roots;
    return session->kernel.counters->roots_ended + session->kernel.counters->abandoned_roots +
           session->bursts.cut_calls;
}

static void run_until_stopped(struct session *session)
{
    const struct trace_options *options = session->options;
    u64 next_progress = session->started_at + PROGRESS_INTERVAL_NS;

    while (!session->should_stop) {
        u64 now;

        take_full_turn(session);
        now = now_ns();
        session->should_stop |=
            (options->duration_ns && now - session->started_at >= options->duration_ns) ||
            (options->max_roots && root_calls(session) >= options->max_roots);
        snapshot_if_due(session);
        if (now < next_progress)
            continue;
        next_progress = now + PROGRESS_INTERVAL_NS;
        session->observer->progress(
            session->observer->context,
            &(struct trace_progress){
                now - session->started_at, root_calls(session), arrlenu(session->plan->sites),
                session->kernel.counters->lost_events, session->kernel.settings->sampled});
    }
}

bool session_run(struct session *session, struct profile *profile, struct error *error)
{
    session->profile = profile;
    session->error = error;
    if (!session_start(session)) {
        /* The command has run none of its own code yet. */
        if (session_command_runs(session))
            kill(session->launch.pid, SIGKILL);
        detach_everything(session);
        session_finish(session);
        return false;
    }
    run_until_stopped(session);
    governing_stop(session);
    if (session->audit)
        audit_stop(session);
    if ((session->options->command || session_is_exact(session)) && !session->kernel.settings->hold)
        profile_note(profile,
                     "the target waited 5 s for fnbpf and then stopped waiting, so the first "
                     "calls in code or processes that were new after that may be missing");
    session->kernel.settings->hold = false;
    session->kernel.settings->epoch = 0;
    profile->duration_ns = now_ns() - session->started_at;
    kernel_flush_threads(&session->kernel);
    detach_everything(session);
    while (consume_events(session))
        continue;
    set_urgency(!session->meter.crowded_cpus);
    announce_remaining_losses(session);
    check_roots_were_found(session, false);
    if (session->failed)
        return false;
    note_inlined_roots(session);
    count_blocks(session);
    note_bursts(session);
    collect_profile(session);
    return true;
}

void session_stop(struct session *session)
{
    session->should_stop = true;
}

bool session_command_runs(struct session *session)
{
    return session->launch.pid > 0 && !session->launch.has_exited;
}

void session_kill_command(struct session *session)
{
    AUTO_ARRFREE pid_t *descendants = process_descendants(session->launch.pid);

    kill(session->launch.pid, SIGKILL);
    each (descendant, descendants)
        kill(*descendant, SIGKILL);
}

int session_finish(struct session *session)
{
    while (session_command_runs(session)) {
        struct pollfd signals = {.fd = session->signals, .events = POLLIN};

        release_held_threads(session);
        if (session_command_runs(session))
            poll(&signals, 1, -1);
        read_signals(session);
    }
    return session->launch.exit_status;
}
