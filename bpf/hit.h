/* One hit of one site. */
#pragma once

#include "callers.h"
#include "calls.h"
#include "stacks.h"

#define LONGEST_HIT_NS 100'000
#define STACK_WORTH_A_WAIT 8192  /* to unwind every larger one would hold a thread for minutes */
#define HITS_REPORTED_IN_FULL 96 /* by each site in a window */
#define HITS_TO_A_REPORT 8       /* after that */

static __always_inline void begin_root_call(struct thread *thread, u32 id,
                                            const struct function_entry *function)
{
    bool in_window = settings.gate_is_open;

    if ((settings.sampled && !settings.roots_are_steady && !in_window) ||
        COUNT(counters.roots_begun) >= settings.max_roots)
        return;
    thread->window = in_window ? settings.window : 0;
    if (in_window)
        COUNT(counters.window_roots_begun);
    thread->root_generation = settings.root_generation;
    thread->is_sampled = settings.sampled;
    thread->disturbed_ns = 0;
    if (thread->is_sampled)
        thread->incoming.flags |= FRAME_OPAQUE | FRAME_SLOW;
    if (!(function->provides & NEED_EXIT))
        ask_about(thread, REQUEST_ROOT_RETURN, thread->incoming.return_address, id, 0);
    if (function->provides & NEED_EXIT)
        thread->incoming.flags |= FRAME_WANTS_EXIT;
    thread->epoch = settings.epoch;
    thread->inherited = false;
    open_account(thread);
    if (slow_calls.limit)
        count_caller(thread);
    if (slow_calls.reads_values)
        read_values(thread, id, false);
    count_call(thread, 0, thread->epoch, root_callee(thread, id));
}

static long skip_interrupted_frames(u32 index, struct frame_search *search)
{
    struct frame *frame = frame_at(search->thread, search->depth - 1);

    if (search->depth <= 1 || !frame || frame->slot >= search->thread->interrupted_sp)
        return 1;
    search->depth--;
    return 0;
}

/*
 * Pushes a frame for the signal and one for its handler. No frame is popped: one that lies below
 * the interrupted code may be a call that has been predicted but not made yet.
 */
VERIFIED_ONCE int enter_handler(struct thread *thread, u32 id, u32 flags, u64 now)
{
    struct frame_search search = {};
    struct frame *interrupted;

    if (!thread)
        return false;
    charge_time(thread, now, false);
    search = (struct frame_search){.thread = thread, .depth = thread->depth};
    bpf_loop(MAX_LOOP, skip_interrupted_frames, &search, 0);
    interrupted = frame_at(thread, search.depth - 1);
    if (!interrupted)
        return false;
    thread->incoming = (struct frame){
        .slot = thread->sighting.slot,
        .return_address = thread->sighting.return_address,
        .flags =
            FRAME_SIGNAL | (interrupted->flags & FRAME_OPAQUE ? FRAME_SILENT | FRAME_OPAQUE : 0),
    };
    if (!count_call(thread, interrupted->context, 0, CALLEE_IS_SIGNAL | thread->signal))
        return false;
    thread->signal_depth = thread->signal_depth ?: thread->depth;
    thread->incoming.function = id;
    thread->incoming.flags =
        flags | FRAME_TAIL | FRAME_ENTERED | FRAME_WANTS_EXIT |
        (thread->incoming.flags & FRAME_OPAQUE ? FRAME_SILENT | FRAME_OPAQUE : 0);
    return count_call(thread, thread->incoming.context, 0, id);
}

/* An entry site has fired, with `live` frames left. Returns whether the function has a frame. */
VERIFIED_ONCE int announce_entry(struct thread *thread, u32 id, u32 live, u64 now)
{
    const struct function_entry *function = entry_at(&functions, id);
    struct frame *caller;
    bool repeated;
    u32 depth;

    if (!thread || !function)
        return false;
    if (thread->signal && thread->depth && function->flags & FUNCTION_HANDLER) {
        bool entered = enter_handler(thread, id, flags_for(function), now);

        thread->signal = 0;
        return entered;
    }
    caller = live ? frame_at(thread, live - 1) : nullptr;
    if (caller && thread->in_own_frame && !(caller->flags & FRAME_ENTERED) &&
        (caller->function == id || (caller->flags & (FRAME_OPAQUE | FRAME_LOCK)) != FRAME_OPAQUE)) {
        caller->flags |= FRAME_ENTERED;
        catch_up(thread, live, now);
        return true;
    }
    /* The same slot as before: that call is over, unless it came here by an unseen jump. */
    repeated = caller && thread->in_own_frame && caller->function == id;
    if (!live || (repeated && thread->frames[0].slot == caller->slot))
        pop_to_depth(thread, 0, ENDED_EARLIER);
    catch_up(thread, repeated ? live - 1 : live, now);
    thread->incoming = (struct frame){
        .slot = thread->sighting.slot,
        .return_address = thread->sighting.return_address,
        .function = id,
        .flags = flags_for(function) | FRAME_ENTERED,
    };
    depth = thread->depth;
    caller = top_frame(thread);
    if (!caller && !(function->flags & FUNCTION_ROOT))
        return false;
    if (function->lock_operation &&
        lock_call_begin(thread, function->lock_operation, caller ? caller->context : 0))
        thread->incoming.flags |= FRAME_LOCK;
    if (!caller) {
        begin_root_call(thread, id, function);
    } else {
        if (settings.sampled && function->flags & FUNCTION_ROOT)
            COUNT(counters.nested_roots);
        if (caller->flags & FRAME_OPAQUE || !(function->flags & FUNCTION_ROOT))
            thread->incoming.flags |= FRAME_SILENT | FRAME_OPAQUE;
        count_call(thread, caller->context, 0, id);
    }
    return thread->depth > depth;
}

