/* Traces a process or a command and fills a profile. */
#pragma once

#include "user/binary/pattern.h"
#include "user/profile/event.h"
#include "user/profile/profile.h"

#include <sys/types.h>

#define UNLIMITED_DEPTH (~0U)

enum wanted_reads {
    WANT_NO_READS,
    WANT_BEST_SAMPLES,
    WANT_TIMER_SAMPLES,
    WANT_PMU_SAMPLES,
    WANT_EXACT_READS
};

struct trace_options {
    /* One of these four. */
    pid_t pid;
    char **command; /* ends with nullptr */
    const char *container, *cgroup;

    bool audits_locks, stops_at_deadlock;
    struct pattern *roots, *leaves; /* vectors, as is the next */
    char **followed_libraries;
    u64 duration_ns, max_roots; /* 0: no limit */
    u32 max_depth;
    double budget; /* the share of any thread's time that tracing may take; 0: no limit */
    enum wanted_reads reads;
    double burst_budget; /* in its place for exact reads and audits */
    bool footprint, by_thread;
    u64 slower_ns; /* 0: keep only the few slowest calls */
    bool wants_arguments;
    char **arguments; /* vector of expressions; nullptr for all that DWARF knows */
};

struct trace_progress {
    u64 elapsed_ns, root_calls, sites, lost_events;
    bool is_sampled;
};

struct trace_observer {
    struct event_sink events; /* `write` is nullptr unless they are wanted */
    void (*started)(void *context, const struct profile *profile);
    void (*progress)(void *context, const struct trace_progress *progress);
    void (*warn)(void *context, const char *message);
    /*
     * If set, gets the tree, the locks and the notes so far every `snapshot_interval_ns`, or less
     * often if that would cost too much. The profile is gone when this returns, but its strings
     * last as long as the trace's own profile. Returning false ends the trace.
     */
    bool (*snapshot)(void *context, const struct profile *profile);
    u64 snapshot_interval_ns;
    void *context;
};

/* What a trace would find on this machine. */
struct trace_abilities {
    bool loads, has_multi_links, probes, samples;
    u32 hit_ns, stepped_hit_ns;
    struct error why_not; /* for the first of these that is false, multi links aside */
    enum read_source read_source;
    struct error why_no_pmu;
};

void trace_examine(struct trace_abilities *abilities);

struct session;

struct session *session_create(const struct trace_options *options,
                               const struct trace_observer *observer);
/* Removes every probe. */
void session_destroy(struct session *session);

/* Returns when the trace is over, with its probes being removed in the background. */
bool session_run(struct session *session, struct profile *profile, struct error *error);
/* For an observer. */
void session_stop(struct session *session);
/* Whether a launched command is still running. */
bool session_command_runs(struct session *session);
/* With its descendants. */
void session_kill_command(struct session *session);
/* Waits for a launched command and returns its exit status; 0 for an attached process. */
int session_finish(struct session *session);
