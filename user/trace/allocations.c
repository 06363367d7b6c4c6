/*
 * Replays BPF's records of allocations into a map of blocks for each process. Whenever the end of a
 * block may have gone unseen the block is forgotten, so an address has the right name or none.
 */
#include "user/trace/allocations.h"

#include "user/analysis/blocks.h"
#include "user/base/clock.h"
#include "user/base/containers.h"
#include "user/base/memory.h"
#include "user/plan/allocators.h"
#include "user/trace/members.h"
#include "user/trace/origins.h"
#include "user/trace/plugging.h"

#include <bpf/bpf.h>
#include <math.h>
#include <sys/mman.h>
#include <sys/user.h>

#define ALLOWANCE 0.01          /* of the time */
#define ALLOWANCE_OF_BUDGET 0.2 /* if that is less */
#define BURST_ALLOCATIONS 12000
#define HITS_PER_ALLOCATION 4 /* with its free */
#define RECORDS_NS 2500       /* likewise */
#define BURST_OF_BUDGET_NS (200 * MILLISECOND)
#define TRIAL_NS (MILLISECOND / 4) /* the burst to begin with, in a process that is busy */
#define SCOUTING_NS (20 * MILLISECOND)
#define BUSY 0.1 /* of a CPU */
#define NOT_YET (~0UL)

struct process_heap {
    struct block_map blocks;
    struct process *process; /* nullptr while only its parent's record tells of it */
    u64 trusted_from_ns;     /* a call that began earlier ran while probes were still going in */
    bool has_older_blocks, has_lost_blocks;
    u8 turns_since_exit;
};

struct newborn {
    pid_t key;
    struct process_heap *value;
};

struct watched_program {
    struct program *key;
    size_t modules;
    bool has_malloc;
};

struct allocations {
    struct origins origins;
    struct watched_entry *sites;
    struct watched_program *programs;
    struct process_heap **heaps; /* those that may have blocks */
    /* A fork is told of by a record and by a request, in either order. The first waits here. */
    struct newborn *newborns;
    enum tracking tracking; /* as of the last record */
    u32 losses;
    /* Probes cost a busy process even to put in, so `free` alone shows first if they could stay. */
    u64 scouting_until;
    double recent_ns; /* what tracking has cost of the last second or so */
    u64 spent_ns, spent_at;
};

static struct process_heap *heap_create(struct allocations *allocations)
{
    struct process_heap *heap = NEW(struct process_heap);

    arrput(allocations->heaps, heap);
    return heap;
}

static void note_change(struct process_heap *heap)
{
    if (heap->process)
        heap->process->heap_generation++;
}

/* Whether a new process waits for its probes, so that none of its calls goes unseen. */
static bool newborns_are_held(const struct session *session)
{
    return session->options->command && session->kernel.settings->hold;
}

static void give_heap(const struct session *session, struct process *process,
                      struct process_heap *heap)
{
    process->heap = heap;
    heap->process = process;
    if (!newborns_are_held(session)) {
        heap->trusted_from_ns = NOT_YET;
        heap->has_older_blocks = true;
    }
    note_change(heap);
}

static void set_allowance(struct session *session)
{
    volatile struct settings *settings = session->kernel.settings;
    double budget = session->options->budget ?: session->options->burst_budget;
    u64 burst_ns =
        (u64)BURST_ALLOCATIONS * (HITS_PER_ALLOCATION * settings->cheap_hit_ns + RECORDS_NS);

    if (session_needs_every_site(session) && !budget)
        return;
    if (budget)
        burst_ns = MIN(burst_ns, (u64)(budget * BURST_OF_BUDGET_NS));
    settings->allowance_divisor =
        (u32)fmin(1 / fmin(ALLOWANCE, budget ? budget * ALLOWANCE_OF_BUDGET : 1), 1e6);
    settings->allowance_saved_ns = burst_ns * settings->allowance_divisor;
    session->kernel.counters->allowance_spent_until =
        now_ns() - (session->allocations->scouting_until
                        ? MIN(TRIAL_NS, burst_ns) * settings->allowance_divisor
                        : settings->allowance_saved_ns);
}