static __always_inline bool leaves_the_stack(stretch_t stretch)
{
    const struct point *point = entry_at(&points, stretch_point(stretch));

    return point && (point->kind == POINT_ESCAPE || point->kind == POINT_SWITCH);
}

/* Returns whether the site runs in the extent, with the shadow stack brought up to date. */
static __always_inline bool locate_site(struct thread *thread, const struct site *site, u64 now)
{
    u32 live;

    sight_frame(thread, site);
    if (site->flags & (SITE_ESCAPES | SITE_SWITCHES) && leaves_the_stack(thread->stretch) &&
        !site->enters) {
        charge_time(thread, now, false);
        return true;
    }
    if (site->flags & SITE_AFTER_ROOT && thread->depth &&
        thread->frames[0].slot < thread->sighting.slot &&
        thread->frames[0].return_address ==
            site->address - site->return_distance + thread->machine.now.value[R_BIAS]) {
        catch_up(thread, 1, now);
        pop_frame(thread, ENDED_ON_TIME);
    }
    live = count_live_frames(thread);
    if (!thread->in_own_frame && thread->depth && !frame_intact(thread, &thread->frames[0])) {
        /* The root was left by a route that we did not see, so when is not known either. */
        pop_to_depth(thread, 1, ENDED_UNWOUND);
        pop_to_depth(thread, 0, ENDED_EARLIER);
        live = 0;
    }
    if (site->enters) {
        if (!announce_entry(thread, site->enters, live, now))
            return false;
        thread->in_own_frame = true;
        return true;
    }
    if (!thread->in_own_frame)
        live = site->flags & SITE_IN_RUNTIME ? find_library_call(thread, live) : 0;
    if (live)
        catch_up(thread, live, now);
    return live != 0;
}

static __always_inline u32 trap_ns(const struct site *site)
{
    return site->flags & SITE_STEPPED ? settings.stepped_hit_ns : settings.cheap_hit_ns;
}

static __always_inline void stop_clock_for_probe(struct thread *thread, const struct site *site,
                                                 u64 began)
{
    u32 trap = trap_ns(site) + thread->trap_correction;
    u64 cost = bpf_ktime_get_ns() - began + trap;

    thread->after_cheap_hit = !thread->probe_ns && !(site->flags & SITE_STEPPED);
    thread->running_since = (thread->running_since ?: began) + cost;
    thread->probe_ns += trap;
    if (settings.sampled && !(site->role & (ROLE_ROOT | ROLE_STEADY)) &&
        !(site->role & ROLE_LOCK && settings.locks_are_steady))
        thread->disturbed_ns += cost;
    /* What takes longer than this is a wait for the CPU or for user space. */
    add_cost(cost < LONGEST_HIT_NS ? cost : LONGEST_HIT_NS);
}

/* While the plan changes, old stretches may have run past a site that has just been added. */
VERIFIED_ONCE int was_predicted(struct thread *thread)
{
    for (u32 i = 0; thread && i < MAX_CHAINED_STRETCHES && i < thread->predicted_count; i++) {
        stretch_t earlier = thread->predicted[i];

        if (i >= thread->predicted_passed &&
            stretch_point(earlier) == stretch_point(thread->stretch) &&
            stretch_span(earlier) >= stretch_span(thread->stretch)) {
            thread->predicted_passed = i + 1;
            return true;
        }
    }
    return false;
}

static __always_inline bool is_news(struct thread *thread, const struct site *site)
{
    if (thread->predicted_count && thread->stretch && site->flags & SITE_IN_ITS_STRETCH &&
        was_predicted(thread))
        return false;
    thread->predicted_count = thread->predicted_passed = 0;
    return true;
}

/* Brings the shadow stack in line with what the governor has done since the last hit. */
VERIFIED_ONCE int adapt_to_sampling(struct thread *thread, u64 now)
{
    struct frame *root = thread ? &thread->frames[0] : nullptr, *top;

    if (!root || !thread->depth)
        return 0;
    if (thread->root_generation != settings.root_generation) {
        thread->lost_events += settings.events ? thread->shown_depth : 0;
        return discard_frames(thread);
    }
    if (thread->is_sampled)
        return 0;
    thread->is_sampled = true;
    charge_time(thread, now, false);
    pop_frames(thread, 1, 0, root->slot - 1, ENDED_EARLIER);
    root->context =
        context_find((struct context_key){0, settings.epoch, root_callee(thread, root->function)},
                     thread->process);
    root->flags |= FRAME_OPAQUE | FRAME_SLOW;
    /* Those that it has jumped to stay, because the root's end is theirs. */
    top = top_frame(thread);
    if (top) {
        top->context = root->context;
        top->flags |= FRAME_OPAQUE | FRAME_SLOW;
    }
    return 0;
}

