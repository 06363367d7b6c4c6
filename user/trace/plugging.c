/*
 * A link cannot be changed. To take some of its sites out, a new link with the rest is made and
 * then the old one is closed. The kernel rewrites only the instructions that no link wants any
 * more, and BPF ignores the old link while both are there.
 */
#include "user/trace/plugging.h"

#include "user/base/containers.h"
#include "user/base/memory.h"
#include "user/trace/audit.h"
#include "user/trace/governing.h"
#include "user/trace/live_code.h"
#include "user/trace/members.h"
#include "user/trace/meter.h"
#include "user/trace/priority.h"

#include <errno.h>

/* Takes over `sites`, which are all in that module. */
static bool add_link(struct session *session, struct process *process, struct loaded_module *loaded,
                     u32 *sites)
{
    AUTO_ARRFREE u64 *offsets = nullptr, *cookies = nullptr;
    const struct binary *binary = loaded->module->binary;
    bool threads_may_wait = session->kernel.settings->hold;
    struct link link = {.sites = sites};
    struct error error;

    drop_rewritten_sites(session, process, loaded, sites);
    if (!arrlen(sites)) {
        arrfree(sites);
        return true;
    }
    session->link_generation++;
    each (site, sites) {
        arrput(offsets, binary_file_offset(binary, session->kernel.tables.sites[*site].address));
        arrput(cookies, cookie_make(*site, process->index, session->link_generation));
    }
    if (threads_may_wait)
        set_real_time(true);
    link.fd = kernel_link(&session->kernel, binary->fd, process->live_thread, offsets, cookies);
    if (threads_may_wait)
        set_real_time(false);
    if (link.fd >= 0) {
        arrput(loaded->links, link);
        confirm_attached(session, process, loaded, sites[0]);
        return true;
    }
    fail_errno(&error, "cannot attach probes to %s in process %d", binary->name, process->pid);
    arrfree(sites);
    return !process_is_running(process->live_thread) || members_excuse(session, &error);
}

static bool plug_into(struct session *session, struct process *process,
                      struct loaded_module *loaded, const u32 *sites)
{
    u32 *batch = nullptr;

    each (site, sites) {
        if (session->kernel.tables.sites[*site].module == loaded->module->id &&
            session->is_plugged[*site])
            arrput(batch, *site);
        if (arrlen(batch) == (session->kernel.has_multi_links ? SITES_PER_LINK : 1) &&
            !add_link(session, process, loaded, TAKE(batch)))
            return false;
    }
    return add_link(session, process, loaded, batch);
}

static void know_every_site(struct session *session)
{
    while (arrlen(session->is_plugged) < arrlen(session->plan->sites))
        arrput(session->is_plugged, false);
}

bool site_is_plugged(const struct session *session, u32 site)
{
    return site < arrlenu(session->is_plugged) && session->is_plugged[site];
}

bool plug_sites(struct session *session, const u32 *sites)
{
    meter_charge_patches(session, arrlenu(sites));
    know_every_site(session);
    each (site, sites)
        session->is_plugged[*site] = true;
    each (process, session->live) {
        each (loaded, (*process)->modules) {
            if (loaded->has_probes && !plug_into(session, *process, loaded, sites))
                return false;
        }
    }
    return true;
}

/* A link follows its file wherever the process maps it, also a second time. */
static bool is_covered(const struct process *process, const struct module *module)
{
    each (loaded, process->modules) {
        if (loaded->module == module && loaded->has_probes)
            return true;
    }
    return false;
}

bool plug_new_modules(struct session *session, struct process *process)
{
    know_every_site(session);
    each (loaded, process->modules) {
        if (loaded->has_probes || process->is_resting || is_covered(process, loaded->module))
            continue;
        loaded->has_probes = true;
        if (!plug_into(session, process, loaded, loaded->module->sites))
            return false;
    }
    return true;
}

static void close_link(struct session *session, struct link link, bool can_wait)
{
    (can_wait ? link_close_at_leisure : link_close_later)(&session->closer, link.fd);
    arrfree(link.sites);
}

static bool renew_links(struct session *session, struct process *process,
                        struct loaded_module *loaded)
{
    for (ptrdiff_t i = arrlen(loaded->links) - 1; i >= 0; i--) {
        struct link link = loaded->links[i];
        u32 *staying = nullptr;

        each (site, link.sites) {
            if (session->is_plugged[*site])
                arrput(staying, *site);
        }
        if (arrlen(staying) == arrlen(link.sites)) {
            arrfree(staying);
            continue;
        }
        if (!add_link(session, process, loaded, staying))
            return false;
        arrdelswap(loaded->links, i);
        close_link(session, link, false);
    }
    return true;
}

bool unplug_sites(struct session *session, const u32 *sites)
{
    meter_charge_patches(session, arrlenu(sites));
    know_every_site(session);
    each (site, sites)
        session->is_plugged[*site] = false;
    each (process, arrlen(sites) ? session->live : nullptr) {
        each (loaded, (*process)->modules) {
            if (!renew_links(session, *process, loaded))
                return false;
        }
    }
    return true;
}

void unplug_process(struct session *session, struct process *process)
{
    each (loaded, process->modules) {
        each (link, loaded->links)
            close_link(session, *link, !session->kernel.has_multi_links && !process->is_resting);
        arrfree(loaded->links);
        loaded->has_probes = false;
    }
}

bool commit_plan(struct session *session)
{
    AUTO_ARRFREE u32 *new_sites = nullptr, *retired = nullptr;
    struct plan *plan = session->plan;
    struct error error;

    if (!plan_place(plan, &error))
        return session_fail(session, &error);
    for (u32 site = plan->published_sites; site < arrlen(plan->sites); site++)
        arrput(new_sites, site);
    session->kernel.settings->plan_version += new_sites != nullptr;
    each (process, session->live) {
        if (!plug_new_modules(session, *process))
            return false;
    }
    if (!govern_new_sites(session, new_sites))
        return false;
    if (!plan_publish(plan, &error))
        return session_fail(session, &error);
    session->kernel.settings->published_sites = plan->published_sites;
    retired = TAKE(plan->retired_sites);
    unplug_sites(session, retired);
    govern_published_plan(session);
    if (session->audit && !session->governing.is_starting)
        audit_open_spans(session);
    return !session->failed;
}
