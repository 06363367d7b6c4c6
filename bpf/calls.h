/* What happens at a point, and how a prediction goes on from one stretch to the next. */
#pragma once

#include "coroutines.h"
#include "locate.h"
#include "requests.h"
#include "values.h"

struct recipe_run {
    struct thread *thread;
    u32 first_op;
};

static long run_next_op(u32 index, struct recipe_run *run)
{
    const struct recipe_op *op = entry_at(&recipe_ops, run->first_op + index);

    if (op)
        recipe_step(&run->thread->machine, op);
    return 0;
}

VERIFIED_ONCE int run_recipe(struct thread *thread, u32 first_op, u32 length)
{
    struct recipe_run run = {.first_op = first_op};

    if (!thread)
        return 0;
    run.thread = thread;
    bpf_loop(length, run_next_op, &run, 0);
    return 0;
}

/* Brings every register up to the stretch's point. */
static __always_inline void run_full_recipe(struct thread *thread, stretch_t stretch)
{
    if (stretch_full_length(stretch))
        run_recipe(thread, stretch_first_op(stretch) + stretch_brief_length(stretch),
                   stretch_full_length(stretch));
}

struct prediction {
    u64 sp, target;
};

/* Leaves the registers as they were. False if the recipe has no answer. */
static __always_inline bool run_brief_recipe(struct thread *thread, stretch_t stretch,
                                             bool needs_target, struct prediction *prediction)
{
    struct registers *registers = &thread->machine.now;
    bool known;

    if (stretch_brief_length(stretch)) {
        registers_copy(&thread->saved, registers);
        run_recipe(thread, stretch_first_op(stretch), stretch_brief_length(stretch));
    }
    *prediction = (struct prediction){registers->value[R_SP], registers->value[R_TARGET]};
    known =
        register_known(registers, R_SP) && (!needs_target || register_known(registers, R_TARGET));
    if (stretch_brief_length(stretch))
        registers_copy(registers, &thread->saved);
    return known;
}

static __always_inline bool ask_about(struct thread *thread, u32 kind, u64 subject, u32 point,
                                      u32 needs)
{
    thread->request = (struct request){
        .subject = subject,
        .process = thread->process,
        .point = point,
        .waiting_point = needs & NEED_EXIT ? thread->incoming.point : 0,
        .kind = kind,
        .needs = needs,
    };
    return ask(&thread->request);
}

/* Has the point probed directly. Unless the thread can wait for that, this pass is missed. */
static __always_inline void give_up_on(struct thread *thread, u32 point)
{
    if (thread->predicted_count &&
        stretch_point(thread->predicted[(thread->predicted_count - 1) % MAX_CHAINED_STRETCHES]) ==
            point)
        thread->predicted_count--;
    if (!ask_about(thread, REQUEST_PROBE, 0, point, 0) || !settings.hold)
        COUNT(counters.missed_calls);
}

static __always_inline u32 flags_for(const struct function_entry *function)
{
    return (function->flags & FUNCTION_LEAF ? FRAME_OPAQUE : 0) |
           (function->flags & FUNCTION_RUNTIME ? FRAME_RUNTIME : 0) |
           (function->flags & FUNCTION_CALLS_BACK ? FRAME_CALLS_BACK : 0) |
           (function->flags & FUNCTION_SLOW_START ? FRAME_SLOW : 0);
}

/* Functions that tail-call each other for ever use no stack, so neither may we. */
VERIFIED_ONCE int pop_tail_frames(struct thread *thread)
{
    for (int i = 0; thread && i < 8; i++) {
        struct frame *top = top_frame(thread);

        if (!top || !(top->flags & FRAME_TAIL))
            break;
        pop_frame(thread, ENDED_ON_TIME);
    }
    return 0;
}

static __always_inline bool count_in_context(struct thread *thread, struct context_key key)
{
    struct frame *incoming = &thread->incoming;
    u32 id = context_find(key, thread->process);
    struct context *edge = id ? context_at(id) : nullptr, *context = edge;

    if (edge && edge->folds_to != id)
        context = context_at(edge->folds_to);
    if (!context)
        return false;
    COUNT(edge->calls);
    incoming->edge = id;
    incoming->context = edge->folds_to;
    incoming->level = context->depth;
    if (context->depth >= settings.max_depth)
        incoming->flags |= FRAME_OPAQUE;
    if (incoming->flags & FRAME_TAIL && edge->folds_to != id)
        pop_tail_frames(thread);
    return true;
}

