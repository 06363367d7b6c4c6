/* The state of a trace, shared by the files of this folder. */
#pragma once

#include "user/target/images.h"
#include "user/target/launch.h"
#include "user/trace/kernel.h"
#include "user/trace/links.h"
#include "user/trace/trace.h"

#define BPF_HIT_NS 200 /* what our own program adds to a trap */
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
    int pidfd;
    struct program *program; /* NULL while it runs nothing that can be traced */
    struct mapping *mappings;
    struct loaded_module *modules;
    struct id_by_address *targets;
    bool is_live;
    bool borrows_memory; /* a vfork child */
    bool libraries_are_loaded;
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
    const char *function, *module, *site;
    const struct function *callee;
    bool announced;
    bool is_label; /* not a call after all */
    u64 reads, read_bytes;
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
    int calibration_link;
    bool *is_plugged; /* by site */
    u32 link_generation;

    struct process **processes; /* by index; 0 is none */
    struct process **live;
    struct known_program *programs;
    struct function **roots;
    bool *root_was_found; /* for each pattern */
    struct request *requests;

    struct context_details *contexts;
    const char **point_names;
    struct read_index *read_objects, *read_instructions;

    u32 epoch;
    u64 created_at, started_at, last_request_at;
    u64 announced_losses, unheld_children, unprobed_jumps;
    u32 events_this_turn;
    bool events_are_waiting, roots_were_checked, should_stop;
};

/* Keeps the first error. Returns false. */
bool session_fail(struct session *session, const struct error *error);
