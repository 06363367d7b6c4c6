/*
 * A hit in an exact trace. Every call, jump and return is followed, so the shadow stack needs no
 * guessing. Whatever is missing is asked for, and the thread waits: a run that has not been
 * compiled, or a site where a recipe has no answer.
 */
#pragma once

#include "chains.h"
#include "hit.h"

#define MAX_RETRIES 64 /* of one run */
#define ADVANCES_IN_A_ROUND 8

u64 last_lookahead;
u32 lone_thread; /* the one that has the lines */

/* The thread will need less time for these runs than it took to work them out. */
static __always_inline void bound_time_of_runs(struct thread *thread, const struct frame *frame)
{
    struct context *context = context_at(frame->context);
    u64 now = bpf_ktime_get_ns();

    if (context)
        context->lookahead_ns += now - thread->runs.bounded_until;
    thread->runs.bounded_until = now;
}

VERIFIED_ONCE int send_runs(struct thread *thread)
{
    struct frame *frame = thread ? top_frame(thread) : nullptr;
    struct run_event *event;
    u64 words, lost;

    if (!thread)
        return 0;
    event = &thread->runs.event;
    words = event->word_count;
    lost = thread->runs.unsent_accesses ?: 1;
    thread->runs.unsent_accesses = event->word_count = 0;
    if (!frame || !words)
        return 0;
    barrier_var(words); /* 6.1 cannot follow the two checks merged into one */
    if (words > sizeof event->words / sizeof(u64))
        return 0;
    if (thread->runs.count > CHAINED_RUNS) {
        wait_for_event_room();
        bound_time_of_runs(thread, frame);
    }
    event->kind = EVENT_RUN;
    event->process = thread->process;
    event->tid = thread->tid;
    event->context = frame->context;
    event->depth = thread->shown_depth - 1;
    event->lost_before = thread->lost_events;
    event->time_ns = thread->event_time;
    event->root_slot = thread->frames[0].slot;
    if (bpf_ringbuf_output(&events, event,
                           __builtin_offsetof(struct run_event, words) + words * sizeof(u64),
                           BPF_RB_NO_WAKEUP)) {
        thread->lost_events += lost;
        __sync_fetch_and_add(&counters.lost_events, lost);
    } else {
        thread->lost_events = 0;
    }
    return 0;
}

/* Without the rest of its runs, nothing would tell when the root call ends. */
static __always_inline bool abandon_root_call(struct thread *thread)
{
    send_runs(thread);
    if (thread->depth)
        COUNT(counters.abandoned_roots);
    discard_frames(thread);
    return false;
}

/* Ends the calls that have returned. False if the thread leaves the extent or a signal handler. */
VERIFIED_ONCE int leave_finished_calls(struct thread *thread)
{
    struct frame *frame = thread ? top_frame(thread) : nullptr;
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
        change_stacks(thread, point, thread->saved.value[R_SP], sp);
        return;
    }
    /* Otherwise the loader is on its way to the callee. */
    if (!frame || (point->flags & POINT_IN_RUNTIME && !(frame->flags & FRAME_RUNTIME)))
        return;
    thread->in_own_frame = frame->slot == sp;
    make_room_for_contexts();
    call_or_jump(thread, run->point, sp + (point->kind == POINT_CALL ? thread->word : 0),
                 registers->value[run->callee_register % R_COUNT]);
}

static __always_inline void note_innermost_frame(struct thread *thread)
{
    struct frame *frame = top_frame(thread);

    thread->runs.frame_slot = frame ? frame->slot : 0;
}

/* Does what advance_chain() has left. Returns whether there is a next run, or this one again. */
VERIFIED_ONCE int settle_run(struct thread *thread, u32 outcome)
{
    struct run_state *state;
    const struct run *run;
    u64 unknown = 0;

    if (!thread)
        return false;
    state = &thread->runs;
    run = entry_at(&runs, state->last_run);
    if (!run || state->retries++ > MAX_RETRIES || !settings.epoch)
        return abandon_root_call(thread);
    if (outcome == RUN_IS_MISSING)
        return ask_about(thread, REQUEST_RUN, state->address, state->site_way, 0) ||
               abandon_root_call(thread);
    if (outcome == RUN_IS_IN_DOUBT) {
        unknown = record_in_hand(state)->unknown;
        if (ask_about(thread, REQUEST_SPLIT, unknown, state->last_run, 0) &&
            !*(volatile bool *)&run->is_live) {
            registers_copy(&thread->machine.now, &thread->saved);
            return true;
        }
        accept_run(thread, run);
    }
    state->awaits_count = run->awaits_count;
    if (!state->awaits_count)
        send_runs(thread);
    if (run->is_unseen && load_ahead(thread, thread->machine.now.value[R_SP], thread->word))
        ask_about(thread, REQUEST_RESUME, thread->loaded, 0, 0);
    state->next_site = run->next_site;
    if (!run->goes_on)
        return false;
    if (unknown & UNKNOWN_WAY_ON)
        return abandon_root_call(thread);
    if (run->point)
        pass_point(thread, run);
    if (!leave_finished_calls(thread))
        return false;
    note_innermost_frame(thread);
    return true;
}

