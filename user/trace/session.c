#include "user/trace/session.h"

#include "user/base/clock.h"
#include "user/base/containers.h"
#include "user/base/memory.h"
#include "user/base/text.h"
#include "user/trace/accesses.h"
#include "user/trace/allocations.h"
#include "user/trace/audit.h"
#include "user/trace/bursts.h"
#include "user/trace/calibration.h"
#include "user/trace/collect.h"
#include "user/trace/events.h"
#include "user/trace/exact.h"
#include "user/trace/governing.h"
#include "user/trace/locks.h"
#include "user/trace/long_runs.h"
#include "user/trace/mappings.h"
#include "user/trace/members.h"
#include "user/trace/meter.h"
#include "user/trace/plugging.h"
#include "user/trace/pmu.h"
#include "user/trace/priority.h"
#include "user/trace/processes.h"
#include "user/trace/requests.h"
#include "user/trace/roots.h"
#include "user/trace/sampled_tree.h"
#include "user/trace/sampler.h"
#include "user/trace/snapshot.h"
#include "user/trace/turns.h"
#include "user/trace/unwinder.h"

#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <poll.h>
#include <sys/epoll.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/sysinfo.h>

#define TURN_NS (10 * MILLISECOND)
#define SHORTEST_SAMPLE_PERIOD_NS                                                                  \
    1009000                 /* off the millisecond, so as not to beat with the program */
#define SAMPLING_SHARE 0.12 /* of the budget */
#define PROGRESS_INTERVAL_NS (200 * MILLISECOND)
#define WARM_UP_QUIET_NS (50 * MILLISECOND)
#define WARM_UP_LIMIT_NS SECOND
#define LIMIT_WITH_RIVALS_NS (3 * SECOND)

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
    arrput(session->processes, NULL);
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
    session->profile = NULL;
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

/* After the command has been forked, which must not inherit it. */
static void raise_file_limit(void)
{
    struct rlimit files;

    if (!getrlimit(RLIMIT_NOFILE, &files))
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max});
}

static bool load(struct session *session, bool use_classic_uprobes)
{
    const struct trace_options *options = session->options;
    struct kernel *kernel = &session->kernel;
    struct epoll_event readable = {.events = EPOLLIN, .data.u64 = NOT_A_PROCESS};
    bool is_exact = session_is_exact(session);

    if (!kernel_load(kernel,
                     (struct kernel_needs){session->observer->events.write, is_exact,
                                           options->audits_locks, use_classic_uprobes},
                     session->error))
        return false;
    *(struct settings *)kernel->settings = (struct settings){
        .max_roots = options->max_roots ?: ~0UL,
        .max_depth = options->max_depth,
        .ring_high_water = kernel->ring_bytes / 4 * 3,
        .lock_epoch = session->epoch,
        .hold = options->command || is_exact,
        .is_exact = is_exact,
        .has_company = !options->command,
        .events = session->observer->events.write,
        .reads = options->reads && !is_exact,
    };
    slow_calls_start(session);
    session->plan = plan_create(
        (struct plan_settings){
            .max_depth = options->max_depth,
            .audits_locks = options->audits_locks,
            .is_governed =
                !session_needs_every_site(session) && (options->budget || !kernel->has_multi_links),
            .is_short_of_cpu = session->meter.crowded_cpus,
            .is_exact = is_exact,
            .with_writes = options->footprint,
            .predicts_branches = options->command,
            .sites_ahead_if_exact = kernel->has_multi_links ? MAX_SITES / 2 : 0,
            .target_waits = options->command && !options->budget && kernel->has_multi_links,
            .leaves = options->leaves,
            .followed_libraries = options->followed_libraries,
            .read_slot = process_read_slot,
            .context = session,
        },
        kernel->tables);
    session->request_ring = ring_buffer__new(kernel->requests, queue_request, session, NULL);
    session->event_ring = ring_buffer__new(kernel->events, handle_event, session, NULL);
    session->poller = epoll_create1(EPOLL_CLOEXEC);
    if (!session->request_ring || !session->event_ring ||
        epoll_ctl(session->poller, EPOLL_CTL_ADD, kernel->requests, &readable) ||
        epoll_ctl(session->poller, EPOLL_CTL_ADD, session->signals, &readable))
        return fail_errno(session->error, "cannot wait for events");
    if (!calibrate(session))
        return false;
    if (options->audits_locks)
        audit_create(session);
    session->sample_period_ns = SHORTEST_SAMPLE_PERIOD_NS;
    if (options->budget)
        session->sample_period_ns =
            MAX(SHORTEST_SAMPLE_PERIOD_NS,
                kernel->settings->sample_ns / (options->budget * SAMPLING_SHARE));
    return true;
}