/* Counts thread->incoming as a call from the context `parent`, and pushes it. */
VERIFIED_ONCE int count_call(struct thread *thread, u32 parent, u32 point, u64 callee)
{
    if (!thread)
        return false;
    thread->incoming.context = parent;
    if (!(thread->incoming.flags & FRAME_SILENT) &&
        !count_in_context(thread, (struct context_key){parent, point, callee})) {
        COUNT(counters.lost_contexts);
        thread->incoming.flags |= FRAME_SILENT | FRAME_OPAQUE;
        if (!parent)
            return false;
    }
    return push_frame(thread);
}

/* Fills thread->incoming with what the caller decides, and returns what the callee must show. */
static __always_inline u32 prepare_incoming(struct thread *thread, struct frame *caller,
                                            u32 point_id, const struct point *point, u64 sp)
{
    struct frame *incoming = &thread->incoming;
    bool silent = caller->flags & FRAME_OPAQUE;

    *incoming = (struct frame){.flags = silent ? FRAME_SILENT | FRAME_OPAQUE : 0};
    if (point->kind == POINT_CALL) {
        incoming->slot = sp - thread->word;
        incoming->return_address = point->return_address + thread->machine.now.value[R_BIAS];
        incoming->point = point_id;
        if (point->continuation &&
            (!(point->flags & POINT_THEN_RETURNS) || caller->flags & FRAME_WANTS_EXIT))
            incoming->flags |= FRAME_WANTS_EXIT;
    } else if (thread->in_own_frame) {
        incoming->slot = caller->slot;
        incoming->return_address = caller->return_address;
        incoming->point = caller->point;
        incoming->flags |= FRAME_TAIL | (caller->flags & FRAME_WANTS_EXIT);
    } else {
        incoming->slot = sp;
        recipe_read_memory(sp, thread->word, &incoming->return_address);
    }
    return (incoming->flags & FRAME_WANTS_EXIT ? NEED_EXIT : 0) |
           (!silent && caller->level + 1U < settings.max_depth ? NEED_CALLS : 0);
}

/* Returns the function at `target`, or 0 if user space has not said yet. */
static __always_inline u32 identify_target(struct thread *thread, u64 target, u32 point, u32 needs)
{
    struct process_key key = {target, thread->process};
    u32 *function = bpf_map_lookup_elem(&targets, &key);

    if (!function && ask_about(thread, REQUEST_TARGET, target, point, needs))
        function = bpf_map_lookup_elem(&targets, &key);
    return function ? *function : 0;
}

/* Returns the needs that the function still lacks after asking for them. */
static __always_inline u32 ensure_needs(struct thread *thread, u32 id,
                                        const struct function_entry *function, u32 needs)
{
    const struct point *waiting;

    if (!(needs & ~function->provides))
        return 0;
    ask_about(thread, REQUEST_NEEDS, id, 0, needs & ~function->provides);
    waiting = entry_at(&points, thread->incoming.point);
    /* The answer may have been to probe what follows the call instead. */
    if (waiting && thread->incoming.point && !waiting->continuation)
        needs &= ~NEED_EXIT;
    return needs & ~function->provides;
}

static __always_inline bool move_to_module(struct thread *thread, u32 module)
{
    struct process_key key = {module, thread->process};
    u64 *bias;

    if (module == thread->module)
        return true;
    bias = bpf_map_lookup_elem(&biases, &key);
    if (!bias)
        return false;
    thread->module = module;
    thread->machine.now.value[R_BIAS] = *bias;
    return true;
}

/* Pushes the frame of a known function and goes on into it. */
static __always_inline int enter_function(struct thread *thread, stretch_t stretch, u32 parent,
                                          u64 callee, const struct function_entry *function)
{
    struct frame *incoming = &thread->incoming;
    stretch_t entry;

    incoming->function = callee;
    incoming->flags |= flags_for(function);
    entry = callee & CALLEE_UNPROBED ? 0 : function->entry;
    if (entry || function->lock_operation)
        run_full_recipe(thread, stretch);
    if (function->lock_operation && lock_call_begin(thread, function->lock_operation, parent))
        incoming->flags |= FRAME_LOCK;
    if (!count_call(thread, parent, stretch_point(stretch), callee) || !entry)
        return 0;
    if (!move_to_module(thread, function->module))
        return COUNT(counters.missed_calls);
    register_set(&thread->machine.now, R_SP, incoming->slot, true);
    machine_store(&thread->machine, incoming->slot, thread->word, incoming->return_address, true);
    thread->in_own_frame = true;
    thread->stretch = entry;
    return 0;
}

