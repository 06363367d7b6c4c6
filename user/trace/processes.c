#include "user/trace/processes.h"

#include "user/base/containers.h"
#include "user/base/memory.h"
#include "user/trace/allocations.h"
#include "user/trace/members.h"
#include "user/trace/plugging.h"

#include <bpf/bpf.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/pidfd.h>

struct process *process_follow(struct session *session, pid_t pid)
{
    struct epoll_event readable = {.events = EPOLLIN, .data.u64 = arrlen(session->processes)};
    int pidfd = arrlen(session->processes) < MAX_PROCESSES ? pidfd_open(pid, 0) : -1;
    struct process *process;

    if (pidfd < 0) {
        bpf_map_delete_elem(session->kernel.followed_pids, &pid);
        return nullptr;
    }
    process = NEW(struct process);
    *process = (struct process){.index = arrlen(session->processes),
                                .pid = pid,
                                .live_thread = process_live_thread(pid),
                                .pidfd = pidfd,
                                .is_live = true};
    arrput(session->processes, process);
    arrput(session->live, process);
    epoll_ctl(session->poller, EPOLL_CTL_ADD, pidfd, &readable);
    bpf_map_update_elem(session->kernel.followed_pids, &pid, &process->index, BPF_ANY);
    members_record(session, process);
    return process;
}

struct process *process_with_pid(struct session *session, pid_t pid)
{
    each (process, session->live) {
        if ((*process)->pid == pid)
            return *process;
    }
    return nullptr;
}

static void publish_bias(struct session *session, const struct process *process,
                         const struct loaded_module *loaded)
{
    struct process_key key = {loaded->module->id, process->index};

    bpf_map_update_elem(session->kernel.biases, &key, &loaded->bias, BPF_ANY);
}

struct process *process_follow_child(struct session *session, pid_t pid, pid_t parent_pid,
                                     bool borrows_memory)
{
    const struct process *parent = process_with_pid(session, parent_pid);
    struct process *child = process_with_pid(session, pid) ? nullptr : process_follow(session, pid);

    if (!child)
        return nullptr;
    child->borrows_memory = borrows_memory;
    if (borrows_memory || !parent)
        return child;
    child->program = parent->program;
    child->libraries_are_loaded = parent->libraries_are_loaded;
    allocations_follow_child(session, child, parent);
    each (loaded, parent->modules) {
        arrput(child->modules, ((struct loaded_module){.module = loaded->module,
                                                       .bias = loaded->bias,
                                                       .is_mapped = loaded->is_mapped}));
        publish_bias(session, child, loaded);
    }
    for (ptrdiff_t i = 0; i < hmlen(parent->targets); i++) {
        struct process_key key = {parent->targets[i].key, child->index};

        hmputs(child->targets, parent->targets[i]);
        bpf_map_update_elem(session->kernel.targets, &key, &parent->targets[i].value, BPF_ANY);
    }
    return child;
}

static void forget_target(struct session *session, const struct process *process, u64 address)
{
    struct process_key key = {address, process->index};

    bpf_map_delete_elem(session->kernel.targets, &key);
}

void process_retire(struct session *session, struct process *process)
{
    if (!process->is_live)
        return;
    process->is_live = false;
    close(process->pidfd);
    for (ptrdiff_t i = 0; i < arrlen(session->live); i++) {
        if (session->live[i] == process)
            arrdel(session->live, i);
    }
    unplug_process(session, process);
    for (ptrdiff_t i = 0; i < hmlen(process->targets); i++)
        forget_target(session, process, process->targets[i].key);
    each (loaded, process->modules)
        bpf_map_delete_elem(session->kernel.biases,
                            &(struct process_key){loaded->module->id, process->index});
}

void process_destroy(struct process *process)
{
    if (!process)
        return;
    mappings_free(process->mappings);
    arrfree(process->modules);
    hmfree(process->targets);
    free(process);
}

bool process_identify(struct session *session, struct process *process, struct error *error)
{
    struct binary *executable = executable_of(&session->files, process->live_thread, error);
    AUTO_FREE char *environment = process_loader_environment(process->live_thread);

    if (!executable)
        return false;
    each (known, session->programs) {
        if (known->executable == executable && !strcmp(known->environment, environment))
            process->program = known->program;
    }
    if (!process->program) {
        process->program = plan_add_program(session->plan);
        program_module(process->program, executable);
        arrput(session->programs, ((struct known_program){.executable = executable,
                                                          .environment = TAKE(environment),
                                                          .program = process->program}));
    }
    return true;
}

void process_read_mappings(struct process *process)
{
    struct mapping *mappings = process->is_live ? mappings_read(process->live_thread) : nullptr;

    if (!mappings)
        return;
    mappings_free(process->mappings);
    process->mappings = mappings;
}

static void note_image(struct session *session, struct process *process, const struct image *image)
{
    struct module *module = program_module(process->program, image->binary);
    struct loaded_module loaded = {.module = module, .bias = image->bias, .is_mapped = true};

    each (known, process->modules) {
        if (known->module == module && known->bias == image->bias) {
            known->is_mapped = true;
            publish_bias(session, process, known);
            return;
        }
    }
    arrput(process->modules, loaded);
    publish_bias(session, process, &loaded);
}

void process_refresh(struct session *session, struct process *process)
{
    AUTO_ARRFREE struct image *images = nullptr;

    process_read_mappings(process);
    images = process->program ? images_of(&session->files, process->live_thread, process->mappings)
                              : nullptr;
    if (!images)
        return;
    each (loaded, process->modules)
        loaded->is_mapped = false;
    each (image, images)
        note_image(session, process, image);
    /* Another library may come to lie where an unloaded one was. */
    for (ptrdiff_t i = hmlen(process->targets) - 1; i >= 0; i--) {
        u64 address = process->targets[i].key;
        const struct mapping *mapping = mapping_at(process->mappings, TARGET_ADDRESS(address));

        if (!mapping || !mapping->executable) {
            forget_target(session, process, address);
            (void)hmdel(process->targets, address);
        }
    }
}

const struct loaded_module *process_module_at(const struct process *process, u64 address)
{
    const struct loaded_module *found = nullptr;

    each (loaded, process->modules) {
        if (binary_segment(loaded->module->binary, address - loaded->bias) &&
            (!found || loaded->is_mapped))
            found = loaded;
    }
    return found;
}

struct location process_locate(const struct process *process, u64 address)
{
    const struct loaded_module *loaded = process_module_at(process, address);

    if (!loaded || !loaded->is_mapped ||
        !binary_is_code(loaded->module->binary, address - loaded->bias))
        return (struct location){nullptr, address};
    return (struct location){loaded->module, address - loaded->bias};
}

static bool read_slot_in(const struct process *process, struct module *module, u64 slot,
                         struct location *target)
{
    u64 value = 0;

    each (loaded, process->modules) {
        if (loaded->module == module && loaded->is_mapped &&
            process_read(process->live_thread, loaded->bias + slot, &value, module->binary->word)) {
            *target = process_locate(process, value);
            return true;
        }
    }
    return false;
}

bool process_read_slot(void *context, struct module *module, u64 slot, struct location *target)
{
    struct session *session = context;

    each (process, session->live) {
        if (read_slot_in(*process, module, slot, target))
            return target->module;
    }
    return false;
}
