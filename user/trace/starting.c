#include "user/trace/starting.h"

#include "user/base/clock.h"
#include "user/base/containers.h"
#include "user/base/memory.h"
#include "user/base/text.h"
#include "user/trace/accesses.h"
#include "user/trace/allocations.h"
#include "user/trace/audit.h"
#include "user/trace/events.h"
#include "user/trace/governing.h"
#include "user/trace/loading.h"
#include "user/trace/locks.h"
#include "user/trace/mappings.h"
#include "user/trace/members.h"
#include "user/trace/meter.h"
#include "user/trace/missing_roots.h"
#include "user/trace/plugging.h"
#include "user/trace/pmu.h"
#include "user/trace/priority.h"
#include "user/trace/processes.h"
#include "user/trace/requests.h"
#include "user/trace/roots.h"
#include "user/trace/sampler.h"
#include "user/trace/slow_calls.h"
#include "user/trace/turns.h"

#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/sysinfo.h>

#define WARM_UP_QUIET_NS (50 * MILLISECOND)
#define WARM_UP_LIMIT_NS SECOND
#define LIMIT_WITH_RIVALS_NS (3 * SECOND)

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
static void raise_file_limit()
{
    struct rlimit files;

    if (!getrlimit(RLIMIT_NOFILE, &files))
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max});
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
    AUTO_ARRFREE pid_t *descendants = nullptr;
    struct error ignored;

    if (!(session->members ? members_attach(session)
                           : session_attach_to(session, pid, session->error)))
        return false;
    descendants = session->members ? nullptr : process_descendants(pid);
    each (descendant, descendants)
        session_attach_to(session, *descendant, &ignored);
    session->roots_were_checked = true;
    check_roots_were_found(session, true);
    meter_look_at_target(session);
    session->governing.is_starting = true;
    if (session->failed || !commit_plan(session))
        return false;
    each (process, session_needs_every_site(session) ? nullptr : session->live)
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
    AUTO_FREE char *name = nullptr, *arguments = nullptr;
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

            arguments = reconcat(arguments, arguments, " ", word, nullptr);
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
    counters->untimed_roots = counters->missed_calls = counters->lost_events = 0;
    if (session->kernel.settings->sampled)
        governing_restart(session);
    else
        session->kernel.settings->lock_epoch = session->kernel.settings->epoch = ++session->epoch;
    locks_reset(session);
    accesses_reset(session);
    slow_calls_reset(session);
}

bool session_start(struct session *session)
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
    if (!session_load(session, !session->options->command &&
                                   process_live_thread((pid_t)session->profile->pid) !=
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
