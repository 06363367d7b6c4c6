/* The state of a trace, shared by the files of this folder. */
#pragma once

#include "user/governor/governor.h"
#include "user/target/images.h"
#include "user/target/launch.h"
#include "user/trace/kernel.h"
#include "user/trace/link_closer.h"
#include "user/trace/trace.h"

#define BPF_HIT_NS 200 /* what our own program adds to a trap */
#define UNLOADED_CODE "[unloaded code]"
#define GENERATED_CODE "[generated code]"

struct link {
    int fd;
    u32 *sites;
};

struct loaded_module {
    struct module *module;
    u64 bias;
    bool is_mapped;
    bool has_probes;
    struct link *links;
};

/* One process between two execs. */
struct process {
    u32 index;
    pid_t pid;
    pid_t live_thread; /* the same, unless the main thread has exited */
    int pidfd;
    struct program *program; /* nullptr while it runs nothing that can be traced */
    struct mapping *mappings;
    struct loaded_module *modules;
    struct id_by_address *targets;
    struct process_heap *heap; /* or nullptr */
    u64 heap_generation;       /* changes whenever heap_place_of() may */
    bool is_live;
    bool borrows_memory; /* a vfork child */
    bool libraries_are_loaded;
    bool is_resting; /* an audit has taken its probes out */
};

struct known_program {
    struct binary *executable;
    char *environment;
    struct program *program;
    size_t searched_modules, watched_modules, hooked_modules;
    bool has_roots;
};

/* What is known about one of BPF's contexts. */
struct context_details {
    const char *function, *module;
    const char *site; /* see call_site() */
    const struct function *callee;
    u32 point;
    u32 tid; /* of a root, if the tree is split by thread */
    bool is_root;
    bool announced;
    bool is_label; /* not a call after all */
    u32 tally;     /* of its accesses; 0 before the first */
};

struct meter {
    struct cost *costs, *costs_now; /* by CPU */
    double total_ns;                /* for the thread that paid most */
    double total_at_start_ns, patch_ns;
    int crowded_cpus; /* how many there are, if none was idle when fnbpf started */
    double own_cpu_ns;
    double busy, cpu_ns; /* how many CPUs the target has kept busy lately */
    u64 read_at, cpu_read_at;
};

enum window_kind {
    NO_WINDOW,
    WINDOW_OF_RATE,
    WINDOW_OF_LATENCY,
    WINDOW_OF_CALLS,
    WINDOW_OF_LOCKS,
    WINDOW_KINDS
};

/* The calls of one root while its sites were out. */
struct root_estimate {
    u32 key; /* its function */
    double calls, least, most;
    double rate, least_rate, most_rate; /* a nanosecond of the target's CPU time */
};

/* Added to a sampled trace's epoch for root calls and locks that are seen only in windows. */
#define WINDOW_EPOCH 1

struct governing {
    struct governor governor;
    bool ranks_have_changed, is_starting, has_too_many_sites, root_was_hot, has_locks;
    u32 epoch; /* of the sampled part of the trace; 0 before it */
    u32 steady_sites;
    u32 *shared_sites; /* of the root and the locks */
    u64 began_at;

    enum window_kind window_kind;
    u32 window;
    u64 next_window_at, next_rate_at, next_move_at;
    double spent_on[WINDOW_KINDS];
    double *reported_weight; /* by site, in this window */
    double lock_window_roots;

    struct root_estimate *root_estimates;
    u64 roots_begun, roots_begun_before_sampling;
    double counted_cpu_ns, sampled_cpu_ns;
    double root_rate, root_call_ns; /* calls a nanosecond, and what the root's sites cost one */
    double rate_sum, rate_square_sum, rate_windows;
};

struct bursts {
    double debt_ns;
    u64 held_ns, cut_calls;
    bool is_resting, has_rested;
};

struct snapshots {
    u64 next_at, last_cost_ns;
    bool is_taking; /* the trace goes on, so collecting must use nothing up */
};

struct session {
    const struct trace_options *options;
    const struct trace_observer *observer;
    struct profile *profile;
    struct error *error;
    bool failed;

    struct kernel kernel;
    struct plan *plan;
    struct file_cache files;
    struct link_closer closer;
    struct launch launch;
    struct ring_buffer *request_ring, *event_ring;
    int signals, poller;
    int *samplers;
    struct pmu_sampler *pmu; /* nullptr unless it gives the reads */
    int *calibration_links;
    bool *is_plugged; /* by site */
    u32 link_generation;

    struct process **processes; /* by index; 0 is none */
    struct process **live;
    struct members *members;             /* nullptr unless the target is a container or cgroup */
    struct id_by_address *recorded_pids; /* their places in the profile, from 1 */
    struct known_program *programs;
    struct function **roots;
    bool *root_was_found; /* for each pattern */
    struct request *requests;
    struct id_by_address *new_site_runs; /* until the sites that they end at are in */

    struct meter meter;
    struct governing governing;
    struct bursts bursts;
    struct locks *locks; /* nullptr until there are any */
    struct audit *audit; /* nullptr in a call trace */
    struct snapshots snapshots;
    struct sampled_tree *sampled;
    struct known_step *unwind_steps;
    struct allocations *allocations; /* nullptr unless they are tracked */
    bool a_root_jumps;
    u64 sample_period_ns;
    u32 sharing_ns; /* what other processes' links add to the price of a hit */

    struct context_details *contexts;
    const char **point_names;
    struct {
        u64 key; /* a point */
        const char *value;
    } *inlined_names;
    struct slow_call_list *slow_calls;
    struct callers *callers;
    struct root_values *root_values;
    struct accesses *accesses;
    struct mappings *mappings;

    u32 epoch; /* of the part of the trace in which every site is in */
    u64 created_at_cycle;
    u64 created_at, started_at, last_request_at;
    u64 answering_ns; /* spent on requests, for which a launched command waits */
    u64 announced_losses, unheld_children, unprobed_jumps;
    u32 events_this_turn;
    bool events_are_waiting, roots_were_checked, should_stop;
};

/* Keeps the first error. Returns false. */
bool session_fail(struct session *session, const struct error *error);

static inline bool session_is_exact(const struct session *session)
{
    return session->options->reads == WANT_EXACT_READS;
}

/* The governor cannot choose among the sites of these. */
static inline bool session_needs_every_site(const struct session *session)
{
    return session_is_exact(session) || session->options->audits_locks;
}
