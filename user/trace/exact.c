#include "user/trace/exact.h"

#include "user/base/containers.h"
#include "user/base/text.h"
#include "user/plan/exact.h"
#include "user/plan/flow.h"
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
    return NULL;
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

void exact_take_runs(struct session *session, const struct run_event *event)
{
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
    for (u32 at = 0; at < event->word_count;) {
        const struct run_record *passed = (const struct run_record *)&event->words[at];

        take_record(&pass, passed);
        at += RUN_RECORD_HEAD_WORDS + passed->value_count;
    }
}

struct instruction_count {
    u64 key;
    u64 value;
};

/* An entry site may be a few instructions into its function. */
static void count_lead_ups(const struct plan *plan, const struct module *module,
                           struct instruction_count **counts)
{
    each (id, module->sites) {
        const struct site *site = &plan->tables.sites[*id];
        const struct flow *flow = site->enters ? plan->functions[site->enters]->flow : NULL;
        u64 count = hmget(*counts, site->address);

        for (s32 at = flow && count ? flow->entry : NO_NODE;
             at != NO_NODE && flow->nodes[at].instruction.address < site->address;
             at = flow->nodes[at].next)
            hmput(*counts, flow->nodes[at].instruction.address, count);
    }
}

static void count_blocks_of(struct session *session, struct module *module)
{
    AUTO_ARRFREE struct instruction_count *sorted = NULL;
    struct instruction_count *counts = NULL;
    ptrdiff_t first = 0;

    each (run, session->plan->runs) {
        each (address, run->passes && run->function && run->function->module == module
                           ? run->instructions
                           : NULL) {
            u64 count = hmget(counts, *address) + run->passes;

            hmput(counts, *address, count);
        }
    }
    count_lead_ups(session->plan, module, &counts);
    for (ptrdiff_t i = 0; i < hmlen(counts); i++)
        arrput(sorted, counts[i]);
    hmfree(counts);
    arrsort(sorted, compare_keys);
    for (ptrdiff_t i = 0; i < arrlen(sorted); i++) {
        struct instruction instruction;

        x86_decode(binary_cursor(module->binary, sorted[i].key), &instruction);
        if (instruction.kind == INSTRUCTION_PLAIN && i + 1 < arrlen(sorted) &&
            sorted[i + 1].key == sorted[i].key + instruction.length &&
            sorted[i + 1].value == sorted[i].value)
            continue;
        count_block(session, module->binary, sorted[first].key, sorted[i].key, i + 1 - first,
                    sorted[i].value);
        first = i + 1;
    }
}

void exact_count_blocks(struct session *session)
{
    struct profile *profile = session->profile;

    each (module, session->plan->runs ? session->plan->modules : NULL) {
        if (*module)
            count_blocks_of(session, *module);
    }
    each (run, session->plan->runs) {
        if (run->unseen_name && run->passes)
            profile_note(profile, profile_format(profile,
                                                 "the accesses of %s are left out, because it "
                                                 "cannot be probed: entered %s times",
                                                 run->unseen_name, text_count(run->passes).text));
    }
}