/* Start-up cannot be cut into small pieces, so on a crowded machine it pauses between the large
 * ones. */
static void rest_from_work(struct session *session)
{
    double cost_ns =
        session->meter.crowded_cpus ? meter_read(session).cost_ns * TRUE_COST_FACTOR : 0;
    u64 until =
        now_ns() +
        (u64)MIN(cost_ns / (1.2 * (session->options->budget ?: session->options->burst_budget)),
                 SECOND);

    while (cost_ns && now_ns() < until && !session->should_stop)
        take_turn(session, until - now_ns());
}

bool session_attach_to(struct session *session, pid_t pid, struct error *error)
{
    struct process *process = process_follow(session, pid);

    if (!process)
        return fail_errno(error, "cannot follow process %d", pid);
    if (!process_identify(session, process, error))
        return false;
    mappings_watch(session, process);
    process_refresh(session, process);
    search_new_modules(session, process);
    return true;
}

static bool attach(struct session *session)
{
    pid_t pid = (pid_t)session->profile->pid;
    AUTO_ARRFREE pid_t *descendants = NULL;
    struct error ignored;

    if (!(session->members ? members_attach(session)
                           : session_attach_to(session, pid, session->error)))
        return false;
    descendants = session->members ? NULL : process_descendants(pid);
    each (descendant, descendants)
        session_attach_to(session, *descendant, &ignored);
    session->roots_were_checked = true;
    check_roots_were_found(session, true);
    meter_look_at_target(session);
    session->governing.is_starting = true;
    if (session->failed || !commit_plan(session))
        return false;
    each (process, session_needs_every_site(session) ? NULL : session->live)
        sample_process(session, (*process)->pid);
    /* Long enough to see how busy it is. */
    if (session->options->budget)
        take_turn(session, 2 * TURN_NS);
    rest_from_work(session);
    set_urgency(true);
    governing_start(session);
    catch_up_with_loaders(session);
    allocations_start(session);
    if (!session->kernel.settings->sampled)
        session->kernel.settings->epoch = session->epoch;
    if (session->audit)
        audit_open_spans(session);
    return !session->failed;
}

static bool start_command(struct session *session)
{
    pid_t pid = session->launch.pid;
    struct process *process = process_follow(session, pid);

    session->profile->pid = pid;
    allocations_start(session);
    session->kernel.settings->epoch = session->epoch;
    if (process)
        mappings_watch(session, process);
    return process && (session_needs_every_site(session) || sample_process(session, pid)) &&
           launch_release(&session->launch, session->options->command[0], session->error);
}

