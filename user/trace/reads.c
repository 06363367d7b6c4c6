#include "user/trace/reads.h"

#include "user/base/containers.h"
#include "user/plan/flow.h"
#include "user/plan/functions.h"
#include "user/plan/next_read.h"
#include "user/plan/x86_read.h"
#include "user/trace/accesses.h"
#include "user/trace/naming.h"
#include "user/trace/pmu_events.h"
#include "user/trace/processes.h"

#include <string.h>

#define MOST_CALLS_IN_SKID 4

static bool context_runs(struct session *session, u32 context, struct location code)
{
    const struct function *function = context ? context_details(session, context)->callee : nullptr;

    return function && function->flow && function->module == code.module &&
           flow_owns(function->flow, code.address);
}

/* The nearest of a context and its callers that runs the code, or 0. */
static u32 caller_running(struct session *session, u32 context, struct location code)
{
    const struct function *callee = context ? context_details(session, context)->callee : nullptr;

    /* The runtime's code has no flow to tell by. */
    if (callee && function_is_runtime(callee) && code.module && code.module->is_runtime)
        return context;
    while (context && !context_runs(session, context, code))
        context = kernel_context(&session->kernel, context)->key.parent;
    return context;
}

bool record_sample(struct session *session, const struct sample_event *sample,
                   struct trace_event *event)
{
    const struct process *process = session->processes[sample->event.process];
    struct location code = process_locate(process, sample->load.ip ?: sample->ip);
    bool is_misplaced = !context_runs(session, event->context, code);

    for (int i = 0; i < EARLIER_CONTEXTS && is_misplaced; i++) {
        is_misplaced = !context_runs(session, sample->earlier_contexts[i], code);
        event->context = is_misplaced ? event->context : sample->earlier_contexts[i];
    }
    if (is_misplaced && sample->load.ip && sample->load.ip != sample->ip)
        /* The thread may have called or returned since the load, but it has passed no site. */
        event->context = caller_running(session, sample->load.top_context, code) ?: event->context;
    return event->context &&
           record_read(session, sample, context_details(session, event->context), event);
}

void rewind_to_load(struct session *session, const struct sample_event *sample,
                    struct stack_frame *frames)
{
    const struct function *loading;
    struct location code;

    if (sample->event.kind != EVENT_SAMPLE || !sample->load.ip)
        return;
    code = process_locate(session->processes[sample->event.process], sample->load.ip);
    loading = code.module ? function_containing(code) : nullptr;
    for (ptrdiff_t i = 0; loading && i < MIN(arrlen(frames), MOST_CALLS_IN_SKID + 1); i++) {
        if (frames[i].code.module == code.module &&
            function_containing(frames[i].code) == loading) {
            arrdeln(frames, 0, i);
            return;
        }
    }
}

static bool read_after_timer(const struct sample_event *sample, struct location code,
                             struct predicted_read *read)
{
    struct registers registers = {.known = REGISTERS_KNOWN_AT_A_SITE};

    memcpy(registers.value, sample->registers, sizeof sample->registers);
    registers.value[R_BIAS] = sample->ip - code.address;
    return next_read(code.module->binary, code.address, &registers, read);
}

static bool read_of_load(const struct sampled_load *load, struct location code,
                         struct predicted_read *read)
{
    struct read_operand operand;

    if (!x86_read_operand(binary_cursor(code.module->binary, code.address), &operand))
        return false;
    *read =
        (struct predicted_read){code.address, load->address, operand.size, operand.is_thread_local};
    return true;
}

bool record_read(struct session *session, const struct sample_event *sample,
                 struct context_details *details, struct trace_event *event)
{
    const struct sampled_load *load = &sample->load;
    struct process *process = session->processes[sample->event.process];
    u64 ip = load->ip ?: sample->ip;
    struct location code = process_locate(process, ip);
    struct accessor accessor = {process,
                                sample->event.tid,
                                details,
                                sample->registers[R_SP],
                                sample->root_slot,
                                sample->registers[R_TLS],
                                sample->event.time_ns};
    struct predicted_read read;
    struct access access;

    if (!code.module || !(load->ip ? read_of_load(load, code, &read)
                                   : session->profile->read_source == READS_TIMER &&
                                         read_after_timer(sample, code, &read)))
        return false;
    access = (struct access){
        .address = read.address,
        .repeats = 1,
        .size = read.size,
        .instruction = accessing_instruction(session, code.module->binary, read.instruction,
                                             details->function),
        .is_thread_local = read.is_thread_local,
        .level = cache_level_of(load->data_source),
        .latency = load->latency,
    };
    event->object = count_access(session, &accessor, &access);
    event->function = accessing_function(session, &accessor, access.instruction, code.module);
    event->ip = ip - code.address + read.instruction;
    event->address = read.address;
    event->size = read.size;
    return true;
}