/* Their probes are all in by now. */
static void trust_new_processes(struct allocations *allocations)
{
    each (heap, allocations->scouting_until ? nullptr : allocations->heaps) {
        if ((*heap)->trusted_from_ns == NOT_YET)
            (*heap)->trusted_from_ns = now_ns();
    }
}

static void watch_live_processes(struct session *session)
{
    each (known, session->programs) {
        each (process, known->has_roots || session->audit ? session->live : nullptr) {
            if ((*process)->program == known->program)
                allocations_watch(session, *process);
        }
    }
    if (arrlen(session->live))
        commit_plan(session);
    trust_new_processes(session->allocations);
}

void allocations_start(struct session *session)
{
    enum wanted_reads reads = session->options->reads;
    /* An audit learns the lifetimes of locks from it, but only if it misses nothing. */
    bool is_wanted = session->audit ? !session->options->burst_budget : reads;

    /* Without multi links, each probe would add a tenth of a second to the end of every trace. */
    if (!is_wanted || (reads != WANT_EXACT_READS && !session->kernel.has_multi_links))
        return;
    if (reads != WANT_EXACT_READS && members_are_many(session))
        return;
    session->allocations = NEW(struct allocations);
    session->allocations->tracking = session->kernel.settings->tracking = TRACK_BLOCKS;
    if (session->options->budget && session->meter.busy > BUSY)
        session->allocations->scouting_until = now_ns() + SCOUTING_NS;
    set_allowance(session);
    watch_live_processes(session);
}

static u32 operations_to_watch(const struct session *session)
{
    if (session->allocations->scouting_until)
        return 1U << ALLOCATOR_FREE;
    return session->kernel.settings->tracking == TRACK_BLOCKS ? ~0U : ~0U << ALLOCATOR_MUNMAP;
}

void allocations_watch(struct session *session, struct process *process)
{
    struct allocations *allocations = session->allocations;
    struct program *program = process->program;
    struct watched_program *watched;
    ptrdiff_t first_new;

    if (!allocations || !session->kernel.settings->tracking)
        return;
    if (!process->heap) {
        give_heap(session, process, heap_create(allocations));
        process->heap->has_older_blocks |= process->libraries_are_loaded;
    }
    if (hmgeti(allocations->programs, program) < 0)
        hmputs(allocations->programs, (struct watched_program){.key = program});
    watched = hmgetp(allocations->programs, program);
    first_new = hmlen(allocations->sites);
    while (watched->modules < arrlenu(program->modules) &&
           hmlen(allocations->sites) < MAX_ALLOCATOR_SITES / 2)
        watched->has_malloc |=
            plan_watch_allocators(program->modules[watched->modules++],
                                  operations_to_watch(session), &allocations->sites);
    for (ptrdiff_t i = first_new; i < hmlen(allocations->sites); i++) {
        if (bpf_map_update_elem(session->kernel.allocator_sites, &allocations->sites[i].key,
                                &allocations->sites[i].value, BPF_ANY))
            allocations->tracking = session->kernel.settings->tracking = TRACK_NOTHING;
    }
}

static struct process_heap *heap_of_newborn(struct allocations *allocations, pid_t pid)
{
    struct process_heap *heap = hmget(allocations->newborns, pid);

    if (heap) {
        (void)hmdel(allocations->newborns, pid);
        return heap;
    }
    heap = heap_create(allocations);
    hmput(allocations->newborns, pid, heap);
    return heap;
}

void allocations_follow_child(struct session *session, struct process *child,
                              const struct process *parent)
{
    struct allocations *allocations = session->allocations;

    if (!allocations || !parent->heap)
        return;
    give_heap(session, child,
              newborns_are_held(session) && session->kernel.settings->tracking
                  ? heap_of_newborn(allocations, child->pid)
                  : heap_create(allocations));
}

