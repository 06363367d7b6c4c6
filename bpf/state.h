/* The maps, and what each traced thread carries. */
#pragma once

#include "vmlinux/vmlinux.h"

#include <linux/bpf.h>

#include <bpf/bpf_core_read.h>
#include <bpf/bpf_helpers.h>

#include "bpf/shared/allocators.h"
#include "bpf/shared/evaluator.h"
#include "bpf/shared/frame.h"
#include "bpf/shared/records.h"
#include "bpf/shared/root_calls.h"
#include "bpf/shared/tables.h"

#define MAX_CHAINED_STRETCHES 16
#define CHAINED_RUNS 32
#define INLINE_FRAMES 88
#define CODE_SEGMENT_32_BIT 0x23
#define MAX_LOOP (1 << 23) /* bpf_loop's own limit */

/*
 * The verifier checks a global function once, not at each call. Its pointers may be null, and its
 * result is any number. `weak` keeps clang from knowing better.
 */
#define VERIFIED_ONCE [[gnu::noinline, gnu::weak]]

/* bpf_loop, with one or two rounds inline: a call and its return cost as much as a round. */
#define REPEAT(inline_rounds, limit, callback, argument)                                           \
    do {                                                                                           \
        if (!callback(0, argument) && ((inline_rounds) < 2 || !callback(1, argument)))             \
            bpf_loop(limit, callback, argument, 0);                                                \
    } while (0)

struct run_state {
    /* Where the next run starts: at a site, or if that is 0, at the address. */
    u32 site_way;
    u64 address;
    u32 last_run, next_op, ops_left; /* of the run in hand */
    u32 retries, unsent_accesses;
    u64 frame_slot; /* of the innermost call */
    bool awaits_count;

    /* The chain of the last hit. */
    u64 lookahead; /* its number if it has the lines of lookahead.h, or else 0 */
    u64 bounded_until;
    u32 dirty_lines;
    bool is_out_of_lines, has_predicted;
    u32 next_site, plan_version;
    u32 count, passed, passed_position;
    u32 chain[CHAINED_RUNS]; /* how it begins */
    struct run_event event;
};

struct open_call {
    u64 slot; /* of the root's return address */
    u64 paused_at;
    u64 caller;
    u32 number;
    u8 uncounted, batch; /* calls from `caller` */
    bool pause_blocks;
    u8 sleeper_sent_in[8];
    struct call_summary summary;
};

/* Uprobe programs can be preempted, so all scratch space is here and none is per CPU. */
struct thread {
    u32 depth;       /* frames on the shadow stack */
    u32 shown_depth; /* those that are not silent */
    u32 process, pid, tid;
    u32 epoch;
    u32 lost_events;
    u32 word; /* bytes in a pointer */
    bool in_probe;
    bool inherited; /* the open root call was counted in the parent process */

    /* The clock stands still while the thread is in a probe. */
    s64 clock;
    u64 running_since;
    u64 probe_ns; /* taken off since the clock last moved */
    u64 event_time;
    s32 trap_correction;  /* to the calibrated cost */
    bool after_cheap_hit; /* and nothing else since the clock last moved */

    /* The hit in hand. */
    u32 site, generation, module;
    u32 earlier_contexts[EARLIER_CONTEXTS], closing_site;
    u64 site_sp, site_root_slot;
    stretch_t stretch;
    stretch_t predicted[MAX_CHAINED_STRETCHES]; /* by the last hit, in order */
    u32 predicted_count, predicted_passed;
    bool in_own_frame;
    struct frame_sighting sighting;
    struct frame incoming;
    struct request request;
    struct machine machine;
    struct registers saved;
    u64 loaded;

    /* Off the CPU, since the clock last moved. */
    u64 off_since, blocked_ns, preempted_ns;
    u64 block_reported_at;
    bool is_blocked, is_off_for_tracer, block_is_reported;

    /* A signal that is being delivered, and the depth at which the outermost handler began. */
    u32 signal, signal_depth;
    u64 interrupted_sp;

    /* Once the trace is sampled. */
    bool is_sampled;
    u32 window, root_generation;
    u64 disturbed_ns; /* what sites that come and go have cost this root call */

