#include "user/trace/reads.h"

#include "user/plan/flow.h"
#include "user/plan/next_read.h"
#include "user/trace/accesses.h"
#include "user/trace/naming.h"
#include "user/trace/processes.h"

#include <string.h>

static bool context_runs(struct session *session, u32 context, struct location code)
{
    const struct function *function = context ? context_details(session, context)->callee : NULL;

    return function && function->flow && function->module == code.module &&
           flow_owns(function->flow, code.address);
}

bool record_sample(struct session *session, const struct sample_event *sample,
                   struct trace_event *event)
{
    struct location code = process_locate(session->processes[sample->event.process], sample->ip);

    if (!context_runs(session, event->context, code) &&
        context_runs(session, sample->site_context, code))
        event->context = sample->site_context;
    return event->context &&
           record_read(session, sample, context_details(session, event->context), event);
}

bool record_read(struct session *session, const struct sample_event *sample,
                 struct context_details *details, struct trace_event *event)
{
    struct process *process = session->processes[sample->event.process];
    struct location code = process_locate(process, sample->ip);
    struct registers registers = {.known = REGISTERS_KNOWN_AT_A_SITE};
    struct accessor accessor = {process,           sample->event.tid,
                                details,           sample->registers[R_SP],
                                sample->root_slot, sample->registers[R_TLS]};
    struct predicted_read read;
    struct access access;

    memcpy(registers.value, sample->registers, sizeof sample->registers);
    registers.value[R_BIAS] = sample->ip - code.address;
    if (!code.module || !next_read(code.module->binary, code.address, &registers, &read))
        return false;
    access = (struct access){
        .address = read.address,
        .repeats = 1,
        .size = read.size,
        .instruction = accessing_instruction(session, code.module->binary, read.instruction,
                                             details->function),
        .is_thread_local = read.thread_local,
    };
    event->object = count_access(session, &accessor, &access);
    event->function = accessing_function(session, &accessor, access.instruction, code.module);
    event->ip = read.instruction + registers.value[R_BIAS];
    event->address = read.address;
    event->size = read.size;
    return true;
}