/* Counts a call that is sure to return at once, and goes on with what does not depend on it. */
static __always_inline int run_past_call(struct thread *thread, u32 parent, u32 point_id,
                                         const struct point *point)
{
    struct registers *registers = &thread->machine.now;

    thread->incoming.function = point->callee;
    if (count_call(thread, parent, point_id, point->callee))
        pop_frame(thread, ENDED_ON_TIME);
    for (int i = EARLIER_CONTEXTS - 1; i > 1; i--)
        thread->earlier_contexts[i] = thread->earlier_contexts[i - 1];
    thread->earlier_contexts[1] = thread->incoming.context;
    registers->known &= ~(GENERAL_REGISTERS | REGISTER_BIT(R_FLAGS));
    register_set(registers, R_SP, thread->incoming.slot + thread->word, true);
    forget_stores(registers);
    thread->stretch = point->continuation;
    return 0;
}

static __always_inline void set_slow(struct frame *frame, bool slow)
{
    frame->flags = (frame->flags & ~FRAME_SLOW) | (slow ? FRAME_SLOW : 0);
}

static __always_inline int call_or_jump(struct thread *thread, stretch_t stretch, u64 sp,
                                        u64 target)
{
    u32 point_id = stretch_point(stretch), needs, missing, parent;
    const struct point *point = entry_at(&points, point_id);
    struct frame *caller = top_frame(thread);
    const struct function_entry *function;
    bool in_runtime;
    u64 callee;

    if (!caller || !point)
        return 0;
    in_runtime = point->flags & POINT_IN_RUNTIME;
    needs = prepare_incoming(thread, caller, point_id, point, sp);
    callee = point->callee ?: identify_target(thread, target, point_id, needs);
    function = entry_at(&functions, callee);
    if (callee & TARGET_IS_LABEL || !function) {
        set_slow(caller, true);
        return 0;
    }
    if (point->flags & POINT_RUNS_ON && !(function->provides & (NEED_EXIT | NEED_ENTRY))) {
        set_slow(caller, point->flags & POINT_SLOW_AFTER);
        return run_past_call(thread, caller->context, point_id, point);
    }
    missing = callee ? ensure_needs(thread, callee, function, needs) : needs;
    if (in_runtime && (!callee || function->flags & FUNCTION_RUNTIME)) {
        /* The runtime calling itself is part of the same library call. */
        if (missing)
            COUNT(counters.missed_calls);
        return 0;
    }
    if (missing & NEED_EXIT && thread->incoming.point)
        COUNT(counters.missed_calls);
    set_slow(caller, in_runtime || point->flags & POINT_SLOW_AFTER);
    parent = caller->context;
    if (!callee || missing & NEED_CALLS)
        thread->incoming.flags |= FRAME_OPAQUE | FRAME_SLOW;
    if (!callee)
        return count_call(thread, parent, point_id, target | CALLEE_IS_ADDRESS);
    return enter_function(thread, stretch, parent,
                          callee | (missing & NEED_CALLS ? CALLEE_UNPROBED : 0), function);
}

VERIFIED_ONCE int return_from_function(struct thread *thread, stretch_t stretch, u32 popped_bytes)
{
    struct frame *frame = thread ? top_frame(thread) : nullptr;
    const struct point *call = frame ? entry_at(&points, frame->point) : nullptr;
    const struct function_entry *caller = call ? entry_at(&functions, call->function) : nullptr;
    struct registers *registers;
    stretch_t continuation;

    if (!caller || !thread->in_own_frame)
        return 0;
    registers = &thread->machine.now;
    continuation = frame->flags & FRAME_WANTS_EXIT && !settings.sampled ? call->continuation : 0;
    if (continuation || frame->flags & FRAME_LOCK || gives_root_result(thread, frame)) {
        run_full_recipe(thread, stretch);
        if (gives_root_result(thread, frame))
            read_values(thread, thread->frames[0].function, true);
        thread->lock.has_result = register_known(registers, R_AX);
        thread->lock.result = (s32)registers->value[R_AX];
        register_set(registers, R_SP, frame->slot + thread->word + popped_bytes, true);
        registers->value[R_BIAS] = frame->return_address - call->return_address;
        thread->module = caller->module;
    }
    pop_frames(thread, 0, frame->slot, frame->slot, ENDED_ON_TIME);
    thread->stretch = continuation;
    return 0;
}

