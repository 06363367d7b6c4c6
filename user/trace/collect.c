#include "user/trace/collect.h"

#include "user/base/clock.h"
#include "user/base/containers.h"
#include "user/base/text.h"
#include "user/trace/accesses.h"
#include "user/trace/audit.h"
#include "user/trace/governing.h"
#include "user/trace/locks.h"
#include "user/trace/meter.h"
#include "user/trace/naming.h"
#include "user/trace/sampled_tree.h"
#include "user/trace/slow_trees.h"

#include <bpf/bpf.h>
#include <math.h>
#include <string.h>

static void collect_probe_statistics(struct session *session)
{
    struct probe_statistics *probes = &session->profile->probes;
    const struct kernel *kernel = &session->kernel;
    double cost_ns = session->meter.total_ns - session->meter.total_at_start_ns +
                     (double)kernel->counters->held_ns;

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
    if (session->governing.epoch || audit_has_rested(session))
        cost_ns *= TRUE_COST_FACTOR;
    session->profile->overhead = MIN(1, cost_ns / (double)session->profile->duration_ns);
    session->profile->budget = session->options->budget ?: session->options->burst_budget;
    session->profile->cycles_per_second =
        llround((double)(__builtin_ia32_rdtsc() - session->created_at_cycle) * SECOND /
                (double)(now_ns() - session->created_at));
    session->profile->is_sampled = session->governing.epoch || audit_has_rested(session);
}

/* For those who tune the planner. */
static void print_hot_sites(struct session *session)
{
    for (u32 id = 1; id < arrlenu(session->plan->sites); id++) {
        const struct site *site = &session->kernel.tables.sites[id];
        struct binary *binary =
            site->module ? session->plan->modules[site->module]->binary : nullptr;

        if (binary && site_hits(site) * 1000 > session->profile->probes.hits)
            fprintf(stderr, "%10lu hits  %s  %s  %s:0x%lx  points %u %u\n", site_hits(site),
                    site->flags & SITE_STEPPED ? "stepped" : "cheap  ",
                    name_function_at(session, binary, site->address), binary->name, site->address,
                    stretch_point(site->stretch[0]), stretch_point(site->stretch[1]));
    }
}

static void collect_notes(struct session *session)
{
    struct counters counters = *(const struct counters *)session->kernel.counters;
    struct profile *profile = session->profile;

    profile->lost_events = counters.lost_events;
    each (note, session->plan->notes)
        profile_note(profile, *note);
    profile_note_count(profile, counters.lost_events,
                       "events lost because they were read too slowly");
    profile_note_count(profile, counters.lost_contexts,
                       "calls left out because the tree is full (narrow it with -D or -N)");
    profile_note_count(profile, counters.lost_frames,
                       "calls left out because the stack is too deep or the kernel had no memory");
    profile_note_count(profile, counters.abandoned_roots,
                       "root calls whose accesses could not be followed to their end");
    profile_note_count(
        profile, counters.doubted_chains,
        "times that a signal or another process may have changed the thread's course, so "
        "that some accesses before its next call did not happen");
    profile_note_count(profile, counters.lost_locks, "lock operations left out");
    profile_note_count(profile, counters.missed_calls + session->unprobed_jumps,
                       "calls that may be missing because they ran before their probes arrived");
    profile_note_count(profile, counters.untimed_roots,
                       "root calls left out of the percentiles because their end was not seen");
    profile_note_count(profile, session->unheld_children,
                       "new processes that ran briefly before their probes arrived");
    profile_note_count(profile, session->sampled->unplaced,
                       "calls left out because their stack could not be walked");
    if (session->governing.has_too_many_sites)
        profile_note(profile,
                     "this kernel has no usable uprobe multi links, so only the sites nearest "
                     "the root are probed, and timer samples show the rest");
    else if (audit_has_rested(session))
        profile_note(profile, "probing every operation would cost more than the budget, so "
                              "acquisitions and holds are estimated and only waits that slept are "
                              "seen in between; --budget=off counts them all");
    else if (profile->is_sampled)
        profile_note(
            profile,
            session->observer->events.write
                ? "tracing every call would cost more than the budget, so the events show only "
                  "some root calls and no callees; --budget=off shows all"
                : "tracing every call would cost more than the budget, so hot calls are "
                  "estimated; --budget=off counts them all");
    if (session->audit && session->roots && !counters.roots_begun && !audit_has_rested(session))
        profile_notef(profile, "%s was never called", session->options->roots->text);
    each (node, profile->nodes) {
        if (!strcmp((*node)->function, GENERATED_CODE))
            profile_note(profile,
                         "calls made by code that was generated at run time are not traced");
        if (!strcmp((*node)->function, UNLOADED_CODE))
            profile_note(
                profile,
                "some calls went to a library that was unloaded before it could be probed");
    }
    profile->complete = !profile->notes;
    each (node, profile->nodes)
        profile->complete &= !(*node)->estimated;
}

void collect_so_far(struct session *session)
{
    if (!session->audit)
        collect_tree(session);
    collect_locks(session, session->profile);
    collect_probe_statistics(session);
    collect_notes(session);
    profile_finish(session->profile);
}

void collect_profile(struct session *session)
{
    if (!session->audit)
        collect_tree(session);
    collect_locks(session, session->profile);
    collect_accesses(session);
    collect_probe_statistics(session);
    if (getenv("FNBPF_DEBUG"))
        print_hot_sites(session);
    collect_notes(session);
    profile_finish(session->profile);
    collect_root_calls(session);
}
