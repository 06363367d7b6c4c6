/*
 * Calls of malloc, mmap and their kin, in any thread. The end of a block is reported before the
 * allocator has it back, and its start once the allocator has given it up, so the records of all
 * threads are in a true order. None of this touches the shadow stack.
 */
#pragma once

#include "hit.h"

HASH(allocator_sites, u32, struct watched_site, MAX_ALLOCATOR_SITES);

/* Leaves half of the ring to events that count calls, unless the thread can wait for room. */
static __always_inline struct allocation_record *begin_allocation_record(u32 operation, u32 process,
                                                                         u32 stack_bytes)
{
    struct allocation_record *record = nullptr;
    u32 losses = settings.lost_allocations;

    if (settings.hold || !settings.allowance_divisor ||
        bpf_ringbuf_query(&events, BPF_RB_AVAIL_DATA) <
            bpf_ringbuf_query(&events, BPF_RB_RING_SIZE) / 2)
        record = bpf_ringbuf_reserve(&events, sizeof *record + stack_bytes, 0);
    if (!record) {
        COUNT(settings.lost_allocations);
        return nullptr;
    }
    *record = (struct allocation_record){
        .kind = EVENT_ALLOCATION, .operation = operation, .process = process, .losses = losses};
    record->began_ns = record->ended_ns = bpf_ktime_get_ns();
    return record;
}

static __always_inline void report_plainly(u32 operation, u32 process, u64 address, u64 size)
{
    struct allocation_record *record = begin_allocation_record(operation, process, 0);

    if (!record)
        return;
    record->address = address;
    record->size = size;
    bpf_ringbuf_submit(record, BPF_RB_NO_WAKEUP);
}

static __always_inline void report_fork(u32 parent_pid, u32 child_pid)
{
    const u32 *parent = bpf_map_lookup_elem(&followed_pids, &parent_pid);

    if (parent && settings.tracking)
        report_plainly(ALLOCATOR_FORK, *parent, child_pid, 0);
}

/* Of the block in the call's first argument. */
VERIFIED_ONCE int report_release(const struct allocator_call *call, u32 process)
{
    struct allocation_record *record;

    if (!call || !call->arguments[0])
        return 0;
    record = begin_allocation_record(
        tracking_for(call->operation) == TRACK_BLOCKS ? ALLOCATOR_FREE : ALLOCATOR_MUNMAP, process,
        0);
    if (!record)
        return 0;
    record->began_ns = call->began_ns;
    record->released = call->arguments[0];
    record->released_size = call->arguments[1];
    bpf_ringbuf_submit(record, BPF_RB_NO_WAKEUP);
    return 0;
}

/* A call that an exception or longjmp has left is still on record. */
static __always_inline bool is_inside(const struct allocator_call *call, u64 slot, u32 word)
{
    u64 return_address;

    return call->operation && slot < call->slot &&
           recipe_read_memory(call->slot, word, &return_address) &&
           return_address == call->return_address;
}

static __always_inline void send_block(struct thread *thread, const struct allocator_call *call,
                                       u64 address, u64 size, u32 stack_bytes)
{
    struct allocation_record *record =
        begin_allocation_record(call->operation, thread->allocating.process, stack_bytes);
    u64 first_piece = call->slot & ~(ALLOCATION_STACK_PIECE - 1UL);

    if (!record)
        return;
    record->is_nested = call->is_nested;
    record->protection = call->arguments[2];
    record->map_flags = call->arguments[3];
    record->began_ns = call->began_ns;
    record->released = resizes(call->operation) ? call->arguments[0] : 0;
    record->released_size = call->arguments[1];
    record->address = address;
    record->size = size;
    record->slot = call->slot;
    record->return_address = call->return_address;
    record->frame_pointer = call->frame_pointer;
    /* In pieces, because the stack may end before the copy does. */
    for (u32 at = 0; at < stack_bytes; at += ALLOCATION_STACK_PIECE)
        bpf_probe_read_user(record->stack + at, ALLOCATION_STACK_PIECE, (void *)first_piece + at);
    bpf_ringbuf_submit(record, BPF_RB_NO_WAKEUP);
}

static __always_inline u64 size_asked_for(const struct allocator_call *call)
{
    switch (call->operation) {
    case ALLOCATOR_MALLOC:
        return call->arguments[0];
    case ALLOCATOR_CALLOC:
        return call->arguments[0] * call->arguments[1];
    case ALLOCATOR_REALLOCARRAY:
        return call->arguments[1] * call->arguments[2];
    case ALLOCATOR_POSIX_MEMALIGN:
    case ALLOCATOR_MREMAP:
        return call->arguments[2];
    default:
        return call->arguments[1];
    }
}

/* Reads a word as it will be once the last recipe's instructions have run. 0 if not known. */
VERIFIED_ONCE long predicted_word(struct thread *thread, u64 address)
{
    u64 value = 0;

    return thread && machine_load(&thread->machine, address, thread->word, &value) ? value : 0;
}

VERIFIED_ONCE int report_result(struct thread *thread, const struct allocator_call *call,
                                u64 result)
{
    u64 size;

    if (!thread || !call)
        return 0;
    size = size_asked_for(call);
    if (tracking_for(call->operation) == TRACK_MAPPINGS) {
        if (result != cut_to_size(~0UL, thread->word))
            send_block(thread, call, result, size, MAPPING_STACK_BYTES);
        return 0;
    }
    if (call->operation == ALLOCATOR_POSIX_MEMALIGN)
        result = (u32)result ? 0 : predicted_word(thread, call->arguments[0]);
    else if (call->operation == ALLOCATOR_XALLOCX)
        result = result >= size ? call->arguments[0] : 0;
    if (result)
        send_block(thread, call, result, size, BLOCK_STACK_BYTES);
    else if (resizes(call->operation) && !size)
        report_release(call, thread->allocating.process);
    return 0;
}