/* longjmp or the unwinder is about to make `sp` the stack pointer. */
VERIFIED_ONCE int escape_to(struct thread *thread, u64 sp)
{
    struct frame *frame = thread ? top_frame(thread) : nullptr;

    /* A handler may have a stack of its own, which can lie anywhere. */
    if (frame && thread->signal_depth && sp < frame->slot)
        pop_to_depth(thread, thread->signal_depth - 1, ENDED_UNWOUND);
    pop_frames(thread, 0, 0, sp - 1, ENDED_UNWOUND);
    frame = thread ? top_frame(thread) : nullptr;
    if (frame)
        set_slow(frame, true);
    return 0;
}

static __always_inline void change_stacks(struct thread *thread, const struct point *point,
                                          u64 old_sp, u64 new_sp)
{
    if (point->kind == POINT_ESCAPE)
        escape_to(thread, new_sp + thread->word * !!(point->flags & POINT_THEN_POPS));
    else if (thread->depth && new_sp >= old_sp && new_sp <= thread->frames[0].slot)
        escape_to(thread, new_sp);
    else
        switch_coroutine(thread, old_sp, new_sp);
}

static __always_inline void jump_through_table(struct thread *thread, stretch_t stretch,
                                               struct point *point, struct prediction jump)
{
    struct registers *registers = &thread->machine.now;
    u64 label = jump.target - registers->value[R_BIAS];
    const struct table_case *found = entry_at(&cases, case_place(label));

    point->passes++;
    if (!found || found->label != label || found->module != thread->module || !found->stretch)
        return;
    point->cases_taken++;
    run_full_recipe(thread, stretch);
    register_set(registers, R_SP, jump.sp, true);
    register_set(registers, R_FLAGS, 0, false);
    thread->stretch = found->stretch;
}

/* Acts on thread->stretch, and leaves there the one that follows, if any. */
VERIFIED_ONCE int follow_stretch(struct thread *thread)
{
    struct frame *frame = thread ? top_frame(thread) : nullptr;
    struct prediction next = {};
    struct point *point;
    stretch_t stretch;

    if (!thread)
        return false;
    stretch = thread->stretch;
    thread->stretch = 0;
    point = entry_at(&points, stretch_point(stretch));
    if (!point || (settings.sampled && point->kind == POINT_CALL))
        return false;
    if (point->kind == POINT_LOOP) {
        if (frame)
            frame->flags &= ~FRAME_ENTERED;
    } else if (point->kind == POINT_RETURN) {
        return_from_function(thread, stretch, point->popped_bytes);
    } else if (!run_brief_recipe(thread, stretch, point_needs_target(point), &next)) {
        give_up_on(thread, stretch_point(stretch));
    } else if (point->kind <= POINT_JUMP) {
        call_or_jump(thread, stretch, next.sp, next.target);
    } else if (point->kind == POINT_TABLE) {
        jump_through_table(thread, stretch, point, next);
    } else {
        change_stacks(thread, point, next.target, next.sp);
    }
    return thread->stretch != 0;
}

static __always_inline void note_prediction(struct thread *thread)
{
    thread->predicted[thread->predicted_count++ % MAX_CHAINED_STRETCHES] = thread->stretch;
}

static long follow_next(u32 index, struct thread **thread)
{
    note_prediction(*thread);
    return !follow_stretch(*thread);
}

static __always_inline void follow_stretches(struct thread *thread, const struct site *site)
{
    if (!(site->flags & SITE_IN_ITS_STRETCH))
        note_prediction(thread);
    if (!thread->stretch || !follow_stretch(thread))
        return;
    bpf_loop(MAX_CHAINED_STRETCHES - 1, follow_next, &thread, 0);
    if (thread->stretch && thread->depth)
        give_up_on(thread, stretch_point(thread->stretch));
}
