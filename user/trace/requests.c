#include "user/trace/requests.h"

#include "user/base/clock.h"
#include "user/base/containers.h"
#include "user/base/text.h"
#include "user/binary/relocations.h"
#include "user/plan/exact.h"
#include "user/trace/allocations.h"
#include "user/trace/live_code.h"
#include "user/trace/missing_roots.h"
#include "user/trace/plugging.h"
#include "user/trace/processes.h"
#include "user/trace/roots.h"

#include <bpf/bpf.h>
#include <bpf/libbpf.h>

int queue_request(void *context, void *data, size_t size)
{
    struct session *session = context;

    if (size >= sizeof(struct request))
        arrput(session->requests, *(const struct request *)data);
    return 0;
}

/* A pointer to `strcmp` leads to some variant of it, but the program took it by that name. */
static const char *imported_name(const struct process *process, u64 address)
{
    each (loaded, process->modules) {
        if (loaded->module->is_runtime)
            continue;
        each (relocation, binary_relocations(loaded->module->binary)) {
            u64 value = 0;

            if (relocation->name && !text_starts_with(relocation->name, "_ZT") &&
                process_read(process->live_thread, loaded->bias + relocation->address, &value,
                             loaded->module->binary->word) &&
                value == address)
                return relocation->name;
        }
    }
    return nullptr;
}

static const char *name_of_unfiled_code(const struct process *process, u64 address)
{
    const struct mapping *mapping = mapping_at(process->mappings, address);

    if (!mapping || !mapping->executable)
        return UNLOADED_CODE;
    return mapping->name[0] == '[' ? mapping->name : GENERATED_CODE;
}

static struct location locate_new_code(struct session *session, struct process *process,
                                       u64 address)
{
    if (!process_locate(process, address).module)
        process_refresh(session, process);
    return process_locate(process, address);
}

u32 resolve_target(struct session *session, struct process *process, u32 point, u64 address)
{
    u32 value = hmget(process->targets, address);
    struct location target;
    const char *name = nullptr;

    if (value)
        return value;
    target = locate_new_code(session, process, address);
    if (!target.module)
        name = name_of_unfiled_code(process, address);
    else if (target.module->is_runtime &&
             !(session->kernel.tables.points[point].flags & POINT_IN_RUNTIME))
        name = imported_name(process, address);
    value = plan_target(session->plan, point, target, name);
    hmput(process->targets, address, value);
    return value;
}

static void plan_run(struct session *session, struct process *process,
                     const struct request *request)
{
    struct plan *plan = session->plan;
    u64 key = request->subject | TARGET_AS_RUN;
    struct location start;
    u32 run;

    if (request->point) {
        run = plan_run_from_site(plan, request->point / 2, request->point % 2);
        hmput(session->new_site_runs, request->point, run);
        return;
    }
    start = locate_new_code(session, process, request->subject);
    run = start.module ? plan_run_at(start)
                       : plan_unseen_run(plan, name_of_unfiled_code(process, request->subject));
    hmput(process->targets, key, run);
}

static void on_libraries_changed(struct session *session, struct process *process)
{
    bool first_time = !process->libraries_are_loaded;

    process_refresh(session, process);
    search_new_modules(session, process);
    if (first_time && process->libraries_are_loaded && !session->roots_were_checked) {
        session->roots_were_checked = true;
        check_roots_were_found(session, true);
    }
}

bool catch_up_with_loaders(struct session *session)
{
    bool any_finished = false;

    for (ptrdiff_t i = 0; i < arrlen(session->live) && !session->failed; i++) {
        struct process *process = session->live[i];

        if (process->libraries_are_loaded || !process->program || process->borrows_memory)
            continue;
        on_libraries_changed(session, process);
        any_finished |= process->libraries_are_loaded;
    }
    return !session->failed && (!any_finished || commit_plan(session));
}

static void on_exec(struct session *session, pid_t pid)
{
    struct process *process = process_with_pid(session, pid);
    struct error error;

    if (process)
        process_retire(session, process);
    process = process_follow(session, pid);
    if (!process)
        return;
    if (process_identify(session, process, &error))
        on_libraries_changed(session, process);
    else if (session->options->command && !session->roots_were_checked)
        session_fail(session, &error);
    else if (process_is_running(pid))
        profile_note(session->profile, error.message);
}

