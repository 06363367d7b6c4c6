/* Copies of the user stack, which user space unwinds. */
#pragma once

#include "events.h"

#define LARGEST_THREAD_STACK (1UL << 28)
#define COROUTINE_STACK_GUESS (32 << 10)

struct stack_copy {
    u64 first_piece;
    u32 tid;
    bool lost;
};

/* Pieces are aligned, so an untouched page costs only its own. */
static long send_stack_piece(u32 index, struct stack_copy *copy)
{
    struct stack_piece *piece = bpf_ringbuf_reserve(&events, sizeof *piece, 0);

    if (!piece) {
        copy->lost = true;
        return 1;
    }
    piece->kind = EVENT_STACK_PIECE;
    piece->tid = copy->tid;
    piece->address = copy->first_piece + (u64)index * STACK_PIECE_BYTES;
    bpf_probe_read_user(piece->bytes, sizeof piece->bytes, (void *)piece->address);
    bpf_ringbuf_submit(piece, BPF_RB_NO_WAKEUP);
    return 0;
}

/* Thread libraries keep the thread's control block at the top of its stack. */
static __always_inline u64 stack_end(const struct thread *thread, u64 sp, u64 control_block)
{
    u64 main_stack = bpf_get_current_task_btf()->mm->start_stack;
    u64 end = thread->tid == thread->pid ? main_stack : control_block;

    if (thread->depth && thread->frames[0].slot - sp < LARGEST_THREAD_STACK)
        return thread->frames[0].slot + sizeof(u64);
    return end - sp < LARGEST_THREAD_STACK ? end : sp + COROUTINE_STACK_GUESS;
}

static __always_inline struct sample_event *begin_sample(struct thread *thread, u32 kind,
                                                         u32 context)
{
    struct pt_regs *regs = (struct pt_regs *)bpf_task_pt_regs(bpf_get_current_task_btf());
    struct sample_event *event = (void *)begin_event(thread, sizeof *event, kind, context);

    if (!event)
        return nullptr;
    event->event.time_ns = bpf_ktime_get_ns();
    __builtin_memcpy(event->earlier_contexts, thread->earlier_contexts,
                     sizeof event->earlier_contexts);
    event->root = thread->depth ? thread->frames[0].function : 0;
    event->site = event->window = event->weight = event->stack_pieces = 0;
    event->in_kernel = event->stack_is_cut = false;
    event->root_slot = thread->depth ? thread->frames[0].slot : thread->site_root_slot;
    event->ip = regs->ip;
    copy_registers(event->registers, regs);
    return event;
}

/* Returns the number of pieces; negative if some were lost. */
VERIFIED_ONCE int send_stack(struct thread *thread)
{
    struct task_struct *task = bpf_get_current_task_btf();
    u64 sp = ((struct pt_regs *)bpf_task_pt_regs(task))->sp, bytes;
    struct stack_copy copy = {.first_piece = sp & ~(STACK_PIECE_BYTES - 1UL)};
    u32 pieces;

    if (!thread)
        return -1;
    copy.tid = thread->tid;
    bytes = stack_end(thread, sp, task->thread.fsbase) - copy.first_piece;
    pieces = ((bytes < MAX_STACK_BYTES ? bytes : MAX_STACK_BYTES) + STACK_PIECE_BYTES - 1) /
             STACK_PIECE_BYTES;
    bpf_loop(pieces, send_stack_piece, &copy, 0);
    if (copy.lost)
        COUNT(counters.lost_events);
    return copy.lost ? -1 : (int)pieces;
}

static __always_inline struct sample_event *begin_event_with_stack(struct thread *thread, u32 kind)
{
    int pieces = send_stack(thread);
    struct sample_event *event = pieces < 0 ? nullptr : begin_sample(thread, kind, 0);

    if (event) {
        event->stack_pieces = pieces;
        event->stack_is_cut = pieces == MAX_STACK_BYTES / STACK_PIECE_BYTES;
    }
    return event;
}
