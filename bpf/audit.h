/*
 * A lock audit. Sites in the lock functions report every operation of a process while its *span*
 * is not 0. The scheduler reports every sleep on a futex, and who ends it, whether or not the sites
 * are in.
 */
#pragma once

#include "hit.h"

#include "bpf/shared/watched.h"

#define VM_SHARED 8
#define FUTEX_COMMAND(operation) ((operation) & 0x7f)
#define LOCK_BYTES 56
#define USUAL_HIT_NS 130
#define FINGERPRINT_BYTES 1024
#define FINGERPRINT_PIECE 64
#define NEAR_CODE (4UL << 20)

enum {
    FUTEX_WAIT,
    FUTEX_LOCK_PI = 6,
    FUTEX_WAIT_BITSET = 9,
    FUTEX_LOCK_PI2 = 13
};

HASH(lock_sites, u32, struct watched_site, 1);
TABLE(lock_stack_keys, u64, 1);

struct known_operation {
    u64 check; /* its key and the stack's together, since two threads may write at once */
    u64 stack_key;
};

TABLE(known_operations, struct known_operation, 1);
TABLE(audit_spans, u64, 1);

static __always_inline u32 span_of(u32 process)
{
    const u64 *span = entry_at(&audit_spans, process % AUDITED_PROCESSES);

    return span ? *span : 0;
}

static __always_inline u64 mix(u64 hash, u64 value)
{
    hash = (hash ^ value) * 0x9e3779b97f4a7c15;
    return hash ^ hash >> 29;
}

static long note_sharing(struct task_struct *task, struct vm_area_struct *area,
                         struct lock_record **record)
{
    if (area->vm_flags & VM_SHARED) {
        (*record)->shared_file = (u64)BPF_CORE_READ(area, vm_file, f_inode);
        (*record)->shared_offset = (area->vm_pgoff << 12) + (*record)->address - area->vm_start;
    }
    return 0;
}

struct fingerprint {
    u64 hash, next, word;
    u64 code, code_size, near;
};

static long add_stack_words(u32 index, struct fingerprint *print)
{
    u32 halves[FINGERPRINT_PIECE / sizeof(u32) + 1] = {};

    bpf_probe_read_user(halves, FINGERPRINT_PIECE, (void *)print->next);
    print->next += FINGERPRINT_PIECE;
    for (u32 i = 0; i < FINGERPRINT_PIECE / sizeof(u32); i++) {
        u64 value = halves[i] | (print->word == sizeof(u64) ? (u64)halves[i + 1] << 32 : 0);
        /* Without a branch, of which the verifier would follow every combination. */
        u64 in_program =
            (s64)((value - print->code - print->code_size) & ~(value - print->code)) >> 63;
        u64 is_near = (s64)((value - print->near - 2 * NEAR_CODE) & ~(value - print->near)) >> 63;

        print->hash += mix(index * FINGERPRINT_PIECE + i, value) & (in_program | is_near);
    }
    return 0;
}

/*
 * Returns a key for the stack, which is sent if it is new; 0 if user space has no use for it. Words
 * that point into the program, or near `code`, are taken for its return addresses.
 */
VERIFIED_ONCE long describe_stack(struct thread *thread, u64 code)
{
    struct task_struct *task = bpf_get_current_task_btf();
    const struct pt_regs *regs = (struct pt_regs *)bpf_task_pt_regs(task);
    struct fingerprint print = {
        .next = regs->sp, .code = task->mm->start_code, .near = code - NEAR_CODE};
    struct sample_event *event;
    u64 *known, key;

    if (!thread)
        return 0;
    print.word = (u16)regs->cs == CODE_SEGMENT_32_BIT ? sizeof(u32) : sizeof(u64);
    print.code_size = task->mm->end_code - print.code;
    bpf_loop(FINGERPRINT_BYTES / FINGERPRINT_PIECE, add_stack_words, &print, 0);
    key = mix(mix(mix(print.hash, regs->ip), regs->sp), thread->process) | 1;
    known = entry_at(&lock_stack_keys, lock_stack_slot(key));
    if (!known || *known == ~key)
        return 0;
    event = *known == key ? nullptr : begin_event_with_stack(thread, EVENT_LOCK_STACK);
    if (event) {
        *known = event->target = key;
        bpf_ringbuf_submit(event, BPF_RB_NO_WAKEUP);
    }
    return key;
}