static void inherit(struct allocations *allocations, const struct process_heap *parent, pid_t pid)
{
    struct process_heap *child = heap_of_newborn(allocations, pid);

    blocks_clear(&child->blocks);
    child->blocks = blocks_copy(&parent->blocks);
    child->has_older_blocks |= parent->has_older_blocks;
    child->has_lost_blocks |= parent->has_lost_blocks;
    note_change(child);
}

static void track_less(struct allocations *allocations, enum tracking tracking)
{
    allocations->tracking = MIN(allocations->tracking, tracking);
    each (heap, allocations->heaps) {
        if (allocations->tracking)
            blocks_keep_only_mapped(&(*heap)->blocks);
        else
            blocks_clear(&(*heap)->blocks);
        note_change(*heap);
    }
}

void allocations_back_off(struct session *session)
{
    plan_unwatch_allocators(session->plan, session->kernel.settings->tracking,
                            session->allocations->sites);
}

void allocations_check_losses(struct session *session)
{
    struct allocations *allocations = session->allocations;

    if (!allocations || allocations->losses == session->kernel.settings->lost_allocations)
        return;
    allocations->losses = session->kernel.settings->lost_allocations;
    /* What was lost may have been the record that said so. */
    allocations->tracking = session->kernel.settings->tracking;
    hmfree(allocations->newborns);
    each (heap, allocations->heaps) {
        blocks_clear(&(*heap)->blocks);
        (*heap)->has_lost_blocks = true;
        note_change(*heap);
    }
}

static u64 end_of_pages(u64 start, u64 size)
{
    return roundup(start + size, PAGE_SIZE);
}

static void add_block(struct session *session, struct process_heap *heap,
                      const struct allocation_record *record, size_t stack_bytes)
{
    struct origins *origins = &session->allocations->origins;
    struct allocation_source source = source_of(session, origins, record, stack_bytes);
    struct block block = {.start = record->address,
                          .end = record->address + record->size,
                          .born_ns = record->ended_ns,
                          .origin = source.origin};

    if (!source.origin)
        return;
    if (tracking_for(record->operation) == TRACK_MAPPINGS) {
        block.is_mapped = true;
    } else {
        struct block around = block_at(&heap->blocks, block.start);

        /* The mapping that this very call has made. */
        block.is_mapped = around.is_mapped && around.born_ns >= record->began_ns;
    }
    block_add(&heap->blocks, block);
    if (!record->is_nested)
        origin_count_block(origins, source.origin, record->size);
}

/* Ends what the call has ended. Returns whether its result is a block of the heap. */
static bool release(struct process_heap *heap, const struct allocation_record *record)
{
    bool is_anonymous = record->map_flags & MAP_ANONYMOUS;

    if (tracking_for(record->operation) == TRACK_BLOCKS) {
        if (record->released)
            block_remove(&heap->blocks, record->released, record->began_ns);
        return record->size;
    }
    if (record->released) {
        u64 end = end_of_pages(record->released, record->released_size);

        /* What mremap moves is of the kind that it was. */
        is_anonymous = block_at(&heap->blocks, record->released).origin ||
                       block_at(&heap->blocks, record->released).end < end;
        blocks_cut(&heap->blocks, record->released, end, record->began_ns);
    }
    blocks_cut(&heap->blocks, record->address, end_of_pages(record->address, record->size),
               record->ended_ns);
    return record->size && is_anonymous &&
           !(record->operation == ALLOCATOR_MMAP &&
             record->map_flags & (MAP_STACK | MAP_GROWSDOWN));
}

void allocations_take_record(struct session *session, const struct allocation_record *record,
                             size_t size)
{
    struct allocations *allocations = session->allocations;
    struct process *process = session->processes[record->process];
    struct process_heap *heap = process ? process->heap : nullptr;

    if (record->operation == ALLOCATOR_GIVE_UP) {
        track_less(allocations, record->size);
        return;
    }
    if (!heap || record->losses != allocations->losses)
        return;
    if (record->operation == ALLOCATOR_FORK) {
        /* After a child has run unseen, none of its blocks is certain. */
        if (newborns_are_held(session))
            inherit(allocations, heap, (pid_t)record->address);
        return;
    }
    if (release(heap, record) && tracking_for(record->operation) <= allocations->tracking &&
        record->began_ns >= heap->trusted_from_ns)
        add_block(session, heap, record, size - sizeof *record);
    note_change(heap);
}

