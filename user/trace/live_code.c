#include "user/trace/live_code.h"

#include "user/base/containers.h"
#include "user/base/memory.h"
#include "user/plan/x86.h"
#include "user/trace/processes.h"

#include <fcntl.h>
#include <sys/uio.h>

#define BREAKPOINT 0xcc
#define COMPARED_BYTES 8UL

void note_copied_code(struct session *session, const struct process *process,
                      const struct module *module)
{
    profile_notef(session->profile,
                  "%s is not traced in process %d: its code has been remapped to anonymous "
                  "memory, as for huge pages, and uprobes work only on files",
                  module->binary->name, process->pid);
}

void confirm_attached(struct session *session, const struct process *process,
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

void drop_rewritten_sites(struct session *session, const struct process *process,
                          const struct loaded_module *loaded, u32 *sites)
{
    const struct binary *binary = loaded->module->binary;
    u8 live[SITES_PER_LINK][COMPARED_BYTES];
    struct iovec local = {live, arrlenu(sites) * COMPARED_BYTES}, remote[SITES_PER_LINK] = {};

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
        profile_notef(session->profile,
                      "some calls of %s are missing: process %d has rewritten its code",
                      session->plan->sites[sites[i]].function->name, process->pid);
        arrdel(sites, i);
    }
}

void clean_copied_code(struct session *session, struct process *process, u64 distance)
{
    AUTO_FREE char *path = xasprintf("/proc/%d/mem", process->live_thread);
    AUTO_CLOSE int memory = open(path, O_RDWR | O_CLOEXEC);

    process_read_mappings(process);
    each (loaded, process->modules) {
        each (site,
              loaded->module == process->program->modules[0] ? loaded->module->sites : nullptr) {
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
