/*
 * A hit in an exact trace. Every call, jump and return is followed, so the shadow stack needs no
 * guessing. Whatever is missing is asked for, and the thread waits: a run that has not been
 * compiled, or a site where a recipe has no answer.
 */
#pragma once

#include "hit.h"

#include "bpf/shared/runs.h"

#define STORES_PAST_A_BRANCH 11
#define MAX_RUN_STEPS (4 * CHAINED_RUNS)

TABLE(runs, struct run, 1);
TABLE(site_runs, u64, 1); /* two for each site, as with its stretches */

static __always_inline u32 published_run(struct thread *thread)
{
    struct process_key key = {thread->runs.address | TARGET_AS_RUN, thread->process};
    u32 *id;

    if (thread->runs.site_way) {
        id = entry_at(&site_runs, thread->runs.site_way);
        barrier_var(id); /* merged with the lookup below, it would not be inlined */
        return id ? *id : 0;
    }
    id = bpf_map_lookup_elem(&targets, &key);
    return id ? *id : 0;
}

/* Without the rest of its runs, nothing would tell when the root call ends. */
static __always_inline bool abandon_root_call(struct thread *thread)
{
    if (thread->depth)
        COUNT(counters.abandoned_roots);
    discard_frames(thread);
    return false;
}

static long run_next_exact_op(u32 index, struct recipe_run *recipe)
{
    const struct recipe_op *op = entry_at(&recipe_ops, recipe->first_op + index);

    if (op)
        run_step(&recipe->thread->machine, &recipe->thread->runs.event, op);
    return 0;
}

/* A branch is the cheapest place for a site, so it gets one unless the runs after it have all they
 * need. */
static __always_inline u64 doubts_about_branch(const struct machine *machine)
{
    u32 stores = machine->now.store_count;
    bool is_known = (machine->now.known & GENERAL_REGISTERS) == GENERAL_REGISTERS &&
                    stores <= STORES_PAST_A_BRANCH;

    if (bpf_get_current_task_btf()->signal->nr_threads > 1 || settings.has_company)
        return UNKNOWN_WAY_ON | UNKNOWN_WITH_COMPANY;
    for (u32 i = 0; is_known && i < STORES_PAST_A_BRANCH && i < stores; i++)
        is_known = machine->stores[i].known;
    return is_known ? 0 : UNKNOWN_WAY_ON;
}

static __always_inline void evaluate_run(struct thread *thread, const struct run *run)
{
    struct recipe_run recipe = {thread, run->first_op};
    struct registers *registers = &thread->machine.now;

    run_begin(&thread->runs.event, registers);
    bpf_loop(run->length, run_next_exact_op, &recipe, 0);
    if (run->goes_on && (!register_known(registers, R_TARGET) || !register_known(registers, R_SP) ||
                         thread->runs.count >= CHAINED_RUNS - 2))
        thread->runs.event.unknown |= UNKNOWN_WAY_ON;
    if (run->predicts)
        thread->runs.event.unknown |= doubts_about_branch(&thread->machine);
}

VERIFIED_ONCE int send_run(struct thread *thread)
{
    struct frame *frame = thread ? top_frame(thread) : NULL;
    struct run_event *event;
    const struct run *run;
    u64 size;

    if (!frame)
        return 0;
    event = &thread->runs.event;
    event->kind = EVENT_RUN;
    event->process = thread->process;
    event->tid = thread->tid;
    event->context = frame->context;
    event->depth = thread->shown_depth - 1;
    event->lost_before = thread->lost_events;
    event->time_ns = thread->event_time;
    event->root_slot = thread->frames[0].slot;
    size = __builtin_offsetof(struct run_event, values) +
           event->value_count % MAX_RUN_VALUES * sizeof(u64);
    if (!bpf_ringbuf_output(&events, event, size, BPF_RB_NO_WAKEUP)) {
        thread->lost_events = 0;
        return 0;
    }
    run = entry_at(&runs, event->run);
    size = run && run->access_count ? run->access_count : 1;
    thread->lost_events += size;
    __sync_fetch_and_add(&counters.lost_events, size);
    return 0;
}

/* Ends the calls that have returned. False if the thread leaves the extent or a signal handler. */
VERIFIED_ONCE int leave_finished_calls(struct thread *thread)
{
    struct frame *frame = thread ? top_frame(thread) : NULL;
    u32 keep;
    u64 sp;

    if (!frame)
        return false;
    sp = thread->machine.now.value[R_SP];
    if (frame->slot >= sp)
        return true;
    thread->lock.has_result = register_known(&thread->machine.now, R_AX);
    thread->lock.result = (s32)thread->machine.now.value[R_AX];
    /* A handler may have a stack of its own, which says nothing of the frames below it. */
    keep = thread->signal_depth ? thread->signal_depth - 1 : 0;
    pop_frames(thread, keep, 0, sp - 1, ENDED_ON_TIME);
    return thread->depth > keep;
}