static __always_inline void find_sharing(struct lock_record *record)
{
    bpf_find_vma(bpf_get_current_task_btf(), record->address, note_sharing, &record, 0);
}

/* An operation on the same lock, from the same place and with the same held, has the same stack. */
static __always_inline void describe_operation(struct thread *thread)
{
    struct locking *lock = &thread->lock;
    u64 key =
        mix(mix(mix(lock->held_hash + thread->process, lock->call.address), lock->return_address),
            lock->slot);
    struct known_operation *known = entry_at(&known_operations, lock_stack_slot(key));

    lock->call.shared_file = 0;
    lock->call.stack_key = known ? known->stack_key : 0;
    if (!known || known->check == (key ^ lock->call.stack_key))
        return;
    lock->was_slow = true;
    find_sharing(&lock->call);
    known->stack_key = lock->call.stack_key = describe_stack(thread, lock->return_address);
    known->check = key ^ lock->call.stack_key;
}

/* Whatever it held or had begun may have ended while the sites were out. */
static __always_inline void enter_span(struct thread *thread, u32 span)
{
    if (thread->lock.span == span)
        return;
    if (thread->lock.span)
        discard_frames(thread);
    thread->lock.span = span;
    thread->lock.call.operation = LOCK_NONE;
    thread->lock.held_count = thread->lock.held_hash = 0;
}

static __always_inline u8 counted_flag(const struct thread *thread)
{
    return thread->depth || !settings.audits_extents ? RECORD_IS_COUNTED : 0;
}

static __always_inline void finish_operation(struct thread *thread, u64 now, s32 result)
{
    struct locking *lock = &thread->lock;

    end_lock_call(thread, now, now - lock->probe_ns, result);
    if (lock_verb(lock->call.operation) < LOCK_CONDITION_WAIT && !result) {
        lock->held_count++;
        lock->held_hash += mix(0, lock->call.address);
    }
    lock->call.operation = LOCK_NONE;
}

/* False for what the operation under way does for itself. */
static __always_inline bool is_new_operation(struct thread *thread, u32 operation, u64 slot,
                                             u64 return_address, u64 now)
{
    struct locking *lock = &thread->lock;
    u64 word = return_address;

    if (!lock->call.operation)
        return true;
    if (slot < lock->slot)
        recipe_read_memory(lock->slot, thread->word, &word);
    if (word == lock->return_address &&
        (slot < lock->slot || (slot == lock->slot && operation != lock->call.operation)))
        return false;
    lock->call.flags |= RECORD_WAS_LEFT;
    finish_operation(thread, now, -1);
    return true;
}

VERIFIED_ONCE int enter_lock_function(struct thread *thread, const struct watched_site *site,
                                      u64 now)
{
    struct locking *lock;
    u64 slot, return_address = 0, address;
    u32 verb, argument;

    if (!thread || !site)
        return 0;
    lock = &thread->lock;
    verb = lock_verb(site->operation);
    argument = verb == LOCK_CONDITION_WAIT;
    slot = thread->machine.now.value[R_SP] + site->slot_offset;
    bpf_probe_read_user(&return_address, thread->word == sizeof(u32) ? sizeof(u32) : sizeof(u64),
                        (void *)slot);
    if (!is_new_operation(thread, site->operation, slot, return_address, now))
        return 0;
    address = thread->machine.now.value[site->argument_registers[argument] % R_GENERAL_COUNT];
    if (thread->word == sizeof(u32))
        recipe_read_memory(slot + (argument + 1) * sizeof(u32), sizeof(u32), &address);
    lock->slot = slot;
    lock->return_address = return_address;
    lock->call.address = address;
    lock->call.flags = counted_flag(thread);
    lock->call.span = lock->span;
    lock->call.site = lock->site;
    describe_operation(thread);
    stamp_lock_record(thread, &lock->call, now, now - lock->probe_ns);
    begin_lock_call(thread, site->operation, settings.events);
    if (verb == LOCK_RELEASE && lock->held_count)
        lock->held_hash = --lock->held_count ? lock->held_hash - mix(0, address) : 0;
    /* These have no sites at their exits. */
    if (verb > LOCK_RELEASE || (verb == LOCK_RELEASE && !settings.events))
        lock->call.operation = LOCK_NONE;
    return 0;
}

