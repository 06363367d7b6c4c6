/* The programs. Everything they do is in the headers beside this file. */
#include "allocations.h"
#include "audit.h"
#include "exact.h"
#include "hit.h"
#include "hooks.h"
#include "pauses.h"
#include "samples.h"

#include <bpf/bpf_tracing.h>

/* The kernel lets only GPL-compatible programs read user memory. */
char LICENSE[] SEC("license") = "Dual MIT/GPL";

#define BPF_IDLE_NS 40
#define SIGNAL_GROUP_EXIT 4
#define TASK_TRACED 8
#define NOT_IN_A_SYSTEM_CALL (~0ULL)

static u64 calibration_left_at;
static int tracer_pid;

/* Measures what a trap costs outside BPF: the time from one hit's end to the next one's start. */
static __always_inline void calibrate(struct task_struct *task)
{
    counters.calibration_ns = bpf_ktime_get_ns() - calibration_left_at;
    tracer_pid = task->tgid;
    settings.pid_level = task->thread_pid->level;
    settings.pid_namespace = namespace_at_our_level(task);
    calibration_left_at = bpf_ktime_get_ns();
}

/* nullptr if the hit means nothing to a thread that is outside the extent. */
static __always_inline struct thread *thread_for_site(struct task_struct *task,
                                                      const struct site *site)
{
    const struct function_entry *entered;
    struct thread *thread = thread_of(task);
    bool may_begin = settings.sampled ? settings.roots_are_steady || settings.gate_is_open
                                      : !settings.is_resting;

    if (thread && thread->depth)
        return thread;
    entered = site->enters && may_begin ? entry_at(&functions, site->enters) : nullptr;
    if ((entered && entered->flags & FUNCTION_ROOT) ||
        (site->flags & SITE_SWITCHES && counters.parked_extents) ||
        (site->role & ROLE_STEADY && !settings.roots_are_steady))
        return thread ?: create_thread(task);
    return nullptr;
}

static __always_inline u64 *executed_word(u32 process)
{
    return &has_executed[process % MAX_PROCESSES / 64];
}

enum job {
    JOB_CALLS,
    JOB_EXACT,
    JOB_AUDIT
};

static __always_inline int take_hit(struct pt_regs *regs, enum job job)
{
    struct task_struct *task = bpf_get_current_task_btf();
    u64 cookie = bpf_get_attach_cookie(regs);
    struct site *site = entry_at(&sites, cookie_site(cookie));
    u32 process = cookie_process(cookie);
    struct thread *thread;
    bool taken, is_current, is_published;

    if (!site)
        return 0;
    if (site->flags & SITE_CALIBRATION) {
        calibrate(task);
        return 0;
    }
    taken = site->flags & SITE_BRANCH && condition_holds(site->condition, regs->flags);
    COUNT(*(taken ? &site->hits[1] : &site->hits[0]));
    if (site->flags & SITE_IS_HOOK)
        run_hook(regs, cookie);
    is_current = !(*executed_word(process) >> process % 64 & 1);
    if (is_current && !(job == JOB_AUDIT && audit_hit(regs, cookie, taken)) &&
        site->flags & SITE_IS_WATCHED)
        track_allocation(regs, cookie, taken);
    thread = settings.epoch && is_current && (job != JOB_AUDIT || settings.audits_extents)
                 ? thread_for_site(task, site)
                 : nullptr;
    if (!thread) {
        add_cost(trap_ns(site) + BPF_IDLE_NS);
        return 0;
    }
    if (is_repeat(thread->site, thread->generation, cookie))
        return 0;
    thread->site = cookie_site(cookie);
    thread->generation = cookie_generation(cookie);
    thread->process = process;
    /* Until it has its stretches, a new site must not disturb what older ones predict. */
    is_published = thread->site < settings.published_sites;
    barrier();
    thread->stretch = taken ? site->stretch[1] : site->stretch[0];
    if (job == JOB_EXACT)
        handle_exact_hit(thread, site, regs, taken);
    else if (site_is_only_watched(site) || (!is_published && !thread->stretch && !site->enters))
        overlook_hit(thread, site);
    else
        handle_hit(thread, site, regs);
    return 0;
}

/* A trace loads one of these three. */
SEC("uprobe.s")
int on_site(struct pt_regs *regs)
{
    return take_hit(regs, JOB_CALLS);
}

SEC("uprobe.s")
int on_exact_site(struct pt_regs *regs)
{
    return take_hit(regs, JOB_EXACT);
}

SEC("uprobe.s")
int on_audit_site(struct pt_regs *regs)
{
    return take_hit(regs, JOB_AUDIT);
}

