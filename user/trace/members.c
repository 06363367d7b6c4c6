/*
 * BPF reports the forks of a followed process. One that is moved into the cgroup, as by `docker
 * exec`, or out of it, is found by reading the cgroup's list again and again. A list is no
 * snapshot: it can miss a process that moves between nested cgroups, so an absence counts the
 * second time.
 */
#include "user/trace/members.h"

#include "user/base/clock.h"
#include "user/base/containers.h"
#include "user/base/memory.h"
#include "user/base/text.h"
#include "user/target/container.h"
#include "user/trace/plugging.h"
#include "user/trace/processes.h"
#include "user/trace/requests.h"
#include "user/trace/sampler.h"
#include "user/trace/starting.h"

#include <bpf/bpf.h>

#define SHORTEST_PAUSE_NS (10 * MILLISECOND)
#define LONGEST_PAUSE_NS SECOND
#define PAUSE_PER_LOOK 50 /* times what a look took */
#define ABSENCES_TO_LEAVE 2
#define MANY_PROCESSES 50
#define CLASSIC_PROBES_IN_ALL 1000U
#define FEWEST_CLASSIC_SITES 16U
#define HIT_NS_PER_SHARER 35 /* measured with 50 and with 200 processes */

struct member {
    pid_t key;
    u64 first_listed, last_listed, last_followed; /* numbers of looks */
};

struct members {
    struct cgroup cgroup;
    struct member *known; /* map */
    struct id_by_address *leavers;
    u64 look, last_look_with_any, next_look_at;
    struct error first_excuse;
    size_t count_at_start;
};

/* A container's init, or else most likely the oldest process; 0 if there is none. */
static pid_t first_process(const pid_t *pids)
{
    pid_t first = 0, lowest = INT_MAX;

    each (pid, pids) {
        pid_t inner = process_inner_pid(*pid);

        if (inner < lowest && process_runs_a_program(*pid)) {
            first = *pid;
            lowest = inner;
        }
    }
    return first;
}

bool members_find(struct session *session)
{
    const char *container = session->options->container;
    const char *typed = container ?: session->options->cgroup;
    const char *kind = container ? "container" : "cgroup";
    struct members *members = session->members = NEW(struct members);
    struct profile *profile = session->profile;
    AUTO_FREE char *name = nullptr, *word = text_shell_word(typed);
    AUTO_ARRFREE pid_t *pids = nullptr;

    if (container ? !container_find(typed, &members->cgroup, &name, session->error)
                  : !cgroup_find(typed, &members->cgroup, session->error))
        return false;
    profile->target_name = profile_string(profile, name ?: typed);
    profile->target_arguments = profile_format(profile, "--%s %s", kind, word);
    pids = cgroup_processes(&members->cgroup);
    members->count_at_start = arrlenu(pids);
    profile->pid = first_process(pids);
    return profile->pid || fail(session->error, "%s %s has no process to trace", kind, typed);
}

bool members_are_many(const struct session *session)
{
    return (session->members ? session->members->count_at_start : arrlenu(session->live)) >
           MANY_PROCESSES;
}

bool members_excuse(struct session *session, const struct error *error)
{
    if (!session->members)
        return session_fail(session, error);
    if (!*session->members->first_excuse.message)
        session->members->first_excuse = *error;
    profile_note(session->profile, error->message);
    return true;
}

void members_exclude(struct session *session, struct process *process, const struct error *error)
{
    if (!members_excuse(session, error))
        return;
    unplug_process(session, process);
    arrfree(process->modules);
    process->program = nullptr;
}

/* One that cannot be traced is followed all the same, for what it may run next. */
static bool take_in(struct session *session, pid_t pid)
{
    struct error error;

    if (!process_runs_a_program(pid))
        return false;
    if (!session_attach_to(session, pid, &error) && process_runs_a_program(pid))
        members_excuse(session, &error);
    return process_with_pid(session, pid);
}

/* How many processes have a probe on the same instruction. Without a root, it is in their libc. */
static u32 count_sharers(const struct session *session)
{
    u32 most = session->options->roots ? 1 : MAX(arrlenu(session->live), 1);

    each (known, session->programs) {
        u32 count = 0;

        each (process, known->has_roots ? session->live : nullptr)
            count += (*process)->program == known->program;
        most = MAX(most, count);
    }
    return most;
}

/* Without multi links, each site of each process is slow to remove. */
static void share_out_classic_probes(struct session *session)
{
    struct kernel *kernel = &session->kernel;
    u32 share = MAX(CLASSIC_PROBES_IN_ALL / count_sharers(session), FEWEST_CLASSIC_SITES);

    if (!kernel->has_multi_links && !session_needs_every_site(session))
        kernel->max_sites = MIN(kernel->max_sites, share);
}