static __always_inline void leave_lock_function(struct thread *thread,
                                                const struct watched_exit *exit, u64 now)
{
    struct registers *registers = &thread->machine.now;

    if (exit->is_simple) {
        registers->value[R_SP] += exit->freed_bytes;
        registers->value[R_AX] &= exit->returns_zero - 1UL;
    } else {
        run_recipe(thread, exit->first_op, exit->length);
    }
    if (!register_known(registers, R_SP) || registers->value[R_SP] != thread->lock.slot)
        return;
    if (exit->kind == EXIT_RETURNS && register_known(registers, R_AX)) {
        finish_operation(thread, now, (s32)registers->value[R_AX]);
        return;
    }
    COUNT(counters.lost_locks);
    thread->lock.call.operation = LOCK_NONE;
}

/* Returns whether it is a site of a lock function. Not inlined, for the same reason as run_hook().
 */
[[gnu::noinline]] static bool audit_hit(const struct pt_regs *regs, u64 cookie, bool taken)
{
    u32 id = cookie_site(cookie), span = span_of(cookie_process(cookie));
    const struct watched_site *own = bpf_map_lookup_elem(&lock_sites, &id);
    const struct site *site = entry_at(&sites, id);
    struct task_struct *task = bpf_get_current_task_btf();
    struct thread *thread = thread_of(task) ?: create_thread(task);
    const struct watched_exit *exit;
    u64 now, cost;

    if (!thread || !site)
        return own;
    enter_span(thread, span);
    if (!own || !span || !settings.epoch ||
        is_repeat(thread->lock.site, thread->lock.generation, cookie))
        return own;
    now = bpf_ktime_get_ns();
    thread->lock.site = id;
    thread->lock.generation = cookie_generation(cookie);
    thread->process = cookie_process(cookie);
    take_registers(thread, site, regs);
    thread->lock.was_slow = own->operation && settings.hold && wait_for_event_room();
    if (own->operation)
        enter_lock_function(thread, own, now);
    exit = taken ? &own->exits[1] : &own->exits[0];
    if (exit->kind && thread->lock.call.operation)
        leave_lock_function(thread, exit, now);
    /* The clock is the dearest part of a usual hit. */
    cost = thread->lock.was_slow ? bpf_ktime_get_ns() - now : USUAL_HIT_NS;
    thread->lock.probe_ns += cost + trap_ns(site);
    add_cost(cost < LONGEST_HIT_NS ? cost : LONGEST_HIT_NS);
    thread->in_probe = false;
    return true;
}

struct futex_call {
    u64 address;
    u32 command, value;
    bool has_timeout;
};

/* False if the task is not in that system call. */
static __always_inline bool futex_call_of(struct task_struct *task, struct futex_call *call)
{
    const struct pt_regs *regs = (struct pt_regs *)bpf_task_pt_regs(task);
    u64 number = regs->orig_ax,
        ax_to_di[] = {regs->bx, regs->cx, regs->dx, regs->si, regs->di, regs->r10};

    if ((u16)regs->cs == CODE_SEGMENT_32_BIT) {
        *call = (struct futex_call){(u32)ax_to_di[0], FUTEX_COMMAND(ax_to_di[1]), ax_to_di[2],
                                    (u32)ax_to_di[3]};
        return number == 240 || number == 422;
    }
    *call = (struct futex_call){ax_to_di[4], FUTEX_COMMAND(ax_to_di[3]), ax_to_di[2], ax_to_di[5]};
    return number == 202;
}

