#include "user/trace/session.h"

#include "user/base/clock.h"
#include "user/base/containers.h"
#include "user/base/memory.h"
#include "user/base/text.h"
#include "user/trace/calibration.h"
#include "user/trace/collect.h"
#include "user/trace/events.h"
#include "user/trace/plugging.h"
#include "user/trace/processes.h"
#include "user/trace/reads.h"
#include "user/trace/requests.h"
#include "user/trace/roots.h"
#include "user/trace/sampler.h"

#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <poll.h>
#include <sys/epoll.h>
#include <sys/resource.h>
#include <sys/signalfd.h>

#define TURN_MS 10
#define PROGRESS_INTERVAL_NS (200 * MILLISECOND)
#define WARM_UP_QUIET_NS (50 * MILLISECOND)
#define WARM_UP_LIMIT_NS SECOND
#define RAISED_PRIORITY (-15)
#define NOT_A_PROCESS 0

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
        .calibration_link = -1,
        .root_was_found = NEW_ARRAY(bool, arrlen(options->roots)),
        .created_at = now_ns(),
    };
    arrput(session->processes, NULL);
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
    stop_sampling(session);
    if (session->calibration_link >= 0)
        link_close_later(&session->closer, session->calibration_link);
    session->calibration_link = -1;
}

void session_destroy(struct session *session)
{
    if (!session)
        return;
    detach_everything(session);
    session->profile = NULL;
    reads_reset(session);
    ring_buffer__free(session->request_ring);
    ring_buffer__free(session->event_ring);
    each (process, session->processes)
        process_destroy(*process);
    each (known, session->programs)
        free(known->environment);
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
    free(session->root_was_found);
    free(session);
}

static bool take_signals(struct session *session)
{
    sigset_t ours, before;

    sigemptyset(&ours);
    sigaddset(&ours, SIGINT);
    sigaddset(&ours, SIGTERM);
    sigaddset(&ours, SIGHUP);
    sigaddset(&ours, SIGCHLD);
    sigaddset(&ours, SIGPIPE);
    sigprocmask(SIG_BLOCK, &ours, &before);
    session->signals = signalfd(-1, &ours, SFD_CLOEXEC | SFD_NONBLOCK);
    return !session->options->command ||
           launch_prepare(&session->launch, session->options->command, &before, session->error);
}

/* After the command has been forked, which must inherit neither. */
static void raise_own_limits(void)
{
    struct rlimit files;

    setpriority(PRIO_PROCESS, 0, RAISED_PRIORITY);
    if (!getrlimit(RLIMIT_NOFILE, &files))
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max});
}

static bool load(struct session *session)
{
    const struct trace_options *options = session->options;
    struct kernel *kernel = &session->kernel;
    struct epoll_event readable = {.events = EPOLLIN, .data.u64 = NOT_A_PROCESS};

    if (!kernel_load(kernel, session->observer->events.write, session->error))
        return false;
    *(struct settings *)kernel->settings = (struct settings){
        .max_roots = options->max_roots ?: ~0UL,
        .max_depth = options->max_depth,
        .hold = options->command,
        .events = session->observer->events.write,
        .reads = options->reads,
    };
    session->plan =
        plan_create((struct plan_settings){options->max_depth, options->command, options->leaves,
                                           options->followed_libraries, process_read_slot, session},
                    kernel->tables);
    session->request_ring = ring_buffer__new(kernel->requests, queue_request, session, NULL);
    session->event_ring = ring_buffer__new(kernel->events, handle_event, session, NULL);
    session->poller = epoll_create1(EPOLL_CLOEXEC);
    if (!session->request_ring || !session->event_ring ||
        epoll_ctl(session->poller, EPOLL_CTL_ADD, kernel->requests, &readable) ||
        epoll_ctl(session->poller, EPOLL_CTL_ADD, session->signals, &readable))
        return fail_errno(session->error, "cannot wait for events");
    if (!calibration_attach(session))
        return false;
    calibrate(session);
    return true;
}

static bool attach_to(struct session *session, pid_t pid, struct error *error)
{
    struct process *process = process_follow(session, pid);

    if (!process)
        return fail_errno(error, "cannot follow process %d", pid);
    if (!process_identify(session, process, error))
        return false;
    process_refresh(session, process);
    search_new_modules(session, process);
    return true;
}

static bool attach(struct session *session)
{
    pid_t pid = (pid_t)session->profile->pid;
    AUTO_ARRFREE pid_t *descendants = NULL;
    struct error ignored;

    if (!attach_to(session, pid, session->error))
        return false;
    descendants = process_descendants(pid);
    each (descendant, descendants)
        attach_to(session, *descendant, &ignored);
    session->roots_were_checked = true;
    check_roots_were_found(session, true);
    if (session->failed || !commit_plan(session))
        return false;
    each (process, session->live)
        sample_process(session, (*process)->pid);
    return !session->failed;
}

static void release_held_threads(struct session *session)
{
    struct held held;

    while (session->options->command && launch_next_held(&session->launch, false, &held)) {
        const struct process *process;

        /* BPF told of the fork or exec before the thread stopped. */
        if (arrlen(session->live))
            answer_requests(session);
        process = process_with_pid(session, held.tid);
        if (session->failed && !session->started_at)
            kill(held.tid, SIGKILL);
        held_release(&held, held.is_newborn && process && process->borrows_memory);
    }
}

static bool start_command(struct session *session)
{
    pid_t pid = session->launch.pid;

    session->profile->pid = pid;
    session->kernel.settings->epoch = session->epoch;
    return process_follow(session, pid) && sample_process(session, pid) &&
           launch_release(&session->launch, session->options->command[0], session->error);
}