static __always_inline bool follow_chain(struct thread *thread)
{
    u32 outcome = RUN_GOES_ON;

    for (int i = 0; i < ADVANCES_IN_A_ROUND && outcome == RUN_GOES_ON; i++)
        outcome = advance_chain(thread);
    return outcome == RUN_GOES_ON || settle_run(thread, outcome);
}

static long follow_chain_further(u32 index, struct thread **thread)
{
    if (!follow_chain(*thread))
        return 1;
    return index == MAX_LOOP - 1 && !abandon_root_call(*thread);
}

struct passed_search {
    struct thread *thread;
    const struct site *site;
    u32 at;
    bool found;
};

static long find_passed_site(u32 index, struct passed_search *search)
{
    struct run_state *state = &search->thread->runs;
    const u32 *id = search->at < state->count ? chain_entry(state, search->at) : nullptr;
    const struct run *run = id ? entry_at(&runs, *id) : nullptr;
    u32 position;

    if (!run)
        return 1;
    position = run->module == search->site->module ? run_position(run, search->site->address) : 0;
    if (position <= (index ? 0 : state->passed_position)) {
        search->at++;
        return 0;
    }
    state->passed = search->at;
    state->passed_position = position;
    return search->found = true;
}

/* Whether a run from before the site was placed has already reported what follows it. */
VERIFIED_ONCE int was_run(struct thread *thread)
{
    struct passed_search search = {};

    search.site = thread ? entry_at(&sites, thread->site) : nullptr;
    if (!search.site)
        return false;
    search.thread = thread;
    search.at = thread->runs.passed;
    bpf_loop(LONGEST_CHAIN, find_passed_site, &search, 0);
    return search.found;
}

/* Whether nothing but this thread can change what a branch depends on. */
static __always_inline bool is_alone(const struct thread *thread)
{
    if (settings.has_company || bpf_get_current_task_btf()->signal->nr_threads > 1)
        return false;
    return lone_thread == thread->tid || !__sync_val_compare_and_swap(&lone_thread, 0, thread->tid);
}

static __always_inline void begin_chain(struct thread *thread, bool taken, u64 now)
{
    struct run_state *state = &thread->runs;

    state->plan_version = settings.plan_version;
    state->lookahead = is_alone(thread) ? ++last_lookahead : 0;
    state->count = state->passed = state->passed_position = state->dirty_lines = 0;
    state->retries = state->ops_left = state->unsent_accesses = state->event.word_count = 0;
    state->is_out_of_lines = false;
    state->bounded_until = now;
    state->site_way = thread->site * 2 + taken;
    state->address = 0;
    note_innermost_frame(thread);
}

/* Something else than the thread may have changed what the chain's branches depended on. */
static __always_inline void doubt_chain(struct thread *thread)
{
    if (!thread->runs.has_predicted)
        return;
    COUNT(counters.doubted_chains);
    thread->runs.has_predicted = false;
    settings.has_company = true;
}

/* The thread has come to the end of its last chain, but is it the end that was predicted? */
static __always_inline void check_chain(struct thread *thread)
{
    struct run_state *state = &thread->runs;

    if (state->next_site && state->next_site != thread->site)
        doubt_chain(thread);
    state->next_site = state->has_predicted = false;
}

/* Returns whether the site's runs are wanted. */
static __always_inline bool place_exact_hit(struct thread *thread, const struct site *site, u64 now)
{
    const struct function_entry *entered =
        site->enters ? entry_at(&functions, site->enters) : nullptr;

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
        struct run_record *record = record_in_hand(state);

        run_report(record, regs->cx, regs->ip == state->address);
        keep_record(state, record);
        send_runs(thread);
        state->awaits_count = false;
    }
    if (thread->depth && thread->root_generation != settings.root_generation)
        discard_frames(thread);
    if (!(site->flags & SITE_SPLITS && state->plan_version != settings.plan_version &&
          thread->depth && was_run(thread))) {
        check_chain(thread);
        if (place_exact_hit(thread, site, now)) {
            begin_chain(thread, taken, now);
            if (follow_chain(thread))
                bpf_loop(MAX_LOOP, follow_chain_further, &thread, 0);
        }
    }
    stop_clock_for_probe(thread, site, now);
    thread->in_probe = false;
}