/* A sampled trace has no root call to make a thread's state. */
static __always_inline struct thread *thread_for_sample(struct task_struct *task, bool may_create)
{
    struct thread *thread = thread_of(task);
    u32 pid, *process;

    if (!settings.sampled || settings.roots_are_steady)
        return thread;
    pid = thread ? thread->pid : visible_id(task->group_leader);
    process = bpf_map_lookup_elem(&followed_pids, &pid);
    thread =
        process && *process && (thread || may_create) ? thread ?: create_thread(task) : nullptr;
    if (thread)
        thread->process = *process;
    return thread;
}

SEC("perf_event")
int on_timer(struct bpf_perf_event_data *data)
{
    struct task_struct *task = bpf_get_current_task_btf();
    struct pt_regs *user = (struct pt_regs *)bpf_task_pt_regs(task);
    bool in_kernel = !(data->regs.cs & 3);
    u64 began = bpf_ktime_get_ns();
    struct thread *thread;

    /* Any other way into the kernel may be one of our traps. */
    if (settings.epoch &&
        (!in_kernel || (settings.sampled && user->orig_ax != NOT_IN_A_SYSTEM_CALL))) {
        thread = thread_for_sample(task, true);
        if (settings.sampled && !settings.traps_distort_samples)
            COUNT(counters.samples_taken);
        if (thread && settings.sampled)
            sample_with_stack_copy(thread, in_kernel, nullptr);
        else if (thread)
            sample_with_shadow_stack(thread, user->sp, nullptr);
    }
    add_cost(settings.sample_ns + bpf_ktime_get_ns() - began);
    return 0;
}

/* An NMI must not allocate, so a thread's state is left for the timer to make. */
SEC("perf_event")
int on_load(struct bpf_perf_event_data *data)
{
    struct task_struct *task = bpf_get_current_task_btf();
    struct pt_regs *user = (struct pt_regs *)bpf_task_pt_regs(task);
    u64 began = bpf_ktime_get_ns();
    struct sampled_load load = {};

    if (describe_load(data, &load) && settings.epoch)
        sample_load(thread_for_sample(task, false), user->sp, &load);
    add_pmu_cost(pmu.sample_ns + bpf_ktime_get_ns() - began);
    return 0;
}

SEC("tp_btf/sched_switch")
int BPF_PROG(on_switch, bool preempted, struct task_struct *previous, struct task_struct *next,
             unsigned int previous_state)
{
    struct thread *thread = thread_of(previous);
    bool blocks = !preempted && previous_state;
    bool for_tracer =
        blocks ? previous_state & TASK_TRACED && settings.hold : next->tgid == tracer_pid;

    /* A thread that waits in a probe yields all the time, and that wait is counted already. */
    if (thread && !thread->in_probe)
        add_pmu_cost(pmu.switch_ns);
    if (thread && ((thread->depth && !thread->in_probe) || (for_tracer && !settings.hold)))
        leave_cpu(thread, blocks, for_tracer);
    if (thread)
        begin_pause(thread, previous, blocks && !for_tracer);
    thread = thread_of(next);
    if (thread)
        end_pause(thread, next);
    if (thread && thread->off_since)
        return_to_cpu(thread);
    return 0;
}

/* No chain goes past a system call, but one may have gone past the root's return. */
static __always_inline bool may_be_in_chain(const struct thread *thread, const struct pt_regs *user)
{
    return thread->runs.has_predicted && settings.epoch && user->orig_ax == NOT_IN_A_SYSTEM_CALL &&
           (thread->depth || (user->sp <= thread->frames[0].slot && root_return_is_intact(thread)));
}

SEC("tp_btf/signal_deliver")
int BPF_PROG(on_signal, int signal, void *information, struct k_sigaction *action)
{
    struct task_struct *task = bpf_get_current_task_btf();
    struct thread *thread = thread_of(task);
    const struct pt_regs *user = (struct pt_regs *)bpf_task_pt_regs(task);
    struct request request = {.subject = (u64)action->sa.sa_handler, .kind = REQUEST_HANDLER};
    struct process_key key = {.subject = request.subject | TARGET_AS_HANDLER};

    if (thread && (request.subject > SIG_IGN || SIGNAL_BIT(signal) & FINAL_SIGNALS) &&
        may_be_in_chain(thread, user))
        doubt_chain(thread);
    if (!thread || settings.sampled || request.subject <= SIG_IGN)
        return 0;
    thread->signal = thread->depth ? signal : 0;
    thread->interrupted_sp = user->sp;
    key.process = request.process = thread->process;
    if (thread->depth && !bpf_map_lookup_elem(&targets, &key)) {
        thread->signal = 0;
        COUNT(counters.missed_calls);
        send_request(&request);
    }
    return 0;
}

/* Gives unfinished calls their time so far. */
static __always_inline void abandon_extent(struct task_struct *task)
{
    struct thread *thread = thread_of(task);

    if (!thread || !thread->depth)
        return;
    if (thread->off_since)
        return_to_cpu(thread);
    if (has_current_shadow_stack(thread))
        charge_time(thread, bpf_ktime_get_ns(), false);
    discard_frames(thread);
}