static __always_inline bool waits_on_futex(struct task_struct *task, struct futex_call *call)
{
    return futex_call_of(task, call) &&
           (call->command == FUTEX_WAIT || call->command == FUTEX_WAIT_BITSET ||
            call->command == FUTEX_LOCK_PI || call->command == FUTEX_LOCK_PI2);
}

static __always_inline u32 innermost_id(struct task_struct *task)
{
    return id_at_level(task, BPF_CORE_READ(task, thread_pid, level));
}

/* False while user space has not heard of its process. */
static __always_inline bool begin_scheduler_record(struct thread *thread,
                                                   struct lock_record *record, u32 stage, u64 now)
{
    u32 pid = thread->pid, *process = bpf_map_lookup_elem(&followed_pids, &pid);

    if (!process || !*process || !settings.epoch)
        return false;
    thread->process = *process;
    *record = (struct lock_record){
        .stage = stage, .span = thread->lock.span, .weight = 1, .flags = counted_flag(thread)};
    stamp_lock_record(thread, record, now, 0);
    return true;
}

static __always_inline void describe_sleep(struct lock_record *record, struct task_struct *task,
                                           const struct futex_call *futex)
{
    record->address = futex->address;
    record->other_tid = innermost_id(task);
    record->flags |= (futex->has_timeout ? RECORD_IS_TIMED : 0) |
                     (futex->command == FUTEX_WAIT && futex->value == 2 ? RECORD_IS_PLAIN : 0);
}

static __always_inline bool describe_system_call(struct thread *thread, struct lock_record *record)
{
    const struct pt_regs *regs = (struct pt_regs *)bpf_task_pt_regs(bpf_get_current_task_btf());

    record->stack_key = describe_stack(thread, regs->ip);
    if (record->stack_key && record->stage == STAGE_SLEEP)
        find_sharing(record);
    return record->stack_key;
}

VERIFIED_ONCE int report_sleep(struct thread *thread, u64 now)
{
    struct task_struct *task = bpf_get_current_task_btf();
    struct lock_record record;
    struct futex_call futex;
    struct locking *lock;
    bool is_futex, is_seen;

    if (!thread)
        return 0;
    lock = &thread->lock;
    is_futex = waits_on_futex(task, &futex);
    if ((!is_futex && !lock->held_count) ||
        !begin_scheduler_record(thread, &record, STAGE_BLOCK, now))
        return 0;
    is_seen = lock->span && lock->span == span_of(thread->process);
    if (is_futex && is_seen && lock->call.operation &&
        futex.address - lock->call.address <
            (lock->call.operation & LOCK_ON_RWLOCK ? LOCK_BYTES : sizeof(u64))) {
        record = lock->call;
        record.stage = STAGE_SLEEP;
        record.weight = 1;
        record.other_tid = innermost_id(task);
        record.time_ns = lock->call.operation == LOCK_CONDITION_WAIT ? now : record.time_ns;
    } else if (is_futex && !(is_seen && lock->held_count)) {
        record.stage = STAGE_SLEEP;
        record.weight = settings.sleep_mask + 1;
        describe_sleep(&record, task, &futex);
        if (bpf_get_prandom_u32() & (record.weight - 1) || !describe_system_call(thread, &record))
            return 0;
    } else if (!is_seen || !describe_system_call(thread, &record)) {
        return 0;
    }
    lock->is_sleep_reported = record.stage == STAGE_SLEEP;
    lock->sleep_weight = record.weight;
    lock->futex = futex.address;
    send_lock_record(&record);
    add_cost(bpf_ktime_get_ns() - now);
    return 0;
}

