/* One hit of one site. */
#pragma once

#include "calls.h"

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
    to[8] = regs->r8;
    to[9] = regs->r9;
    to[10] = regs->r10;
    to[11] = regs->r11;
    to[12] = regs->r12;
    to[13] = regs->r13;
    to[14] = regs->r14;
    to[15] = regs->r15;
    to[R_FLAGS] = regs->flags;
    to[R_TLS] = bpf_get_current_task_btf()->thread.fsbase;
}

static __always_inline void begin_root_call(struct thread *thread, u32 id,
                                            const struct function_entry *function)
{
    if (COUNT(counters.roots_begun) >= settings.max_roots)
        return;
    if (!(function->provides & NEED_EXIT))
        ask_about(thread, REQUEST_ROOT_RETURN, thread->incoming.return_address, id, 0);
    if (function->provides & NEED_EXIT)
        thread->incoming.flags |= FRAME_WANTS_EXIT;
    thread->epoch = settings.epoch;
    thread->inherited = false;
    count_call(thread, 0, thread->epoch, id);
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
    caller = live ? frame_at(thread, live - 1) : NULL;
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
    if (function->lock_operation && lock_call_begin(thread, function->lock_operation))
        thread->incoming.flags |= FRAME_LOCK;
    if (!caller) {
        begin_root_call(thread, id, function);
    } else {
        if (caller->flags & FRAME_OPAQUE || !(function->flags & FUNCTION_ROOT))
            thread->incoming.flags |= FRAME_SILENT | FRAME_OPAQUE;
        count_call(thread, caller->context, 0, id);
    }
    return thread->depth > depth;
}

static __always_inline bool is_escape(stretch_t stretch)
{
    const struct point *point = entry_at(&points, stretch_point(stretch));

    return point && point->kind == POINT_ESCAPE;
}

/* Returns whether the site runs in the extent, with the shadow stack brought up to date. */
static __always_inline bool locate_site(struct thread *thread, const struct site *site, u64 now)
{
    u32 live;

    if (site->flags & SITE_ESCAPES && thread->depth && is_escape(thread->stretch)) {
        catch_up(thread, thread->depth, now);
        return true;
    }
    sight_frame(thread, site);
    if (site->flags & SITE_AFTER_ROOT && thread->depth &&
        thread->frames[0].slot < thread->sighting.slot &&
        thread->frames[0].return_address ==
            site->address - site->return_distance + thread->machine.now.value[R_BIAS]) {
        catch_up(thread, 1, now);
        pop_frame(thread, ENDED_ON_TIME);
    }
    live = count_live_frames(thread);
    if (!thread->in_own_frame && thread->depth && !frame_intact(&thread->frames[0])) {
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

static __always_inline void stop_clock_for_probe(struct thread *thread, const struct site *site,
                                                 u64 began)
{
    u32 trap_ns = site->flags & SITE_STEPPED ? settings.stepped_hit_ns : settings.cheap_hit_ns;

    trap_ns += thread->trap_correction;
    thread->after_cheap_hit = !thread->probe_ns && !(site->flags & SITE_STEPPED);
    thread->running_since = (thread->running_since ?: began) + bpf_ktime_get_ns() - began + trap_ns;
    thread->probe_ns += trap_ns;
}

/* While the plan changes, an old stretch may run past a site that has just been added. */
static __always_inline bool was_predicted(struct thread *thread, const struct site *site)
{
    stretch_t *earlier = &thread->predicted[stretch_point(thread->stretch) % 4];
    bool covered = site->flags & SITE_IN_ITS_STRETCH && *earlier &&
                   stretch_point(*earlier) == stretch_point(thread->stretch) &&
                   stretch_span(*earlier) >= stretch_span(thread->stretch);

    if (covered)
        *earlier = 0;
    else
        __builtin_memset(thread->predicted, 0, sizeof thread->predicted);
    return covered;
}

static __always_inline void handle_hit(struct thread *thread, const struct site *site,
                                       const struct pt_regs *regs)
{
    struct registers *registers = &thread->machine.now;
    u64 now = bpf_ktime_get_ns();
    struct frame *frame;

    copy_registers(registers->value, regs);
    registers->value[R_BIAS] = regs->ip - site->address;
    registers->known = REGISTERS_KNOWN_AT_A_SITE;
    registers->store_count = 0;
    thread->module = site->module;
    if (settings.events)
        wait_for_event_room();
    frame =
        !was_predicted(thread, site) && locate_site(thread, site, now) ? top_frame(thread) : NULL;
    if (frame) {
        set_slow(frame, site->flags & (SITE_SLOW_AFTER | SITE_IN_RUNTIME));
        thread->site_context = frame->context;
        thread->closing_site = site->flags & SITE_CLOSES ? thread->site : 0;
        thread->site_sp = regs->sp;
        thread->site_root_slot = thread->frames[0].slot;
        follow_stretches(thread, site);
    }
    stop_clock_for_probe(thread, site, now);
}