/* The kernel offers each hit to the links of all processes, which calibration does not show. */
static void reprice_hits(struct session *session)
{
    u32 sharing_ns = (count_sharers(session) - 1) * HIT_NS_PER_SHARER;

    session->kernel.settings->cheap_hit_ns += sharing_ns - session->sharing_ns;
    session->kernel.settings->stepped_hit_ns += sharing_ns - session->sharing_ns;
    session->sharing_ns = sharing_ns;
}

bool members_attach(struct session *session)
{
    struct members *members = session->members;
    AUTO_ARRFREE pid_t *pids = cgroup_processes(&members->cgroup);

    each (pid, pids) {
        if (!process_with_pid(session, *pid))
            take_in(session, *pid);
    }
    share_out_classic_probes(session);
    members->look = members->last_look_with_any = 1;
    if (*members->first_excuse.message &&
        (!session->programs || (session->options->roots && !session->roots)))
        return session_fail(session, &members->first_excuse);
    return session->live ||
           fail(session->error, "%s ended before it was traced", session->profile->target_name);
}

static struct member *member_with_pid(struct members *members, pid_t pid)
{
    if (hmgeti(members->known, pid) < 0)
        hmputs(members->known, ((struct member){pid, members->look, members->look, 0}));
    return hmgetp(members->known, pid);
}

static void let_go(struct session *session, struct process *process)
{
    u64 pid = process->pid;

    profile_notef(session->profile, "process %d left %s and was not traced after that",
                  process->pid, session->profile->target_name);
    hmput(session->members->leavers, pid, true);
    bpf_map_delete_elem(session->kernel.followed_pids, &process->pid);
    process_retire(session, process);
}

static void check_followed(struct session *session)
{
    struct members *members = session->members;

    for (ptrdiff_t i = arrlen(session->live) - 1; i >= 0; i--) {
        struct process *process = session->live[i];
        struct member *member = member_with_pid(members, process->pid);

        member->last_followed = members->look;
        if (member->last_listed + ABSENCES_TO_LEAVE <= members->look &&
            process_runs_a_program(process->pid))
            let_go(session, process);
    }
}

/* A child is listed a moment before BPF reports it, and has its parent's timers already. */
static bool may_yet_be_reported(struct session *session, const struct member *member)
{
    return member->first_listed == session->members->look &&
           process_with_pid(session, process_parent(member->key));
}

static void take_in_newcomers(struct session *session)
{
    struct members *members = session->members;
    AUTO_ARRFREE u64 *joined = nullptr;

    for (ptrdiff_t i = hmlen(members->known) - 1; i >= 0; i--) {
        struct member member = members->known[i];

        if (member.last_followed == members->look)
            continue;
        if (member.last_listed != members->look)
            (void)hmdel(members->known, member.key);
        else if (!may_yet_be_reported(session, &member) && take_in(session, member.key))
            arrput(joined, member.key);
    }
    session->unheld_children += arrlenu(joined);
    if (!joined || session->failed || !commit_plan(session) || session_needs_every_site(session))
        return;
    /* One that comes back still has its timers. */
    each (pid, joined) {
        if (!hmdel(members->leavers, *pid))
            sample_process(session, (pid_t)*pid);
    }
}

void members_turn(struct session *session)
{
    struct members *members = session->members;
    AUTO_ARRFREE pid_t *pids = nullptr;
    u64 began = now_ns();

    if (arrlen(session->live))
        reprice_hits(session);
    if (!members || !members->look || began < members->next_look_at || session->should_stop)
        return;
    members->look++;
    pids = cgroup_processes(&members->cgroup);
    members->next_look_at =
        began + MIN(MAX((now_ns() - began) * PAUSE_PER_LOOK, SHORTEST_PAUSE_NS), LONGEST_PAUSE_NS);
    each (pid, pids)
        member_with_pid(members, *pid)->last_listed = members->look;
    answer_requests(session);
    check_followed(session);
    take_in_newcomers(session);
    if (arrlen(session->live))
        members->last_look_with_any = members->look;
    session->should_stop |= members->last_look_with_any + ABSENCES_TO_LEAVE <= members->look;
}

void members_record(struct session *session, const struct process *process)
{
    struct profile *profile = session->profile;
    AUTO_FREE char *name = process_name(process->pid);
    struct process_name entry = {process->pid, process_inner_pid(process->pid),
                                 profile_string(profile, name)};
    u64 pid = process->pid;
    u32 number = hmget(session->recorded_pids, pid);

    if (!number) {
        arrput(profile->processes, entry);
        hmput(session->recorded_pids, pid, arrlen(profile->processes));
    } else if (entry.inner_pid) {
        profile->processes[number - 1] = entry;
    }
}

void members_destroy(struct session *session)
{
    struct members *members = TAKE(session->members);

    hmfree(session->recorded_pids);
    if (!members)
        return;
    cgroup_destroy(&members->cgroup);
    hmfree(members->known);
    hmfree(members->leavers);
    free(members);
}