    /* Timer samples since the clock last moved. */
    u32 own_samples, rival_samples, rival;

    struct locking lock;
    struct allocating allocating;
    struct open_call call;
    struct frame frames[INLINE_FRAMES];
    struct run_state runs;
};

static_assert(sizeof(struct thread) < 8000, "recent kernels cannot allocate larger task storage");

#define TABLE_FIELDS(value_type, capacity)                                                         \
    __uint(type, BPF_MAP_TYPE_ARRAY);                                                              \
    __uint(map_flags, BPF_F_MMAPABLE);                                                             \
    __uint(max_entries, capacity);                                                                 \
    __uint(key_size, sizeof(u32));                                                                 \
    __uint(value_size, sizeof(value_type))

#define TABLE(name, value_type, capacity)                                                          \
    struct {                                                                                       \
        TABLE_FIELDS(value_type, capacity);                                                        \
    } name SEC(".maps")

#define HASH(name, key_type, value_type, capacity)                                                 \
    struct {                                                                                       \
        __uint(type, BPF_MAP_TYPE_HASH);                                                           \
        __uint(map_flags, BPF_F_NO_PREALLOC);                                                      \
        __uint(max_entries, capacity);                                                             \
        __type(key, key_type);                                                                     \
        __type(value, value_type);                                                                 \
    } name SEC(".maps")

#define RING(name, bytes)                                                                          \
    struct {                                                                                       \
        __uint(type, BPF_MAP_TYPE_RINGBUF);                                                        \
        __uint(max_entries, bytes);                                                                \
    } name SEC(".maps")

TABLE(sites, struct site, MAX_SITES);
TABLE(points, struct point, MAX_POINTS);
TABLE(cases, struct table_case, MAX_CASES);
TABLE(functions, struct function_entry, MAX_FUNCTIONS);
TABLE(recipe_ops, struct recipe_op, MAX_RECIPE_OPS);

struct context_chunk {
    TABLE_FIELDS(struct context, CONTEXTS_PER_CHUNK);
} first_contexts SEC(".maps");

struct {
    __uint(type, BPF_MAP_TYPE_ARRAY_OF_MAPS);
    __uint(max_entries, MAX_CONTEXT_CHUNKS);
    __type(key, u32);
    __array(values, struct context_chunk);
} context_chunks SEC(".maps");

HASH(targets, struct process_key, u32, 1 << 17);
HASH(biases, struct process_key, u64, 1 << 15);
HASH(latencies, struct latency_key, u64, 1 << 16);
HASH(deep_frames, struct process_key, struct frame, MAX_DEEP_FRAMES);
HASH(asked, struct request, u32, 1 << 15);
HASH(followed_pids, u32, u32, 1 << 14);

struct parked_extent {
    s64 clock;
    u32 depth, shown_depth, epoch;
};

HASH(parked_extents, struct process_key, struct parked_extent, 1 << 16);

/* What fnbpf has cost the target on each CPU. */
struct {
    __uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
    __uint(max_entries, 1);
    __type(key, u32);
    __type(value, struct cost);
} costs SEC(".maps");

RING(requests, 1 << 18);
RING(events, 1 << 22);

struct {
    __uint(type, BPF_MAP_TYPE_TASK_STORAGE);
    __uint(map_flags, BPF_F_NO_PREALLOC);
    __type(key, int);
    __type(value, struct thread);
} threads SEC(".maps");

struct settings settings;
struct counters counters;
u32 last_context;
u64 has_executed[MAX_PROCESSES / 64]; /* its links outlive a process's exec, but not its plan */

#define COUNT(counter) __sync_fetch_and_add(&(counter), 1)

static __always_inline void *entry_at(void *table, u32 index)
{
    return bpf_map_lookup_elem(table, &index);
}

/* While a link replaces an older one both run for the same trap, the newer first. */
static __always_inline bool is_repeat(u32 last_site, u32 last_generation, u64 cookie)
{
    return last_site == cookie_site(cookie) && last_generation > cookie_generation(cookie);
}

static __always_inline void add_cost(u64 ns)
{
    struct cost *cost = entry_at(&costs, 0);

    /* Not atomic: being preempted just here is too rare to matter to the sum. */
    if (cost)
        cost->running_ns += ns;
}

