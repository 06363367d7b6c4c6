/* The programs. Everything they do is in the headers beside this file. */
#include "hit.h"
#include "samples.h"

#include <bpf/bpf_tracing.h>

/* The kernel lets only GPL-compatible programs read user memory. */
char LICENSE[] SEC("license") = "Dual MIT/GPL";

static u64 calibration_left_at;
static int tracer_pid;

/* Measures what a trap costs outside BPF: the time from one hit's end to the next one's start. */
static __always_inline void calibrate(struct task_struct *task)
{
    counters.calibration_ns = bpf_ktime_get_ns() - calibration_left_at;
    tracer_pid = task->tgid;
    settings.pid_level = task->thread_pid->level;
    calibration_left_at = bpf_ktime_get_ns();
}

static __always_inline void report_process_change(struct task_struct *task, const struct site *site,
                                                  u32 process)
{
    struct request request = {
        .subject = visible_id(task),
        .process = process,
        .point = bpf_ktime_get_ns(), /* makes it unlike the last one */
        .kind = site->flags & SITE_FORK ? REQUEST_FORK : REQUEST_LIBRARIES,
    };

    ask(&request);
}

static __always_inline struct thread *thread_for_site(struct task_struct *task,
                                                      const struct site *site)
{
    const struct function_entry *entered;
    struct thread *thread = thread_of(task);

    if (thread && thread->depth)
        return thread;
    entered = site->enters ? entry_at(&functions, site->enters) : NULL;
    if (!entered || !(entered->flags & FUNCTION_ROOT))
        return NULL;
    if (thread)
        return thread;
    thread = bpf_task_storage_get(&threads, task, NULL, BPF_LOCAL_STORAGE_GET_F_CREATE);
    if (!thread) {
        COUNT(counters.lost_frames);
        return NULL;
    }
    COUNT(counters.threads);
    thread->tid = visible_id(task);
    thread->pid = visible_id(task->group_leader);
    return thread;
}

static __always_inline u64 *executed_word(u32 process)
{
    return &has_executed[process % MAX_PROCESSES / 64];
}

SEC("uprobe.s")
int on_site(struct pt_regs *regs)
{
    struct task_struct *task = bpf_get_current_task_btf();
    u64 cookie = bpf_get_attach_cookie(regs);
    struct site *site = entry_at(&sites, cookie_site(cookie));
    struct thread *thread;
    bool taken;

    if (!site)
        return 0;
    if (site->flags & SITE_CALIBRATION) {
        calibrate(task);
        return 0;
    }
    taken = site->flags & SITE_BRANCH && condition_holds(site->condition, regs->flags);
    COUNT(*(taken ? &site->hits[1] : &site->hits[0]));
    if (site->flags & (SITE_LOADER | SITE_FORK))
        report_process_change(task, site, cookie_process(cookie));
    if (!settings.epoch ||
        *executed_word(cookie_process(cookie)) >> cookie_process(cookie) % 64 & 1)
        return 0;
    thread = thread_for_site(task, site);
    if (!thread)
        return 0;
    /* While a link replaces an older one both run for the same trap, the newer first. */
    if (thread->site == cookie_site(cookie) && thread->generation > cookie_generation(cookie))
        return 0;
    thread->site = cookie_site(cookie);
    thread->generation = cookie_generation(cookie);
    thread->process = cookie_process(cookie);
    thread->stretch = taken ? site->stretch[1] : site->stretch[0];
    handle_hit(thread, site, regs);
    return 0;
}

SEC("perf_event")
int on_timer(struct bpf_perf_event_data *data)
{
    struct thread *thread = thread_of(bpf_get_current_task_btf());

    if (thread && settings.epoch)
        handle_sample(thread, &data->regs);
    return 0;
}

static long forget_deep_frame(u32 index, struct thread **thread)
{
    u64 key = deep_frame_key(*thread, INLINE_FRAMES + index);

    bpf_map_delete_elem(&deep_frames, &key);
    return 0;
}

/* Gives unfinished calls their time so far. They get no return and no latency. */
static __always_inline void abandon_extent(struct task_struct *task)
{
    struct thread *thread = thread_of(task);

    if (!thread)
        return;
    if (thread->depth)
        catch_up(thread, thread->depth, bpf_ktime_get_ns());
    if (thread->depth > INLINE_FRAMES)
        bpf_loop(thread->depth - INLINE_FRAMES, forget_deep_frame, &thread, 0);
    thread->depth = thread->shown_depth = 0;
    thread->site_root_slot = 0;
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
    thread->running_since = 0;
}

SEC("tp_btf/sched_process_fork")
int BPF_PROG(on_fork, struct task_struct *parent, struct task_struct *child)
{
    u32 parent_pid = visible_id(parent->group_leader), pid = visible_id(child), none = 0;
    bool shares_memory = child->mm == parent->mm;

    if (child->pid != child->tgid || !bpf_map_lookup_elem(&followed_pids, &parent_pid))
        return 0;
    bpf_map_update_elem(&followed_pids, &pid, &none, BPF_ANY);
    if (!shares_memory)
        inherit_extent(parent, child);
    announce(shares_memory ? REQUEST_VFORK : REQUEST_CHILD, pid, parent_pid);
    return 0;
}

SEC("tp_btf/sched_process_exec")
int BPF_PROG(on_exec, struct task_struct *task)
{
    u32 pid = visible_id(task), *process = bpf_map_lookup_elem(&followed_pids, &pid);
    struct thread *thread = thread_of(task);

    if (!process)
        return 0;
    __sync_fetch_and_or(executed_word(*process), 1UL << *process % 64);
    abandon_extent(task);
    if (thread)
        thread->tid = pid;
    announce(REQUEST_EXEC, pid, 0);
    return 0;
}

SEC("tp_btf/sched_process_exit")
int BPF_PROG(on_thread_exit, struct task_struct *task)
{
    if (task->pid == tracer_pid)
        settings.hold = false;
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
