#include "user/trace/turns.h"

#include "user/base/clock.h"
#include "user/base/containers.h"
#include "user/base/memory.h"
#include "user/trace/allocations.h"
#include "user/trace/audit.h"
#include "user/trace/bursts.h"
#include "user/trace/events.h"
#include "user/trace/governing.h"
#include "user/trace/long_runs.h"
#include "user/trace/mappings.h"
#include "user/trace/members.h"
#include "user/trace/plugging.h"
#include "user/trace/pmu.h"
#include "user/trace/processes.h"
#include "user/trace/requests.h"

#include <bpf/bpf.h>
#include <sys/epoll.h>
#include <sys/signalfd.h>

/* A stripped static program has no `fork` to probe, so only ptrace can hold its children. */
static bool hides_its_forks(const struct process *process)
{
    return process->program && !process->program->has_fork_hook &&
           process->program->modules[0]->binary->is_static;
}

void release_held_threads(struct session *session)
{
    struct held held;

    while (session->options->command && launch_next_held(&session->launch, false, &held)) {
        const struct process *process;

        /* BPF told of the fork or exec before the thread stopped. */
        if (arrlen(session->live))
            answer_requests(session);
        process = process_with_pid(session, held.tid);
        if (held.is_newborn && process && !process->borrows_memory && session->unheld_children)
            session->unheld_children--;
        if (session->failed && !session->started_at)
            kill(held.tid, SIGKILL);
        held_release(&held, process && ((held.is_newborn && process->borrows_memory) ||
                                        hides_its_forks(process)));
    }
}

void read_signals(struct session *session)
{
    struct signalfd_siginfo signal;

    while (read(session->signals, &signal, sizeof signal) == sizeof signal) {
        if (signal.ssi_signo == SIGCHLD || signal.ssi_signo == SIGPIPE)
            continue;
        session->should_stop = true;
        /* A terminal signals the command too. Anyone else meant it, but knew only our pid. */
        if (session_command_runs(session) && signal.ssi_code != SI_KERNEL)
            kill(session->launch.pid, (int)signal.ssi_signo);
    }
}

static void on_process_exit(struct session *session, struct process *process)
{
    /* It may have left a child just before it went. */
    answer_requests(session);
    if (!process->is_live)
        return;
    bpf_map_delete_elem(session->kernel.followed_pids, &process->pid);
    process_retire(session, process);
    if (session->members)
        return;
    /* A daemon's first process exits before any work is done; its children are the target then. */
    if (process->pid == (pid_t)session->profile->pid)
        session->should_stop |=
            session->kernel.counters->roots_begun || session->governing.root_was_hot;
    session->should_stop |= !arrlen(session->live);
}

void take_turn(struct session *session, u64 longest_wait_ns)
{
    const struct event_sink *sink = &session->observer->events;
    struct timespec timeout = {
        .tv_nsec = session->events_are_waiting ? 0 : MIN(longest_wait_ns, SECOND - 1)};
    struct epoll_event ready[64];
    int count = epoll_pwait2(session->poller, ready, COUNT_OF(ready), &timeout, nullptr);

    mappings_catch_up(session);
    answer_requests(session);
    kernel_grow_contexts(&session->kernel);
    if (count > 0) {
        read_signals(session);
        release_held_threads(session);
    }
    if (!sink->write || session->started_at) {
        session->events_are_waiting = consume_events(session);
        session->should_stop |= sink->write && !sink->flush(sink->context);
    }
    for (int i = 0; i < count; i++) {
        if (ready[i].data.u64 != NOT_A_PROCESS)
            on_process_exit(session, session->processes[ready[i].data.u64]);
    }
    members_turn(session);
    allocations_turn(session);
    link_closer_feed(&session->closer);
    session->should_stop |= session->failed;
}

void take_full_turn(struct session *session)
{
    const volatile struct settings *settings = session->kernel.settings;
    bool is_in_a_hurry =
        settings->sampled
            ? !session->started_at && session->governing.governor.credit_ns > 0
            : session->options->budget && session->options->max_roots && session->meter.busy > 0.5;

    if (session->audit) {
        take_turn(session, audit_turn(session));
        return;
    }
    take_turn(session, is_in_a_hurry                                      ? TURN_NS / 10
                       : settings->sampled && session->meter.crowded_cpus ? 2 * TURN_NS
                                                                          : TURN_NS);
    if (session->options->burst_budget)
        pace_bursts(session);
    else
        govern(session);
    pmu_keep_to_budget(session);
    long_runs_govern(session);
    if (!session->plan->settings.is_governed && !session_is_exact(session) &&
        plan_tune(session->plan, settings->cheap_hit_ns + BPF_HIT_NS, settings->stepped_hit_ns))
        commit_plan(session);
}