static __always_inline void add_displaced_time(u64 ns)
{
    struct cost *cost = entry_at(&costs, 0);

    if (cost)
        cost->displaced_ns += ns;
}

static __always_inline struct context *context_at(u32 id)
{
    void *chunk;

    if (id < CONTEXTS_PER_CHUNK) {
        struct context *context = entry_at(&first_contexts, id);

        barrier_var(context); /* merged with the lookup below, neither would be inlined */
        return context;
    }
    chunk = entry_at(&context_chunks, id / CONTEXTS_PER_CHUNK);
    return chunk ? entry_at(chunk, id % CONTEXTS_PER_CHUNK) : nullptr;
}

static __always_inline struct thread *thread_of(struct task_struct *task)
{
    return bpf_task_storage_get(&threads, task, nullptr, 0);
}

/* Sleepable, so it also reads a page that the target has not touched yet. */
static __always_inline bool recipe_read_memory(u64 address, u32 size, u64 *value)
{
    u64 bytes = size;

    *value = 0;
    barrier_var(bytes);
    return bytes <= sizeof *value && !bpf_copy_from_user(value, bytes, (void *)address);
}

static __always_inline struct upid *number_at_level(struct task_struct *task, u32 level)
{
    struct pid *pid = BPF_CORE_READ(task, thread_pid);
    char *numbers = (char *)pid + bpf_core_field_offset(pid->numbers);

    return (void *)numbers + level * bpf_core_type_size(struct upid);
}

static __always_inline u32 id_at_level(struct task_struct *task, u32 level)
{
    struct upid *number = number_at_level(task, level);

    return BPF_CORE_READ(number, nr);
}

/* The task's id in fnbpf's own pid namespace. */
static __always_inline u32 visible_id(struct task_struct *task)
{
    return id_at_level(task, settings.pid_level);
}

static __always_inline u64 namespace_at_our_level(struct task_struct *task)
{
    struct upid *number = number_at_level(task, settings.pid_level);

    return task->thread_pid->level < settings.pid_level ? 0 : (u64)BPF_CORE_READ(number, ns);
}

/* Seen from a sidecar, other containers have the same pids as the target. */
static __always_inline bool is_visible(struct task_struct *task)
{
    return namespace_at_our_level(task) == settings.pid_namespace;
}

static __always_inline struct thread *create_thread(struct task_struct *task)
{
    struct thread *thread = nullptr;

    /* The kernel allocates without waiting, so it fails while another CPU has the allocator. */
    for (int tries = 0; tries < 16 && !thread; tries++)
        thread = bpf_task_storage_get(&threads, task, nullptr, BPF_LOCAL_STORAGE_GET_F_CREATE);
    if (!thread) {
        COUNT(counters.lost_frames);
        return nullptr;
    }
    thread->tid = visible_id(task);
    thread->pid = visible_id(task->group_leader);
    return thread;
}

/* A 32-bit thread has it in the first of its segment descriptors. */
static __always_inline u64 thread_pointer(const struct pt_regs *regs)
{
    struct task_struct *task = bpf_get_current_task_btf();
    u64 descriptor = 0;

    if ((u16)regs->cs != CODE_SEGMENT_32_BIT)
        return task->thread.fsbase;
    bpf_core_read(&descriptor, sizeof descriptor, &task->thread.tls_array);
    return (descriptor >> 16 & 0xffffff) | descriptor >> 56 << 24;
}

static __always_inline void copy_registers(u64 *to, const struct pt_regs *regs)
{
    to[R_AX] = regs->ax;
    to[R_CX] = regs->cx;
    to[R_DX] = regs->dx;
    to[R_BX] = regs->bx;
    to[R_SP] = regs->sp;
    to[R_BP] = regs->bp;
    to[R_SI] = regs->si;
    to[R_DI] = regs->di;
    to[R_8] = regs->r8;
    to[9] = regs->r9;
    to[10] = regs->r10;
    to[11] = regs->r11;
    to[12] = regs->r12;
    to[13] = regs->r13;
    to[14] = regs->r14;
    to[15] = regs->r15;
    to[R_FLAGS] = regs->flags;
    to[R_TLS] = thread_pointer(regs);
}
