/* The slowest calls of the roots, from what BPF sends about single calls and from samples. */
#pragma once

#include "user/trace/session.h"

enum sighting_kind {
    SEEN_RUNNING, /* by a timer sample */
    SEEN_BLOCKED,
    SEEN_PREEMPTED,
    SEEN_PASSING /* a site */
};

struct sighting {
    u64 time_ns, ns;
    enum sighting_kind kind;
    u32 node; /* of the sampled tree; 0 outside the extent */
    struct wait_reason reason;
};

/* Sightings that a witness shows to be of one call; see long_runs.c. */
struct long_run {
    u32 witness; /* a site; 0 if no run is open */
    u32 strays;  /* stacks in a row that showed no root */
    u64 began_at, last_seen_at, proven_from;
    u64 lost_events;
    double steady_roots;
};

/* What has come in about a thread's latest call. */
struct calling_thread {
    u32 key; /* its tid */
    u32 process, call;
    u64 heard_at;
    struct share *shares;
    struct values_part *values;
    struct sighting *sightings;
    struct long_run run;
};

/* Names take long to find, so a call gets them only if it is still among the slowest at the end. */
struct kept_call {
    struct slow_call call;
    u32 process;
    u32 root_context;     /* 0 if it is known only from samples */
    struct share *shares; /* of contexts, or of sampled nodes if `has_sampled_shares` */
    bool has_sampled_shares;
    struct call_wait *waits;
};

struct slow_call_list {
    struct calling_thread *threads;
    ptrdiff_t threads_after_sweep;
    struct kept_call *kept; /* slowest first */
    u64 estimated_over_threshold;

    struct id_by_address *sleeping_places, *entry_witnesses;
    u32 wanted_witness; /* a sampled node */
    u64 trials, next_trial_at;
    u64 in_a_call_at, first_lull_at, last_lull_at;
};

/* Once BPF is loaded. */
void slow_calls_start(struct session *session);
/* Forgets the warm-up. */
void slow_calls_reset(struct session *session);
void slow_calls_destroy(struct session *session);

void slow_calls_take_part(struct session *session, const struct call_part *part, size_t size);
/* Of a call that BPF times. */
void slow_calls_take_sighting(struct session *session, const struct event *event,
                              struct sighting sighting);
/* What the root's call or return event has. The caller frees it with values_destroy(). */
struct named_value *slow_calls_event_values(struct session *session, const struct event *event);

/* For long_runs.c. The thread stays put until the next call. */
struct calling_thread *calling_thread(struct session *session, u32 process, u32 tid);
void add_sighting(struct calling_thread *thread, struct sighting sighting);
/* Shares the call's time out among the sightings, and keeps it if it is slow enough. */
void keep_sampled_call(struct session *session, struct kept_call kept,
                       const struct sighting *sightings, ptrdiff_t count);
