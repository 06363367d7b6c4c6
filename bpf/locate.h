/* Which frame of the shadow stack does a site run in? */
#pragma once

#include "shadow_stack.h"

/* A callback is seldom this many open frames deep when the runtime gets control back. */
#define MAX_CALLBACK_SEARCH 256

static __always_inline bool frame_intact(const struct thread *thread, const struct frame *frame)
{
    u64 word;

    return recipe_read_memory(frame->slot, thread->word, &word) && word == frame->return_address;
}

static __always_inline void sight_frame(struct thread *thread, const struct site *site)
{
    struct frame_sighting *sighting = &thread->sighting;
    u64 word;

    sighting->rough = site->flags & SITE_ROUGH_FRAME;
    sighting->slot =
        thread->machine.now.value[site->frame_register % R_GENERAL_COUNT] + site->frame_offset;
    recipe_read_memory(sighting->slot, thread->word, &word);
    sighting->return_address = word;
}

struct frame_search {
    struct thread *thread;
    u32 depth;
    bool found;
};

static __always_inline long judge_next(u32 index, struct frame_search *search)
{
    struct frame *frame = search->depth ? frame_at(search->thread, search->depth - 1) : nullptr;
    enum frame_verdict verdict;

    if (!frame)
        return 1;
    verdict = frame_judge(frame, &search->thread->sighting);
    search->found = verdict == FRAME_IS_OURS;
    if (verdict != FRAME_IS_GONE)
        return 1;
    search->depth--;
    return 0;
}

/* Returns how many frames may be live, and sets in_own_frame if the last is the site's. */
static __always_inline u32 count_live_frames(struct thread *thread)
{
    struct frame_search search = {.thread = thread, .depth = thread->depth};

    REPEAT(2, MAX_LOOP, judge_next, &search);
    thread->in_own_frame = search.found;
    return search.depth;
}

static long find_calling_back(u32 index, struct frame_search *search)
{
    struct frame *frame = search->depth ? frame_at(search->thread, search->depth - 1) : nullptr;

    if (!frame)
        return 1;
    search->found = frame->flags & FRAME_CALLS_BACK && frame_intact(search->thread, frame);
    search->depth -= !search->found;
    return search->found;
}

/*
 * Calls inside the runtime get no frames, so a site there belongs to the library call that is in
 * progress. Returns that call's depth, or 0 if the site was reached in some other way.
 */
VERIFIED_ONCE int find_library_call(struct thread *thread, u32 live)
{
    struct frame_search search = {};
    struct frame *callback, *innermost;

    if (!thread)
        return 0;
    search = (struct frame_search){.thread = thread, .depth = live};
    bpf_loop(MAX_CALLBACK_SEARCH, find_calling_back, &search, 0);
    if (!search.found)
        return 0;
    if (search.depth == live)
        return live;
    callback = frame_at(thread, search.depth);
    innermost = frame_at(thread, live - 1);
    /* A callback that is still running can only get here through a call that we do not follow. */
    if (callback && innermost && innermost->flags & (FRAME_OPAQUE | FRAME_RUNTIME) &&
        frame_intact(thread, callback))
        return 0;
    return search.depth;
}
