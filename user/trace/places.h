/* Which data object an address is in. */
#pragma once

#include "user/base/containers.h"
#include "user/trace/objects.h"

#define RED_ZONE 128
/* A variable or heap block that holds a stack pointer is a stack, unless it is larger than this. */
#define LARGEST_STACK (16UL << 20)

struct span {
    u64 start, end;
};

/* An answer, and how far it holds. */
struct place {
    const struct process *process;
    struct span addresses, times;
    struct object *object;
    u64 base; /* of the object's offsets */
    bool is_thread_local;
    bool follows_heap; /* then it holds only in this generation */
    u64 heap_generation;
    /* The mapping around it, if heap blocks may be there. */
    struct span mapping, mapping_times;
    u64 mapping_base;
    struct object *between_blocks;
};

/* What is known about where one thread keeps its own data. */
struct thread_places {
    struct span searched; /* the next holds while the stack pointer is in here */
    struct span stack;    /* empty if its bounds are not known */
    struct span storage;  /* thread-local */
    u64 thread_pointer;
    ptrdiff_t modules;
};

struct places {
    struct objects objects;
    struct process_places *processes; /* by index */
    struct object *stack;
};

void places_init(struct session *session, struct places *places);
void places_destroy(struct places *places);

void find_thread_places(struct session *session, struct places *places,
                        const struct accessor *accessor, struct thread_places *thread);
/* `place` comes with the last answer for the same instruction, or zeroed. */
void find_place(struct session *session, struct places *places, const struct accessor *accessor,
                u64 address, bool is_thread_local, struct place *place);

static inline bool span_holds(struct span span, u64 value)
{
    return value - span.start < span.end - span.start;
}

static inline bool thread_places_hold(const struct thread_places *thread,
                                      const struct accessor *accessor)
{
    return span_holds(thread->searched, accessor->sp) &&
           thread->thread_pointer == accessor->thread_pointer &&
           thread->modules == arrlen(accessor->process->modules);
}

static inline bool place_holds(const struct place *place, const struct accessor *accessor,
                               u64 address, bool is_thread_local)
{
    return span_holds(place->addresses, address) && place->process == accessor->process &&
           span_holds(place->times, accessor->time_ns) &&
           place->is_thread_local == is_thread_local &&
           (!place->follows_heap || place->heap_generation == accessor->process->heap_generation);
}

/* Not so in a signal handler that has a stack of its own. */
static inline bool runs_on_root_stack(const struct thread_places *thread,
                                      const struct accessor *accessor)
{
    return thread->stack.end ? span_holds(thread->stack, accessor->root_slot)
                             : accessor->root_slot - accessor->sp < LARGEST_STACK;
}

/* As much of the stack that the thread runs on as is known. */
static inline struct span running_stack(const struct thread_places *thread,
                                        const struct accessor *accessor)
{
    u64 top = runs_on_root_stack(thread, accessor) ? accessor->root_slot : accessor->sp;

    return thread->stack.end ? thread->stack
                             : (struct span){accessor->sp - RED_ZONE, top + sizeof(u64)};
}