VERIFIED_ONCE int report_return_to_cpu(struct thread *thread, u64 now)
{
    struct locking *lock;
    struct lock_record record;

    if (!thread || thread->lock.off_since <= thread->lock.on_since)
        return 0;
    lock = &thread->lock;
    if (lock->is_blocked)
        lock->blocked_ns += now - lock->off_since;
    else
        lock->preempted_ns += now - lock->off_since;
    lock->on_since = now;
    if (lock->is_sleep_reported && begin_scheduler_record(thread, &record, STAGE_WAKE, now)) {
        record.duration_ns = now - lock->off_since;
        record.weight = lock->sleep_weight;
        send_lock_record(&record);
    }
    lock->is_sleep_reported = false;
    return 0;
}

/* Runs in the thread that does the waking, which as a rule is unlocking. */
VERIFIED_ONCE int report_hand_over(struct thread *holder, const struct thread *waiter)
{
    u64 now = bpf_ktime_get_ns(), off_since, off_ns;
    struct lock_record record;
    struct futex_call futex;

    if (!holder || !waiter || !futex_call_of(bpf_get_current_task_btf(), &futex) ||
        (futex.address - waiter->lock.futex) % 4096 ||
        !begin_scheduler_record(holder, &record, STAGE_HAND_OVER, now))
        return 0;
    off_since = holder->lock.off_since > waiter->lock.off_since ? holder->lock.off_since
                                                                : waiter->lock.off_since;
    off_ns = holder->lock.on_since > off_since ? holder->lock.on_since - off_since : 0;
    record.times.blocked_ns = holder->lock.is_blocked ? off_ns : 0;
    record.times.preempted_ns = off_ns - record.times.blocked_ns;
    record.address = futex.address;
    record.other_tid = waiter->tid;
    record.weight = waiter->lock.sleep_weight;
    if (describe_system_call(holder, &record))
        send_lock_record(&record);
    add_cost(bpf_ktime_get_ns() - now);
    return 0;
}

static __always_inline void report_exit(struct thread *thread, struct task_struct *task)
{
    const struct pt_regs *regs = (struct pt_regs *)bpf_task_pt_regs(task);
    u64 number = regs->orig_ax;
    struct lock_record record;

    if (!begin_scheduler_record(thread, &record, STAGE_EXIT, bpf_ktime_get_ns()))
        return;
    /* exit and exit_group */
    if ((u16)regs->cs == CODE_SEGMENT_32_BIT ? number == 1 || number == 252
                                             : number == 60 || number == 231)
        record.flags |= RECORD_IS_VOLUNTARY;
    send_lock_record(&record);
}

/* The scheduler's programs must not allocate, so a thread gets its state in advance. */
static __always_inline struct thread *adopt_thread(struct task_struct *task)
{
    u32 pid = visible_id(task->group_leader);

    return !thread_of(task) && is_visible(task) && bpf_map_lookup_elem(&followed_pids, &pid)
               ? create_thread(task)
               : nullptr;
}

static __always_inline void report_earlier_sleep(struct thread *thread, struct task_struct *task)
{
    const struct pt_regs *regs = (struct pt_regs *)bpf_task_pt_regs(task);
    u64 now = bpf_ktime_get_ns();
    struct lock_record record;
    struct futex_call futex;

    if (!task->__state || task->on_cpu || !waits_on_futex(task, &futex) ||
        !begin_scheduler_record(thread, &record, STAGE_FOUND_ASLEEP, now))
        return;
    describe_sleep(&record, task, &futex);
    record.ip = regs->ip;
    record.sp = regs->sp;
    record.stack_key = regs->bp;
    send_lock_record(&record);
    thread->lock.futex = futex.address;
    thread->lock.sleep_weight = 1;
    thread->lock.off_since = now;
    thread->lock.is_blocked = thread->lock.is_sleep_reported = true;
    /* It may have woken before there was anything to tell it by. */
    if (!*(volatile unsigned int *)&task->__state)
        report_return_to_cpu(thread, now);
}