/* A process's last events have been read one full turn after it went. */
static void drop_finished_heaps(struct allocations *allocations)
{
    for (ptrdiff_t i = arrlen(allocations->heaps) - 1; i >= 0; i--) {
        struct process_heap *heap = allocations->heaps[i];

        if (!heap->process || heap->process->is_live)
            continue;
        if (++heap->turns_since_exit < 2)
            continue;
        blocks_clear(&heap->blocks);
        note_change(heap);
        heap->process->heap = nullptr;
        for (ptrdiff_t j = hmlen(allocations->newborns) - 1; j >= 0; j--) {
            if (allocations->newborns[j].value == heap)
                (void)hmdel(allocations->newborns, allocations->newborns[j].key);
        }
        free(heap);
        arrdelswap(allocations->heaps, i);
    }
}

/* Exact counts of calls are worth more than names of blocks, so those give way first. */
static bool endangers_full_trace(struct session *session)
{
    struct allocations *allocations = session->allocations;
    u64 now = now_ns(), spent_ns = session->kernel.counters->tracking_ns;

    allocations->recent_ns =
        allocations->recent_ns * exp(-(double)(now - allocations->spent_at) / SECOND) +
        (double)(spent_ns - allocations->spent_ns);
    allocations->spent_ns = spent_ns;
    allocations->spent_at = now;
    return session->options->budget && !session->kernel.settings->sampled &&
           session->governing.governor.credit_ns < 0 &&
           allocations->recent_ns > session->options->budget * BURST_OF_BUDGET_NS / 10;
}

void allocations_turn(struct session *session)
{
    struct allocations *allocations = session->allocations;

    if (!allocations)
        return;
    if (allocations->scouting_until && now_ns() >= allocations->scouting_until) {
        allocations->scouting_until = 0;
        hmfree(allocations->programs);
        watch_live_processes(session);
    }
    trust_new_processes(allocations);
    if (!session->events_are_waiting && session->started_at)
        drop_finished_heaps(allocations);
    if (session->kernel.settings->tracking == TRACK_BLOCKS && endangers_full_trace(session)) {
        session->kernel.settings->tracking = TRACK_MAPPINGS;
        track_less(allocations, TRACK_MAPPINGS);
        allocations_back_off(session);
        commit_plan(session);
    }
}

struct heap_place heap_place_of(struct session *session, const struct process *process, u64 address)
{
    struct block block;

    if (!session->allocations || !process->heap)
        return (struct heap_place){.end = ~0UL};
    block = block_at(&process->heap->blocks, address);
    return (struct heap_place){block.start, block.end, block.origin, block.born_ns};
}

const struct heap_origin *heap_origin(struct session *session, u32 origin)
{
    return origin_named(session, &session->allocations->origins, origin);
}

const char *heap_unknown_name(const struct session *session, const struct process *process)
{
    struct allocations *allocations = session->allocations;
    const struct process_heap *heap = process->heap;

    if (allocations && allocations->tracking < TRACK_BLOCKS)
        return "[heap, allocations too frequent to track]";
    if (!allocations || !heap || !hmgets(allocations->programs, process->program).has_malloc)
        return "[heap, allocations not tracked]";
    if (heap->has_lost_blocks)
        return "[heap, records of allocations lost]";
    if (heap->has_older_blocks)
        return session->options->command ? "[heap, older than the traced library]"
                                         : "[heap, older than the attach]";
    return "[heap, free or the allocator's own]";
}

void allocations_destroy(struct session *session)
{
    struct allocations *allocations = TAKE(session->allocations);

    if (!allocations)
        return;
    each (heap, allocations->heaps) {
        blocks_clear(&(*heap)->blocks);
        free(*heap);
    }
    origins_destroy(&allocations->origins);
    arrfree(allocations->heaps);
    hmfree(allocations->sites);
    hmfree(allocations->programs);
    hmfree(allocations->newborns);
    free(allocations);
}
