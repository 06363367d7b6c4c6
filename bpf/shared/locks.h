/* Lock operations, and what BPF reports of them. */
#pragma once

#include "types.h"

#define LOCK_STACK_SLOTS (1 << 17)
#define AUDITED_PROCESSES (1 << 16)
#define LOCK_WORDS 5

/* A verb, and for a rwlock one or both of the flags. */
enum lock_operation {
    LOCK_NONE,
    LOCK_ACQUIRE,
    LOCK_TIMED,
    LOCK_TRY,
    LOCK_CONDITION_WAIT,
    LOCK_RELEASE,
    LOCK_INIT,
    LOCK_DESTROY,
    LOCK_ON_RWLOCK = 8,
    LOCK_TO_READ = 16,
};

SHARED_INLINE enum lock_operation lock_verb(u32 operation)
{
    return operation % LOCK_ON_RWLOCK;
}

/* A condition wait takes its mutex back however long that takes, even if it has timed out. */
SHARED_INLINE bool can_wait_for_ever(u32 operation)
{
    return lock_verb(operation) == LOCK_ACQUIRE || operation == LOCK_CONDITION_WAIT;
}

SHARED_INLINE bool takes_shared(u32 operation)
{
    return operation & LOCK_TO_READ;
}

/* Only differences mean anything. */
struct thread_times {
    s64 clock_ns; /* stands still in a probe */
    u64 blocked_ns, preempted_ns;
};

enum lock_stage {
    STAGE_CALL, /* left out for an acquisition of a free lock, unless events are wanted */
    STAGE_RETURN,
    STAGE_SLEEP,        /* on a futex; `operation` is 0 unless that is part of one that was seen */
    STAGE_FOUND_ASLEEP, /* likewise, since before the trace */
    STAGE_BLOCK,        /* in any other way, with a lock held */
    STAGE_WAKE,
    STAGE_HAND_OVER, /* it wakes the thread `other_tid` from a futex */
    STAGE_EXIT,
};

enum lock_record_flag {
    RECORD_IS_COUNTED = 1 << 0, /* in the extent, if there is one */
    RECORD_SLEPT = 1 << 1,
    RECORD_IS_TIMED = 1 << 2, /* of a sleep */
    RECORD_IS_PLAIN = 1 << 3, /* of a sleep: as glibc's mutexes do it, and its conditions do not */
    RECORD_IS_VOLUNTARY = 1 << 4, /* of an exit */
    RECORD_WAS_LEFT = 1 << 5,     /* of a return: the call was cancelled or jumped out of */
    RECORD_HAS_CALL = 1 << 6,     /* of a return: its STAGE_CALL was sent */
};

struct lock_record {
    u8 kind; /* EVENT_LOCK */
    u8 stage, operation, flags;
    u32 process, tid;
    u32 span;  /* see struct lock_action */
    u32 epoch; /* in a call trace */
    u32 site;
    u32 weight; /* how many sleeps it stands for */
    union {
        s32 result;
        u32 other_tid; /* for a sleep, its own as its pid namespace sees it */
    };
    u64 time_ns;
    struct thread_times times;
    s64 duration_ns;
    u64 address;
    u64 stack_key; /* in a call trace, the context and the point */
    union {
        struct {
            u64 shared_file, shared_offset; /* if it is in shared memory; not in every record */
        };
        struct {
            u64 ip, sp; /* with STAGE_FOUND_ASLEEP, whose stack_key is the frame pointer */
        };
    };
    u32 words[LOCK_WORDS]; /* the start of the lock, before the operation */
};

/* What a thread carries. */
struct locking {
    struct lock_record call; /* its `operation` is 0 once it is over */
    u64 context_switches;
    s64 result;
    bool has_result;
    u64 blocked_ns, preempted_ns;

    /* In an audit. */
    bool is_sleep_reported, is_blocked, was_slow;
    u32 site, generation, span;
    u32 held_count, sleep_weight;
    u64 held_hash;
    u64 slot, return_address;
    u64 probe_ns;
    u64 off_since, on_since, futex;
};

/* User space keeps a table of the same shape, so a stack is sent only when its slot has another. */
SHARED_INLINE u32 lock_stack_slot(u64 key)
{
    return key >> 40 & (LOCK_STACK_SLOTS - 1);
}