static __always_inline void announce(u32 kind, u32 pid, u32 parent_pid)
{
    struct request request = {.subject = pid, .process = parent_pid, .kind = kind};

    if (!send_request(&request))
        COUNT(counters.missed_calls);
}

static __always_inline void inherit_extent(struct task_struct *parent, struct task_struct *child)
{
    struct thread *thread = thread_of(parent);

    if (!thread || !thread->depth || thread->depth > INLINE_FRAMES)
        return;
    thread = bpf_task_storage_get(&threads, child, thread, BPF_LOCAL_STORAGE_GET_F_CREATE);
    if (!thread)
        return;
    thread->pid = thread->tid = visible_id(child);
    thread->inherited = true;
    thread->running_since = thread->off_since = 0;
    thread->lock.span = 0;
}

SEC("tp_btf/sched_process_fork")
int BPF_PROG(on_fork, struct task_struct *parent, struct task_struct *child)
{
    u32 parent_pid = visible_id(parent->group_leader), pid = visible_id(child), none = 0;
    bool shares_memory = child->mm == parent->mm;

    if (child->pid != child->tgid && is_visible(parent))
        report_creator(parent, parent_pid, pid);
    if (child->pid != child->tgid || !bpf_map_lookup_elem(&followed_pids, &parent_pid) ||
        !is_visible(parent))
        return 0;
    bpf_map_update_elem(&followed_pids, &pid, &none, BPF_ANY);
    settings.has_company |= !shares_memory;
    if (!shares_memory) {
        inherit_extent(parent, child);
        report_fork(parent_pid, pid);
    }
    announce(shares_memory ? REQUEST_VFORK : REQUEST_CHILD, pid, parent_pid);
    return 0;
}

SEC("tp_btf/sched_process_exec")
int BPF_PROG(on_exec, struct task_struct *task)
{
    u32 pid = visible_id(task), *process = bpf_map_lookup_elem(&followed_pids, &pid);
    struct thread *thread = thread_of(task);

    if (!process || !is_visible(task))
        return 0;
    __sync_fetch_and_or(executed_word(*process), 1UL << *process % 64);
    abandon_extent(task);
    if (thread) {
        thread->tid = pid;
        thread->runs.has_predicted = thread->runs.awaits_count = false;
    }
    announce(REQUEST_EXEC, pid, 0);
    return 0;
}

SEC("tp_btf/sched_process_exit")
int BPF_PROG(on_thread_exit, struct task_struct *task)
{
    struct thread *thread = thread_of(task);

    if (task->pid == tracer_pid)
        settings.hold = false;
    /* pthread_exit and cancellation end its calls; the end of the whole process does not. */
    if (thread && has_current_shadow_stack(thread) && !(task->signal->flags & SIGNAL_GROUP_EXIT)) {
        charge_time(thread, bpf_ktime_get_ns(), false);
        pop_to_depth(thread, 0, ENDED_UNWOUND);
    }
    abandon_extent(task);
    return 0;
}

SEC("iter/task")
int on_stop(struct bpf_iter__task *iteration)
{
    struct task_struct *task = iteration->task;

    if (task)
        abandon_extent(task);
    return 0;
}

/* The rest are loaded only for an audit. */
SEC("tp_btf/sched_switch")
int BPF_PROG(audit_switch, bool preempted, struct task_struct *previous, struct task_struct *next,
             unsigned int previous_state)
{
    struct thread *leaving = thread_of(previous), *coming = thread_of(next);

    if (leaving && !leaving->in_probe) {
        u64 now = leaving->lock.off_since = bpf_ktime_get_ns();

        leaving->lock.is_blocked = !preempted && previous_state;
        if (leaving->lock.is_blocked && previous->mm)
            report_sleep(leaving, now);
    }
    if (coming)
        report_return_to_cpu(coming, bpf_ktime_get_ns());
    return 0;
}

SEC("tp_btf/sched_waking")
int BPF_PROG(audit_waking, struct task_struct *task)
{
    struct thread *waiter = thread_of(task);

    if (waiter && waiter->lock.is_sleep_reported)
        report_hand_over(thread_of(bpf_get_current_task_btf()), waiter);
    return 0;
}

SEC("tp_btf/sched_process_fork")
int BPF_PROG(audit_fork, struct task_struct *parent, struct task_struct *child)
{
    if (thread_of(parent) && !thread_of(child))
        create_thread(child);
    return 0;
}

SEC("tp_btf/sched_process_exit")
int BPF_PROG(audit_exit, struct task_struct *task)
{
    struct thread *thread = thread_of(task);

    if (thread)
        report_exit(thread, task);
    return 0;
}

SEC("iter/task")
int audit_start(struct bpf_iter__task *iteration)
{
    struct task_struct *task = iteration->task;
    struct thread *thread = task ? adopt_thread(task) : nullptr;

    if (thread)
        report_earlier_sleep(thread, task);
    return 0;
}