static void plan_for(struct session *session, const struct request *request)
{
    struct process *process;
    u32 function;

    if (request->kind == REQUEST_CHILD || request->kind == REQUEST_VFORK) {
        process = process_follow_child(session, (pid_t)request->subject, (pid_t)request->process,
                                       request->kind == REQUEST_VFORK);
        /* Its parent is gone, or was never known. */
        if (process && !process->program && !process->borrows_memory &&
            process_identify(session, process, &(struct error){}))
            on_libraries_changed(session, process);
        session->unheld_children += request->kind == REQUEST_CHILD;
        return;
    }
    if (request->kind == REQUEST_EXEC) {
        on_exec(session, (pid_t)request->subject);
        return;
    }
    process = session->processes[request->process];
    if (request->kind == REQUEST_CONTEXTS) {
        kernel_grow_contexts(&session->kernel);
    } else if (request->kind == REQUEST_LESS_TRACKING) {
        allocations_back_off(session);
    } else if (request->kind == REQUEST_CODE_COPY) {
        clean_copied_code(session, process, request->subject);
    } else if (request->kind == REQUEST_FORK) {
        hold_at_next_fork((pid_t)request->subject);
    } else if (request->kind == REQUEST_LIBRARIES) {
        /* The hook of the program before an exec still works for the one after it. */
        process = process_with_pid(session, process->pid);
        if (process)
            on_libraries_changed(session, process);
    } else if (request->kind == REQUEST_ROOT_RETURN) {
        plan_root_return(session->plan, request->point, process_locate(process, request->subject));
    } else if (request->kind == REQUEST_HANDLER) {
        u64 key = request->subject | TARGET_AS_HANDLER;

        function = plan_add_handler(session->plan, process_locate(process, request->subject));
        hmput(process->targets, key, function);
    } else if (request->kind == REQUEST_RUN) {
        plan_run(session, process, request);
    } else if (request->kind == REQUEST_SPLIT) {
        plan_split_run(session->plan, request->point, request->subject);
    } else if (request->kind == REQUEST_RESUME) {
        plan_resume_at(process_locate(process, request->subject));
    } else if (request->kind == REQUEST_PROBE) {
        plan_probe_point(session->plan, request->point);
    } else {
        function = request->kind == REQUEST_NEEDS
                       ? request->subject
                       : resolve_target(session, process, request->point, request->subject);
        if (!(function & TARGET_IS_LABEL))
            plan_provide(session->plan, function, request->needs, request->waiting_point);
    }
}

static void answer(struct session *session, const struct request *request)
{
    u32 answered = REQUEST_ANSWERED;

    if (request->kind == REQUEST_RUN && request->point) {
        session->kernel.tables.site_runs[request->point] =
            hmget(session->new_site_runs, request->point);
    } else if (request->kind == REQUEST_TARGET || request->kind == REQUEST_HANDLER ||
               request->kind == REQUEST_RUN) {
        struct process *process = session->processes[request->process];
        struct process_key key = {request->subject |
                                      (request->kind == REQUEST_HANDLER ? TARGET_AS_HANDLER : 0) |
                                      (request->kind == REQUEST_RUN ? TARGET_AS_RUN : 0),
                                  request->process};
        u32 value = hmget(process->targets, key.subject);

        if (value && process->is_live &&
            !bpf_map_update_elem(session->kernel.targets, &key, &value, BPF_ANY)) {
            bpf_map_delete_elem(session->kernel.asked, request);
            return;
        }
    }
    if (request->kind >= REQUEST_CONTEXTS)
        bpf_map_delete_elem(session->kernel.asked, request);
    else
        bpf_map_update_elem(session->kernel.asked, request, &answered, BPF_EXIST);
}

void answer_requests(struct session *session)
{
    bool has_new_process = false;
    u64 began;

    ring_buffer__consume(session->request_ring);
    if (!arrlen(session->requests))
        return;
    began = now_ns();
    each (request, session->requests) {
        if (!session->failed)
            plan_for(session, request);
        has_new_process |= request->kind == REQUEST_EXEC || request->kind == REQUEST_CHILD;
    }
    if (!session->failed && commit_plan(session) &&
        (!has_new_process || catch_up_with_loaders(session))) {
        each (request, session->requests)
            answer(session, request);
    }
    arrclear(session->requests);
    hmfree(session->new_site_runs);
    session->last_request_at = now_ns();
    if (session->options->command && session->started_at)
        session->answering_ns += session->last_request_at - began;
}
