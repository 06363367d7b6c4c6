/*
 * A snapshot is collected by the code that collects the final profile, with a fresh profile in the
 * session's place. The two share their strings, so the names that the session remembers stay good.
 */
#include "user/trace/snapshot.h"

#include "user/base/clock.h"
#include "user/base/containers.h"
#include "user/base/memory.h"
#include "user/trace/collect.h"
#include "user/trace/meter.h"
#include "user/trace/windows.h"

#include <string.h>

/* The most of the time that snapshots may take, since nothing is governed meanwhile. */
#define SHARE_OF_TIME 0.1
#define SHARE_OF_BUDGET 0.2 /* where fnbpf's own CPU time is taken from the target */

/* Estimates are brought up to now as at the end of a trace, and then put back. */
static void collect_with_estimates_up_to_now(struct session *session)
{
    struct governing *governing = &session->governing;
    const struct governing before = *governing;
    size_t size = hmlenu(governing->root_estimates) * sizeof *governing->root_estimates;
    AUTO_FREE struct root_estimate *estimates =
        size ? xmemdup(governing->root_estimates, size, size) : nullptr;
    u64 unprobed_jumps = session->unprobed_jumps;

    if (session->kernel.settings->sampled) {
        governing->sampled_cpu_ns += target_own_cpu_ns(session, &(double){});
        if (!session->kernel.settings->roots_are_steady)
            estimate_roots(session);
    }
    collect_so_far(session);
    session->unprobed_jumps = unprobed_jumps;
    governing->sampled_cpu_ns = before.sampled_cpu_ns;
    governing->counted_cpu_ns = before.counted_cpu_ns;
    governing->governor.roots = before.governor.roots;
    if (estimates)
        memcpy(governing->root_estimates, estimates, size);
}

static void take_snapshot(struct session *session)
{
    struct profile *whole = session->profile, *snapshot = NEW(struct profile);

    *snapshot = (struct profile){.target_name = whole->target_name,
                                 .target_arguments = whole->target_arguments,
                                 .launched = whole->launched,
                                 .pid = whole->pid,
                                 .duration_ns = now_ns() - session->started_at,
                                 .is_lock_audit = whole->is_lock_audit,
                                 .read_source = whole->read_source,
                                 .strings = whole->strings};
    each (note, whole->notes)
        arrput(snapshot->notes, *note);
    each (process, whole->processes)
        arrput(snapshot->processes, *process);
    session->profile = snapshot;
    session->snapshots.is_taking = true;
    collect_with_estimates_up_to_now(session);
    session->snapshots.is_taking = false;
    session->profile = whole;
    each (node, snapshot->nodes)
        access_counts_add(&snapshot->accesses, &(*node)->accesses);
    session->should_stop |= !session->observer->snapshot(session->observer->context, snapshot);
    whole->strings = TAKE(snapshot->strings);
    profile_destroy(snapshot);
}

void snapshot_if_due(struct session *session)
{
    struct snapshots *snapshots = &session->snapshots;
    u64 interval_ns = session->observer->snapshot_interval_ns, began = now_ns(), cost_ns;
    double share =
        session->meter.crowded_cpus
            ? MIN((session->options->budget ?: session->options->burst_budget) * SHARE_OF_BUDGET,
                  SHARE_OF_TIME)
            : SHARE_OF_TIME;

    if (!session->observer->snapshot || session->should_stop ||
        began < (snapshots->next_at ?: session->started_at + interval_ns))
        return;
    take_snapshot(session);
    cost_ns = now_ns() - began;
    /* One dear snapshot says little: the first reads the debug information. */
    snapshots->next_at =
        began + MAX(interval_ns, (u64)((double)MIN(cost_ns, snapshots->last_cost_ns) / share));
    snapshots->last_cost_ns = cost_ns;
}
