/* Keeps a trace within its budget, and within the number of sites that the kernel can handle. */
#pragma once

#include "user/trace/session.h"

/* Gauges: these two, and then one for each site. */
enum {
    ROOT_GAUGE,
    LOCK_GAUGE,
    FIRST_SITE_GAUGE
};

/* Plugs the first plan in, root first, for as long as that is affordable. */
void governing_start(struct session *session);
/* Whether a sampled trace is still finding out which sites near the root are cold. */
bool governing_is_settling(struct session *session);
/* Starts the count of a sampled trace again. */
void governing_restart(struct session *session);
/* Once a turn. */
void govern(struct session *session);
/* Brings the totals up to date at the end. */
void governing_stop(struct session *session);
/* Plugs the plan's new sites, or leaves that to the governor. */
bool govern_new_sites(struct session *session, const u32 *sites);
void govern_published_plan(struct session *session);
void governing_destroy(struct governing *governing);

/* For those that put sites in for a while. */
void settle_accounts(struct session *session);
void apply_roles(struct session *session);
void make_root_steady(struct session *session);

static inline struct gauge *site_gauge(struct session *session, u32 site)
{
    return governor_gauge(&session->governing.governor, FIRST_SITE_GAUGE + site);
}
