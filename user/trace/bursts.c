#include "user/trace/bursts.h"

#include "user/base/clock.h"
#include "user/base/containers.h"
#include "user/base/text.h"
#include "user/trace/meter.h"
#include "user/trace/plugging.h"

#include <math.h>

#define SPENDABLE 0.7 /* of the budget; the rest is for what cannot be measured */

static void set_plugged(struct session *session, bool plugged)
{
    AUTO_ARRFREE u32 *sites = nullptr;

    for (u32 id = 1; id < session->plan->published_sites; id++) {
        if (!(session->kernel.tables.sites[id].flags &
              (SITE_IS_HOOK | SITE_CALIBRATION | SITE_IS_WATCHED)) &&
            site_is_plugged(session, id) != plugged)
            arrput(sites, id);
    }
    (plugged ? plug_sites : unplug_sites)(session, sites);
}

static u64 open_root_calls(const struct session *session)
{
    const volatile struct counters *counters = session->kernel.counters;
    u64 over = counters->roots_ended + counters->abandoned_roots + session->bursts.cut_calls;
    u64 begun = MIN(counters->roots_begun, session->kernel.settings->max_roots);

    return begun > over ? begun - over : 0;
}

void pace_bursts(struct session *session)
{
    struct bursts *bursts = &session->bursts;
    volatile struct settings *settings = session->kernel.settings;
    double budget = session->options->burst_budget, allowance_ns = budget * SECOND;
    struct meter_reading reading = meter_read(session);
    u64 held_ns = session->kernel.counters->held_ns;

    meter_look_at_target(session);
    bursts->debt_ns = fmax(bursts->debt_ns + reading.cost_ns + (double)(held_ns - bursts->held_ns) -
                               reading.elapsed_ns * budget * SPENDABLE,
                           0);
    bursts->held_ns = held_ns;
    if (bursts->is_resting && !bursts->debt_ns) {
        set_plugged(session, true);
        settings->is_resting = bursts->is_resting = false;
    } else if (bursts->debt_ns > allowance_ns / 2) {
        /* No new root call begins, and those under way get the other half to end in. */
        settings->is_resting = true;
        if (!bursts->is_resting && open_root_calls(session) && bursts->debt_ns < allowance_ns)
            return;
        bursts->cut_calls += open_root_calls(session);
        settings->root_generation++;
        bursts->is_resting = bursts->has_rested = true;
        set_plugged(session, false);
    } else if (!bursts->is_resting) {
        settings->is_resting = false;
    }
}

void note_bursts(struct session *session)
{
    struct profile *profile = session->profile;
    u64 cut = session->bursts.cut_calls;

    if (session->bursts.has_rested)
        profile_note(profile, "to keep to the budget, the trace came in bursts; its figures leave "
                              "out the calls in between");
    if (cut)
        profile_notef(profile, "root calls that the end of a burst cut short: %s",
                      text_count(cut).text);
}