/* There is one open call of each kind: malloc may call mmap, and its other calls add nothing. */
static __always_inline struct allocator_call *open_call(struct thread *thread, u32 tracking)
{
    return tracking == TRACK_BLOCKS ? &thread->allocating.block : &thread->allocating.mapping;
}

VERIFIED_ONCE int enter_allocator(struct thread *thread, const struct watched_site *site)
{
    struct allocator_call *call;
    const u64 *registers;
    u32 word;

    if (!thread || !site)
        return 0;
    registers = thread->machine.now.value;
    word = thread->word;
    call = &thread->allocating.entering;
    call->operation = site->operation;
    call->slot = registers[R_SP] + site->slot_offset;
    call->frame_pointer = registers[R_BP];
    for (u64 i = 0; i < WATCHED_ARGUMENTS; i++) {
        call->arguments[i] = registers[site->argument_registers[i] % R_GENERAL_COUNT];
        if (word == sizeof(u32))
            recipe_read_memory(call->slot + (i + 1) * sizeof(u32), word, &call->arguments[i]);
    }
    if (only_releases(call->operation))
        return report_release(call, thread->allocating.process);
    call->is_nested =
        settings.tracking == TRACK_BLOCKS && is_inside(&thread->allocating.block, call->slot, word);
    if (call->is_nested && site->tracking == TRACK_BLOCKS)
        return resizes(call->operation) && report_release(call, thread->allocating.process);
    recipe_read_memory(call->slot, word, &call->return_address);
    *open_call(thread, site->tracking) = *call;
    return 0;
}

VERIFIED_ONCE int leave_allocator(struct thread *thread, const struct watched_exit *exit,
                                  u32 tracking)
{
    struct allocator_call *call;
    struct registers *registers;
    u32 result;

    if (!thread || !exit)
        return 0;
    call = open_call(thread, tracking);
    registers = &thread->machine.now;
    if (!call->operation)
        return 0;
    run_recipe(thread, exit->first_op, exit->length);
    if (!register_known(registers, R_SP) || registers->value[R_SP] != call->slot)
        return 0;
    result = exit->kind == EXIT_RETURNS ? R_AX : R_DI;
    if (exit->kind == EXIT_RETURNS_ARGUMENT && thread->word == sizeof(u32))
        register_set(registers, R_DI, predicted_word(thread, call->slot + sizeof(u32)), true);
    if (exit->kind != EXIT_UNSEEN && register_known(registers, result))
        report_result(thread, call, cut_to_size(registers->value[result], thread->word));
    else if (resizes(call->operation))
        report_release(call, thread->allocating.process);
    call->operation = ALLOCATOR_NONE;
    return 0;
}

/* The allowance is kept as the time up to which it has been spent. Races only blur it a little. */
VERIFIED_ONCE int spend_allowance(u64 now, u64 cost, u32 tracking)
{
    u64 saved_since = now - settings.allowance_saved_ns;
    struct request request = {.kind = REQUEST_LESS_TRACKING};

    if ((s64)(counters.allowance_spent_until - saved_since) < 0)
        counters.allowance_spent_until = saved_since;
    counters.allowance_spent_until += cost * settings.allowance_divisor;
    counters.tracking_ns += cost;
    if ((s64)(counters.allowance_spent_until - now) <= 0 || settings.tracking != tracking)
        return 0;
    /* The record first: whatever goes unreported must come after it. */
    report_plainly(ALLOCATOR_GIVE_UP, 0, 0, tracking - 1);
    counters.allowance_spent_until = now - settings.allowance_saved_ns / 4;
    settings.tracking = tracking - 1;
    send_request(&request);
    return 0;
}

/* Not inlined, for the same reason as run_hook(). */
[[gnu::noinline]] static void track_allocation(const struct pt_regs *regs, u64 cookie, bool taken)
{
    u32 id = cookie_site(cookie), tracking = settings.tracking;
    const struct watched_site *own = bpf_map_lookup_elem(&allocator_sites, &id);
    const struct site *site = entry_at(&sites, id);
    struct task_struct *task = bpf_get_current_task_btf();
    const struct watched_exit *exit;
    struct thread *thread;
    u64 arrived, began, cost;

    if (!site || !own || own->tracking > tracking)
        return;
    thread = thread_of(task) ?: create_thread(task);
    if (!thread) {
        COUNT(settings.lost_allocations);
        return;
    }
    if (is_repeat(thread->allocating.site, thread->allocating.generation, cookie))
        return;
    thread->allocating.site = id;
    thread->allocating.generation = cookie_generation(cookie);
    thread->allocating.process = cookie_process(cookie);
    arrived = bpf_ktime_get_ns();
    begin_hit(thread, site, regs);
    wait_for_event_room();
    began = thread->allocating.entering.began_ns = settings.hold ? bpf_ktime_get_ns() : arrived;
    if (own->operation)
        enter_allocator(thread, own);
    exit = taken ? &own->exits[1] : &own->exits[0];
    if (exit->kind)
        leave_allocator(thread, exit, own->tracking);
    cost = bpf_ktime_get_ns() - began;
    thread->running_since += thread->running_since ? began - arrived + cost : 0;
    cost = cost < LONGEST_HIT_NS ? cost : LONGEST_HIT_NS;
    add_cost(cost);
    if (settings.allowance_divisor)
        spend_allowance(began, cost + trap_ns(site), tracking);
    thread->in_probe = false;
}