static bool describe_target(struct session *session)
{
    struct profile *profile = session->profile;
    char *const *command = session->options->command;
    AUTO_FREE char *name = NULL, *arguments = NULL;
    pid_t pid;

    profile->launched = command;
    profile->read_source = session->options->reads ? "timer" : "off";
    if (command) {
        name = xstrdup(text_base_name(command[0]));
        arguments = xstrdup("--");
        for (; *command; command++) {
            AUTO_FREE char *word = text_shell_word(*command);

            arguments = reconcat(arguments, arguments, " ", word, NULL);
        }
    } else {
        if (!process_find(session->options->pid, &pid, session->error))
            return false;
        if (pid == getpid())
            return fail(session->error, "fnbpf cannot trace itself");
        profile->pid = pid;
        name = process_name(pid);
        arguments = xasprintf("-p %d", pid);
    }
    profile->target_name = profile_string(profile, name);
    profile->target_arguments = profile_string(profile, arguments);
    return true;
}

static void read_signals(struct session *session)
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
    if (!process->is_live)
        return;
    bpf_map_delete_elem(session->kernel.followed_pids, &process->pid);
    process_retire(session, process);
    session->should_stop |= process->pid == (pid_t)session->profile->pid;
}

static void take_turn(struct session *session)
{
    const struct event_sink *sink = &session->observer->events;
    const volatile struct settings *settings = session->kernel.settings;
    struct epoll_event ready[64];
    int count = epoll_wait(session->poller, ready, COUNT_OF(ready),
                           session->events_are_waiting ? 0 : TURN_MS);

    answer_requests(session);
    kernel_grow_contexts(&session->kernel);
    if (plan_tune(session->plan, settings->cheap_hit_ns + BPF_HIT_NS, settings->stepped_hit_ns))
        commit_plan(session);
    read_signals(session);
    release_held_threads(session);
    if (!sink->write || session->started_at) {
        session->events_are_waiting = consume_events(session);
        session->should_stop |= sink->write && !sink->flush(sink->context);
    }
    for (int i = 0; i < count; i++) {
        if (ready[i].data.u64 != NOT_A_PROCESS)
            on_process_exit(session, session->processes[ready[i].data.u64]);
    }
    session->should_stop |= session->failed || session->launch.has_exited;
}

/*
 * An attached process does not wait for the probes of a callee that has just been discovered. So
 * let it show its usual callees first, and begin again if any ran without probes.
 */
static void warm_up(struct session *session)
{
    volatile struct counters *counters = session->kernel.counters;
    u64 began = session->last_request_at = now_ns(), first_request = began;

    while (!session->should_stop && now_ns() - session->last_request_at < WARM_UP_QUIET_NS &&
           now_ns() - began < WARM_UP_LIMIT_NS)
        take_turn(session);
    if (session->last_request_at == first_request || session->should_stop) {
        session->started_at = began;
        return;
    }
    session->kernel.settings->epoch = ++session->epoch;
    counters->roots_ended = counters->roots_begun = 0;
    counters->untimed_roots = counters->missed_calls = 0;
    while (consume_events(session))
        continue;
    reads_reset(session);
}

static bool start(struct session *session)
{
    session->epoch = 1;
    if (!describe_target(session) || !take_signals(session))
        return false;
    raise_own_limits();
    if (!load(session))
        return false;
    if (session->options->command) {
        if (!start_command(session))
            return false;
        while (!session->should_stop && !session->roots_were_checked)
            take_turn(session);
    } else {
        if (!attach(session))
            return false;
        session->kernel.settings->epoch = session->epoch;
        if (!session->observer->events.write)
            warm_up(session);
    }
    if (session->failed)
        return false;
    session->started_at = session->started_at ?: now_ns();
    session->observer->started(session->observer->context, session->profile);
    return true;
}

static void run_until_stopped(struct session *session)
{
    const struct trace_options *options = session->options;
    volatile struct counters *counters = session->kernel.counters;
    u64 next_progress = session->started_at + PROGRESS_INTERVAL_NS;

    while (!session->should_stop) {
        u64 now;

        take_turn(session);
        now = now_ns();
        session->should_stop |=
            (options->duration_ns && now - session->started_at >= options->duration_ns) ||
            (options->max_roots && counters->roots_ended >= options->max_roots);
        if (now < next_progress)
            continue;
        next_progress = now + PROGRESS_INTERVAL_NS;
        session->observer->progress(
            session->observer->context,
            &(struct trace_progress){
                now - session->started_at,
                MIN(counters->roots_begun, session->kernel.settings->max_roots),
                arrlenu(session->plan->sites), counters->lost_events});
    }
}

bool session_run(struct session *session, struct profile *profile, struct error *error)
{
    session->profile = profile;
    session->error = error;
    if (!start(session)) {
        /* The command has run none of its own code yet. */
        if (session_command_runs(session))
            kill(session->launch.pid, SIGKILL);
        detach_everything(session);
        session_finish(session);
        return false;
    }
    run_until_stopped(session);
    session->kernel.settings->hold = false;
    session->kernel.settings->epoch = 0;
    profile->duration_ns = now_ns() - session->started_at;
    kernel_flush_threads(&session->kernel);
    detach_everything(session);
    while (consume_events(session))
        continue;
    announce_remaining_losses(session);
    check_roots_were_found(session, false);
    if (session->failed)
        return false;
    collect_profile(session);
    return true;
}

bool session_command_runs(struct session *session)
{
    return session->launch.pid > 0 && !session->launch.has_exited;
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