/* Brings the shadow stack past the point that a run has ended with. */
static __always_inline void pass_point(struct thread *thread, const struct run *run)
{
    const struct point *point = entry_at(&points, run->point);
    struct registers *registers = &thread->machine.now;
    struct frame *frame = top_frame(thread);
    u64 sp = registers->value[R_SP];

    if (!point)
        return;
    if (point->kind > POINT_JUMP) {
        change_stacks(thread, point, thread->runs.event.values[VALUE_SP], sp);
        return;
    }
    /* Otherwise the loader is on its way to the callee. */
    if (!frame || (point->flags & POINT_IN_RUNTIME && !(frame->flags & FRAME_RUNTIME)))
        return;
    thread->in_own_frame = frame->slot == sp;
    call_or_jump(thread, run->point, sp + (point->kind == POINT_CALL ? thread->word : 0),
                 registers->value[run->callee_register % R_COUNT]);
}

/* Returns whether there is more to do: the next run, or this one again. */
VERIFIED_ONCE int follow_run(struct thread *thread)
{
    struct run_state *state;
    struct registers *registers;
    const struct run *run;
    u32 id;

    if (!thread)
        return false;
    state = &thread->runs;
    registers = &thread->machine.now;
    id = published_run(thread);
    run = entry_at(&runs, id);
    if (!run || !run->is_live)
        return ask_about(thread, REQUEST_RUN, state->address, state->site_way, 0) ||
               abandon_root_call(thread);
    if (!state->site_way) {
        registers->value[R_BIAS] = state->address - run->address;
        thread->saved = *registers;
    }
    evaluate_run(thread, run);
    if (state->event.unknown && ask_about(thread, REQUEST_SPLIT, state->event.unknown, id, 0) &&
        !*(volatile bool *)&run->is_live) {
        *registers = thread->saved;
        return true;
    }
    state->event.run = id;
    state->chain[state->count++ % CHAINED_RUNS] =
        (struct chained_run){registers->value[R_BIAS], id};
    state->site_way = 0;
    state->address = registers->value[R_TARGET];
    state->awaits_count = run->awaits_count;
    if (!state->awaits_count)
        send_run(thread);
    if (run->is_unseen &&
        machine_load(&thread->machine, registers->value[R_SP], thread->word, &state->address))
        ask_about(thread, REQUEST_RESUME, state->address, 0, 0);
    if (!run->goes_on)
        return false;
    if (state->event.unknown & UNKNOWN_WAY_ON)
        return abandon_root_call(thread);
    if (run->point)
        pass_point(thread, run);
    return leave_finished_calls(thread);
}

static long follow_next_run(u32 index, struct thread **thread)
{
    if (!follow_run(*thread))
        return 1;
    return index == MAX_RUN_STEPS - 1 && !abandon_root_call(*thread);
}

/* Whether a run from before the site was placed has already reported what follows it. */
VERIFIED_ONCE int was_run(struct thread *thread, u64 ip)
{
    for (u32 i = 0; thread && i < CHAINED_RUNS && i < thread->runs.count; i++) {
        const struct run *run = entry_at(&runs, thread->runs.chain[i].run);

        if (run && i >= thread->runs.passed && run_holds(run, ip - thread->runs.chain[i].bias)) {
            thread->runs.passed = i + 1;
            return true;
        }
    }
    return false;
}

/* Returns whether the site's runs are wanted. */
static __always_inline bool place_exact_hit(struct thread *thread, const struct site *site, u64 now)
{
    const struct function_entry *entered = site->enters ? entry_at(&functions, site->enters) : NULL;

    if (entered && (!thread->depth || (thread->signal && entered->flags & FUNCTION_HANDLER))) {
        sight_frame(thread, site);
        return announce_entry(thread, site->enters, thread->depth, now);
    }
    charge_time(thread, now, false);
    return thread->depth ? leave_finished_calls(thread) : site->flags & SITE_SWITCHES;
}

static __always_inline void handle_exact_hit(struct thread *thread, const struct site *site,
                                             const struct pt_regs *regs, bool taken)
{
    struct run_state *state = &thread->runs;
    u64 now = bpf_ktime_get_ns();

    begin_hit(thread, site, regs);
    if (state->awaits_count) {
        run_report(&state->event, regs->cx, regs->ip == state->address);
        send_run(thread);
        state->awaits_count = false;
    }
    if (thread->depth && thread->root_generation != settings.root_generation)
        discard_frames(thread);
    if (!(site->flags & SITE_SPLITS && thread->depth && was_run(thread, regs->ip)) &&
        place_exact_hit(thread, site, now)) {
        state->count = state->passed = 0;
        state->site_way = thread->site * 2 + taken;
        state->address = 0;
        thread->saved = thread->machine.now;
        if (follow_run(thread))
            bpf_loop(MAX_RUN_STEPS, follow_next_run, &thread, 0);
    }
    stop_clock_for_probe(thread, site, now);
    thread->in_probe = false;
}
