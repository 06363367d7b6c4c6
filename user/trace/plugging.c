/*
 * A link cannot be changed. To take some of its sites out, a new link with the rest is made and
 * then the old one is closed. The kernel rewrites only the instructions that no link wants any
 * more, and BPF ignores the old link while both are there.
 */
#include "user/trace/plugging.h"

#include "user/base/containers.h"
#include "user/base/memory.h"
#include "user/plan/x86.h"
#include "user/trace/audit.h"
#include "user/trace/governing.h"
#include "user/trace/members.h"
#include "user/trace/meter.h"
#include "user/trace/priority.h"
#include "user/trace/processes.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/uio.h>

#define BREAKPOINT 0xcc
#define COMPARED_BYTES 8UL
#define SITES_PER_LINK 256

void note_copied_code(struct session *session, const struct process *process,
                      const struct module *module)
{
    profile_note(
        session->profile,
        profile_format(session->profile,
                       "%s is not traced in process %d: its code has been remapped to anonymous "
                       "memory, as for huge pages, and uprobes work only on files",
                       module->binary->name, process->pid));
}

/* The kernel can accept a link and still patch nothing. */
static void confirm_attached(struct session *session, const struct process *process,
                             const struct loaded_module *loaded, u32 site)
{
    u8 byte;

    if (loaded->is_mapped &&
        process_read(process->live_thread,
                     loaded->bias + session->kernel.tables.sites[site].address, &byte,
                     sizeof byte) &&
        byte != BREAKPOINT)
        note_copied_code(session, process, loaded->module);
}

/*
 * The kernel takes a probed instruction from the file. Where the program has rewritten it, as
 * hooking libraries do, a probe would undo that or land in the middle of something else.
 */
static void drop_rewritten_sites(struct session *session, const struct process *process,
                                 const struct loaded_module *loaded, u32 *sites)
{
    const struct binary *binary = loaded->module->binary;
    u8 live[SITES_PER_LINK][COMPARED_BYTES];
    struct iovec local = {live, arrlenu(sites) * COMPARED_BYTES}, remote[SITES_PER_LINK] = {0};

    each (site, sites)
        remote[site - sites] = (struct iovec){
            (void *)(loaded->bias + session->kernel.tables.sites[*site].address), COMPARED_BYTES};
    if (!loaded->is_mapped || process_vm_readv(process->live_thread, &local, 1, remote,
                                               arrlenu(sites), 0) != (ssize_t)local.iov_len)
        return;
    for (ptrdiff_t i = arrlen(sites) - 1; i >= 0; i--) {
        u64 address = session->kernel.tables.sites[sites[i]].address;
        struct cursor file = binary_cursor(binary, address);
        struct instruction instruction;
        bool differs = false;

        x86_decode(file, &instruction);
        for (size_t at = 0; at < MIN(COMPARED_BYTES, instruction.length); at++)
            differs |= live[i][at] != file.data[at] && (at || live[i][at] != BREAKPOINT);
        if (!differs)
            continue;
        profile_note(
            session->profile,
            profile_format(session->profile,
                           "some calls of %s are missing: process %d has rewritten its code",
                           session->plan->sites[sites[i]].function->name, process->pid));
        arrdel(sites, i);
    }
}

/* Takes over `sites`, which are all in that module. */
static bool add_link(struct session *session, struct process *process, struct loaded_module *loaded,
                     u32 *sites)
{
    AUTO_ARRFREE u64 *offsets = NULL, *cookies = NULL;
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
    u32 *batch = NULL;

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
        u32 *staying = NULL;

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
    each (process, arrlen(sites) ? session->live : NULL) {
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
    AUTO_ARRFREE u32 *new_sites = NULL, *retired = NULL;
    struct plan *plan = session->plan;
    struct error error;

    if (!plan_place(plan, &error))
        return session_fail(session, &error);
    for (u32 site = plan->published_sites; site < arrlen(plan->sites); site++)
        arrput(new_sites, site);
    session->kernel.settings->plan_version += new_sites != NULL;
    each (process, session->live) {
        if (!plug_new_modules(session, *process))
            return false;
    }
    if (!govern_new_sites(session, new_sites))
        return false;
    if (!plan_publish(plan, &error))
        return session_fail(session, &error);
    retired = TAKE(plan->retired_sites);
    unplug_sites(session, retired);
    govern_published_plan(session);
    if (session->audit && !session->governing.is_starting)
        audit_open_spans(session);
    return !session->failed;
}

void clean_copied_code(struct session *session, struct process *process, u64 distance)
{
    AUTO_FREE char *path = xasprintf("/proc/%d/mem", process->live_thread);
    AUTO_CLOSE int memory = open(path, O_RDWR | O_CLOEXEC);

    process_read_mappings(process);
    each (loaded, process->modules) {
        each (site, loaded->module == process->program->modules[0] ? loaded->module->sites : NULL) {
            u64 address = session->kernel.tables.sites[*site].address,
                copy = loaded->bias + address + distance;
            const struct mapping *mapping = mapping_at(process->mappings, copy);
            u8 byte = 0;

            if (mapping && (distance || !mapping->inode) &&
                pread(memory, &byte, 1, (off_t)copy) == 1 && byte == BREAKPOINT &&
                pwrite(memory, binary_cursor(loaded->module->binary, address).data, 1,
                       (off_t)copy) == 1)
                note_copied_code(session, process, loaded->module);
        }
    }
}