/* Returns how many hits this one's report stands for; 0 if it is not reported. */
static __always_inline u32 report_weight(struct thread *thread, struct site *site)
{
    if (site->role & ROLE_STEADY)
        return thread->depth || !settings.roots_are_steady;
    if (!(site->role & ROLE_WINDOW) || !is_in_window(thread))
        return 0;
    if (COUNT(site->window_hits) < HITS_REPORTED_IN_FULL)
        return 1;
    return bpf_get_prandom_u32() % HITS_TO_A_REPORT ? 0 : HITS_TO_A_REPORT;
}

/* In a sampled trace the callers are not probed, so a call is sent with its stack. */
VERIFIED_ONCE int report_call(struct thread *thread, stretch_t stretch)
{
    const struct point *point = entry_at(&points, stretch_point(stretch));
    struct site *site = thread ? entry_at(&sites, thread->site) : nullptr;
    struct prediction call = {};
    struct sample_event *event;
    bool makes_call;
    u32 weight;

    if (!point || !site)
        return 0;
    weight = report_weight(thread, site);
    makes_call = weight && site->flags & SITE_STANDS_FOR_CALL && stretch &&
                 point->kind <= POINT_JUMP &&
                 run_brief_recipe(thread, stretch, !point->callee, &call);
    if (!weight || !(makes_call || site->role & ROLE_ENTRY))
        return 0;
    if (thread->depth &&
        thread->frames[0].slot - thread->machine.now.value[R_SP] < STACK_WORTH_A_WAIT)
        wait_for_event_room();
    event = begin_event_with_stack(thread, EVENT_HIT);
    if (!event && site->role & ROLE_STEADY)
        site->lost_hits = 1;
    if (!event)
        return 0;
    event->site = thread->site;
    event->window = site->role & ROLE_STEADY ? 0 : thread->window;
    event->weight = weight;
    event->makes_call = makes_call;
    event->target = call.target;
    bpf_ringbuf_submit(event, BPF_RB_NO_WAKEUP);
    return 0;
}

static __always_inline bool keeps_shadow_stack(const struct site *site)
{
    return !settings.sampled || site->role & (ROLE_ROOT | ROLE_LOCK);
}

static __always_inline void take_registers(struct thread *thread, const struct site *site,
                                           const struct pt_regs *regs)
{
    struct registers *registers = &thread->machine.now;

    thread->in_probe = true;
    copy_registers(registers->value, regs);
    registers->value[R_BIAS] = regs->ip - site->address;
    registers->known = REGISTERS_KNOWN_AT_A_SITE;
    clear_stores(registers);
    thread->module = site->module;
    thread->word = site->flags & SITE_32_BIT ? sizeof(u32) : sizeof(u64);
}

static __always_inline void begin_hit(struct thread *thread, const struct site *site,
                                      const struct pt_regs *regs)
{
    take_registers(thread, site, regs);
    if (settings.events || settings.is_exact)
        wait_for_event_room();
    make_room_for_contexts();
}

static __always_inline void handle_hit(struct thread *thread, const struct site *site,
                                       const struct pt_regs *regs)
{
    u64 now = bpf_ktime_get_ns();
    bool is_located = false;
    struct frame *frame;

    begin_hit(thread, site, regs);
    if (settings.sampled)
        adapt_to_sampling(thread, now);
    if (keeps_shadow_stack(site))
        is_located = is_news(thread, site) && locate_site(thread, site, now);
    frame = is_located ? top_frame(thread) : nullptr;
    if (frame) {
        set_slow(frame, site->flags & (SITE_SLOW_AFTER | SITE_IN_RUNTIME) || settings.sampled);
        thread->earlier_contexts[0] = frame->context;
        thread->closing_site = site->flags & SITE_CLOSES && !settings.sampled ? thread->site : 0;
        thread->site_sp = regs->sp;
        thread->site_root_slot = thread->frames[0].slot;
    }
    if (settings.sampled && (site->flags & SITE_STANDS_FOR_CALL || site->role & ROLE_ENTRY))
        report_call(thread, thread->stretch);
    if (is_located)
        follow_stretches(thread, site);
    stop_clock_for_probe(thread, site, now);
    thread->in_probe = false;
}

/* In place of handle_hit(), so that the call tree is as it would be without the site. */
static __always_inline void overlook_hit(struct thread *thread, const struct site *site)
{
    u32 cost = trap_ns(site) + thread->trap_correction;

    thread->after_cheap_hit = false;
    thread->running_since += thread->running_since ? cost : 0;
    thread->probe_ns += cost;
    add_cost(cost);
}