static bool describe_target(struct session *session)
{
    struct profile *profile = session->profile;
    char *const *command = session->options->command;
    AUTO_FREE char *name = NULL, *arguments = NULL;
    pid_t pid;

    profile->launched = command;
    profile->read_source = session_is_exact(session) ? READS_EXACT
                           : session->options->reads ? READS_TIMER
                                                     : READS_OFF;
    profile->has_footprints = session->options->footprint;
    if (session->options->container || session->options->cgroup)
        return members_find(session);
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

static void take_full_turn(struct session *session)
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

static bool is_warming_up(struct session *session)
{
    if (session->kernel.settings->sampled)
        return governing_is_settling(session) ||
               now_ns() - session->governing.began_at < WARM_UP_QUIET_NS;
    return now_ns() - session->last_request_at < WARM_UP_QUIET_NS &&
           session->kernel.counters->roots_ended < session->kernel.settings->max_roots;
}

/*
 * An attached process does not wait for the probes of a callee that has just been discovered, nor
 * for the governor to find the cold sites. So let that settle, and begin again if any call was
 * missed.
 */
static void warm_up(struct session *session)
{
    volatile struct counters *counters = session->kernel.counters;
    u64 began = session->last_request_at = now_ns();

    while (!session->should_stop && is_warming_up(session) &&
           now_ns() - began <
               (session->plan->rival_count ? LIMIT_WITH_RIVALS_NS : WARM_UP_LIMIT_NS))
        take_full_turn(session);
    if (session->should_stop ||
        (session->last_request_at == began && !session->kernel.settings->sampled)) {
        session->started_at = began;
        return;
    }
    while (consume_events(session))
        continue;
    counters->roots_ended = counters->roots_begun = counters->nested_roots =
        counters->samples_taken = 0;
    counters->untimed_roots = counters->missed_calls = counters->lost_events =
        counters->lost_steady_hits = 0;
    if (session->kernel.settings->sampled)
        governing_restart(session);
    else
        session->kernel.settings->lock_epoch = session->kernel.settings->epoch = ++session->epoch;
    locks_reset(session);
    accesses_reset(session);
    slow_calls_reset(session);
}

static bool start(struct session *session)
{
    session->epoch = 1;
    if (!describe_target(session) || !take_signals(session))
        return false;
    raise_file_limit();
    /* Threads wait for each other, so taking one CPU stalls about two. */
    if ((session->options->budget || session->options->burst_budget) &&
        !session->options->command && machine_is_crowded())
        session->meter.crowded_cpus = (get_nprocs() + 1) / 2;
    set_urgency(!session->meter.crowded_cpus);
    if (session->options->budget && !session->options->command)
        keep_off_cpus_of((pid_t)session->profile->pid);
    if (!load(session,
              !session->options->command && process_live_thread((pid_t)session->profile->pid) !=
                                                (pid_t)session->profile->pid))
        return false;
    if (!choose_sampled_reads(session))
        return false;
    if (session->options->command) {
        if (!start_command(session))
            return false;
        while (!session->should_stop && !session->roots_were_checked)
            take_turn(session, TURN_NS);
    } else {
        rest_from_work(session);
        if (!attach(session))
            return false;
        if (!session->observer->events.write && !session_needs_every_site(session))
            warm_up(session);
    }
    if (session->failed)
        return false;
    session->started_at = session->started_at ?: now_ns();
    session->meter.total_at_start_ns = session->meter.total_ns;
    session->observer->started(session->observer->context, session->profile);
    return true;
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
    if (!start(session)) {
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
    exact_count_blocks(session);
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

void trace_examine(struct trace_abilities *abilities)
{
    struct session *session =
        session_create(&(struct trace_options){0}, &(struct trace_observer){0});

    session->error = &abilities->why_not;
    session->signals = signalfd(-1, &(sigset_t){0}, SFD_CLOEXEC);
    abilities->probes = load(session, false);
    abilities->loads = session->kernel.settings;
    abilities->has_multi_links = session->kernel.has_multi_links;
    if (abilities->probes) {
        abilities->hit_ns = session->kernel.settings->cheap_hit_ns;
        abilities->stepped_hit_ns = session->kernel.settings->stepped_hit_ns;
        abilities->samples = sample_process(session, getpid());
        abilities->read_source = pmu_try(session, &abilities->why_no_pmu);
    }
    session_destroy(session);
}
