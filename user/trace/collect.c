#include "user/trace/collect.h"

#include "user/base/containers.h"
#include "user/base/text.h"
#include "user/trace/naming.h"
#include "user/trace/reads.h"

#include <bpf/bpf.h>
#include <string.h>
#include <sys/sysinfo.h>

static void collect_mutexes(struct session *session)
{
    struct process_key key, *previous = NULL;
    struct mutex_record record;
    int map = session->kernel.mutexes;

    for (; !bpf_map_get_next_key(map, previous, &key); previous = &key) {
        const struct process *process = session->processes[(u32)key.process];

        if (key.process >> 32 != session->epoch || bpf_map_lookup_elem(map, &key, &record))
            continue;
        arrput(session->profile->mutexes, ((struct mutex){
                                              .pid = process->pid,
                                              .address = key.subject,
                                              .name = name_variable(session, process, key.subject),
                                              .acquired = record.acquired,
                                              .contended = record.contended,
                                              .released = record.released,
                                              .wait_ns = record.wait_ns,
                                              .hold_ns = MAX(record.hold_ns, 0),
                                          }));
    }
}

static void collect_probe_statistics(struct session *session)
{
    struct probe_statistics *probes = &session->profile->probes;
    const struct kernel *kernel = &session->kernel;
    double cost_ns, threads = MAX(1, MIN((int)kernel->counters->threads, get_nprocs()));

    for (u32 id = 1; id < arrlenu(session->plan->sites); id++) {
        const struct site *site = &kernel->tables.sites[id];

        probes->sites += !(site->flags & SITE_CALIBRATION);
        probes->hits += site_hits(site);
        probes->stepped_hits += site->flags & SITE_STEPPED ? site_hits(site) : 0;
    }
    probes->hit_ns = kernel->settings->cheap_hit_ns;
    probes->stepped_hit_ns = kernel->settings->stepped_hit_ns;
    probes->held_ns = kernel->counters->held_ns;
    probes->startup_ns = session->started_at - session->created_at;
    cost_ns =
        (double)(probes->hits - probes->stepped_hits) * (double)(probes->hit_ns + BPF_HIT_NS) +
        (double)probes->stepped_hits * (double)probes->stepped_hit_ns + (double)probes->held_ns;
    session->profile->overhead = MIN(1, cost_ns / threads / (double)session->profile->duration_ns);
}

/* For those who tune the planner. */
static void print_hot_sites(struct session *session)
{
    for (u32 id = 1; id < arrlenu(session->plan->sites); id++) {
        const struct site *site = &session->kernel.tables.sites[id];
        struct binary *binary = site->module ? session->plan->modules[site->module]->binary : NULL;

        if (binary && site_hits(site) * 1000 > session->profile->probes.hits)
            fprintf(stderr, "%10lu hits  %s  %s  %s:0x%lx  points %u %u\n", site_hits(site),
                    site->flags & SITE_STEPPED ? "stepped" : "cheap  ",
                    name_function_at(session, binary, site->address), binary->name, site->address,
                    stretch_point(site->stretch[0]), stretch_point(site->stretch[1]));
    }
}

static void note_count(struct profile *profile, u64 count, const char *what)
{
    if (count)
        profile_note(profile, profile_format(profile, "%s: %s", what, text_count(count).text));
}

static void collect_notes(struct session *session)
{
    struct counters counters = *(const struct counters *)session->kernel.counters;
    struct profile *profile = session->profile;

    profile->lost_events = counters.lost_events;
    each (note, session->plan->notes)
        profile_note(profile, *note);
    note_count(profile, counters.lost_events, "events lost because they were read too slowly");
    note_count(profile, counters.lost_contexts,
               "calls left out because the tree is full (narrow it with -D or -N)");
    note_count(profile, counters.lost_frames, "calls left out because the stack is too deep");
    note_count(profile, counters.lost_locks, "mutex operations left out");
    note_count(profile, counters.missed_calls + session->unprobed_jumps,
               "calls that may be missing because they ran before their probes arrived");
    note_count(profile, counters.untimed_roots,
               "root calls left out of the percentiles because their end was not seen");
    note_count(profile, session->unheld_children,
               "new processes that ran briefly before their probes arrived");
    each (node, profile->nodes) {
        if ((*node)->function == profile_string(profile, GENERATED_CODE))
            profile_note(profile,
                         "calls made by code that was generated at run time are not traced");
    }
    profile->complete = !profile->notes;
    each (node, profile->nodes)
        profile->complete &= !(*node)->estimated;
}

void collect_profile(struct session *session)
{
    collect_tree(session);
    collect_mutexes(session);
    name_reading_instructions(session);
    collect_probe_statistics(session);
    if (getenv("FNBPF_DEBUG"))
        print_hot_sites(session);
    collect_notes(session);
    profile_finish(session->profile);
}
