#include "user/trace/exact.h"

#include "user/base/containers.h"
#include "user/plan/exact.h"
#include "user/trace/accesses.h"
#include "user/trace/events.h"
#include "user/trace/naming.h"

struct pass {
    struct session *session;
    const struct run_record *record;
    struct module *module;
    struct accessor accessor;
    struct trace_event line; /* what all of its events have in common */
    bool writes_events;
};

static u64 value_at(const struct pass *pass, struct value_place place)
{
    return pass->record->values[place.index] + (u64)place.offset;
}

static void record(struct pass *pass, const struct run_access *planned, u64 address, u32 size,
                   u64 repeats)
{
    struct access access = {
        .address = address,
        .repeats = repeats,
        .size = size,
        .instruction = planned->name - 1,
        .is_write = planned->kind.is_write,
        .is_thread_local = planned->kind.is_thread_local,
    };
    const char *object = count_access(pass->session, &pass->accessor, &access);

    if (!pass->writes_events)
        return;
    pass->line.kind = access.is_write ? TRACE_WRITE : TRACE_READ;
    pass->line.function =
        accessing_function(pass->session, &pass->accessor, access.instruction, pass->module);
    pass->line.ip = planned->instruction + pass->record->values[VALUE_BIAS];
    pass->line.address = address;
    pass->line.size = size;
    pass->line.object = object;
    emit_event(pass->session, &pass->line);
}

/* One access for each stretch of elements that the mask lets through. */
static void record_masked(struct pass *pass, const struct run_access *access)
{
    u32 element = access->kind.element_size, count = access->kind.size / element;
    u64 mask = value_at(pass, access->extent);

    for (u32 first = 0, end; first < count; first = end + 1) {
        for (end = first; end < count && mask >> end & 1;)
            end++;
        if (end > first)
            record(pass, access, value_at(pass, access->address) + (u64)first * element,
                   (end - first) * element, 1);
    }
}

/* For the accesses of one string instruction, which take turns. */
static void record_repeated(struct pass *pass, const struct run_access *first,
                            const struct run_access *end)
{
    u64 count = value_at(pass, first->extent), size = first->kind.size;
    u64 step = first->kind.goes_down ? -size : size;

    if (first->kind.shape == ACCESS_REPEATED_UNTIL)
        count = cut_to_size(count - pass->record->values[pass->record->value_count - 1],
                            pass->module->binary->word);
    for (u64 i = 0; i < (pass->writes_events ? count : MIN(count, 1)); i++) {
        for (const struct run_access *access = first; access < end; access++) {
            u64 start = value_at(pass, access->address);

            if (pass->writes_events)
                record(pass, access, start + i * step, size, 1);
            else
                record(pass, access, MIN(start, start + (count - 1) * step), size, count);
        }
    }
}

static const char *why_not_known(const struct pass *pass, const struct run_access *access)
{
    u64 unknown = pass->record->unknown;

    if (access->kind.shape == ACCESS_WITHOUT_ADDRESS)
        return "left out: a gather, a scatter or the like, whose addresses BPF cannot see";
    if (run_access_is_unknown(access, unknown) || (access->kind.shape == ACCESS_REPEATED_UNTIL &&
                                                   unknown >> (pass->record->value_count - 1) & 1))
        return "left out: no instruction before it is safe to probe and gives its address";
    return nullptr;
}

/* Returns the last access that it has dealt with. */
static struct run_access *record_unusual(struct pass *pass, struct run_access *access,
                                         struct run_access *end)
{
    const char *why_not = why_not_known(pass, access);
    struct run_access *last = access;

    if (why_not) {
        count_unknown_access(pass->session, access->name - 1, why_not, 1);
    } else if (access->kind.shape == ACCESS_MASKED) {
        record_masked(pass, access);
    } else if (access_has_extent(&access->kind)) {
        while (last + 1 < end && last[1].instruction == access->instruction &&
               !why_not_known(pass, last + 1))
            last++;
        record_repeated(pass, access, last + 1);
    } else {
        if (access->kind.shape == ACCESS_AT_MOST)
            count_unknown_access(pass->session, access->name - 1,
                                 "size is an upper bound: BPF cannot see its mask", 1);
        record(pass, access, value_at(pass, access->address), access->kind.size, 1);
    }
    return last;
}

static void name_accesses(struct pass *pass, struct run_origin *run)
{
    each (access, run->accesses)
        access->name =
            1 + accessing_instruction(pass->session, pass->module->binary, access->instruction,
                                      pass->accessor.details->function);
}

static void take_record(struct pass *pass, const struct run_record *passed)
{
    struct run_origin *run = &pass->session->plan->runs[passed->run];
    struct run_access *end = run->accesses + arrlen(run->accesses);

    run->passes++;
    if (!run->accesses)
        return;
    pass->record = passed;
    pass->module = run->function->module;
    pass->accessor.sp = passed->values[VALUE_SP];
    pass->accessor.thread_pointer = passed->values[VALUE_THREAD_POINTER];
    if (!run->accesses->name)
        name_accesses(pass, run);
    for (struct run_access *access = run->accesses; access < end; access++) {
        if (access->kind.shape == ACCESS_PLAIN && !passed->unknown)
            record(pass, access, value_at(pass, access->address), access->kind.size, 1);
        else
            access = record_unusual(pass, access, end);
    }
}

void exact_take_runs(struct session *session, const struct run_event *event, size_t size)
{
    size_t word_count = (size - offsetof(struct run_event, words)) / sizeof *event->words;
    struct process *process = session->processes[event->process];
    struct pass pass;

    pass.session = session;
    pass.writes_events = session->observer->events.write;
    if (pass.writes_events) {
        announce_context(session, event->context);
        pass.line = (struct trace_event){.time_ns = event->time_ns,
                                         .pid = process->pid,
                                         .tid = event->tid,
                                         .depth = event->depth,
                                         .context = event->context};
    }
    pass.accessor = (struct accessor){.process = process,
                                      .tid = event->tid,
                                      .details = context_details(session, event->context),
                                      .root_slot = event->root_slot,
                                      .time_ns = event->time_ns};
    for (u32 at = 0; at < word_count;) {
        const struct run_record *passed = (const struct run_record *)&event->words[at];

        take_record(&pass, passed);
        at += RUN_RECORD_HEAD_WORDS + passed->value_count;
    }
}
