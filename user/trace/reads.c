#include "user/trace/reads.h"

#include "user/base/containers.h"
#include "user/base/memory.h"
#include "user/base/text.h"
#include "user/binary/names.h"
#include "user/binary/relocations.h"
#include "user/plan/flow.h"
#include "user/plan/next_read.h"
#include "user/trace/naming.h"
#include "user/trace/processes.h"

#include <string.h>

#define RED_ZONE 128
#define THREAD_CONTROL_BLOCK 2304 /* glibc's; the thread pointer is at its start */

struct read_key {
    const void *place;
    u64 detail;
};

struct read_index {
    struct read_key key;
    size_t value; /* into the profile's vector, plus one */
};

static bool identify_static(struct session *session, const struct process *process, u64 address,
                            struct data_object *object)
{
    const struct loaded_module *loaded = process_module_at(process, address);
    const struct symbol *symbol;
    AUTO_FREE char *name = NULL;

    if (!loaded || !loaded->is_mapped)
        return false;
    symbol = symbol_containing(binary_variables(loaded->module->binary), address - loaded->bias);
    name = symbol ? name_for_display(symbol->name) : NULL;
    *object = (struct data_object){
        .kind = symbol ? OBJECT_STATIC : OBJECT_MAPPING,
        .name = profile_string(session->profile, name ?: loaded->module->binary->name),
        .module = symbol ? profile_string(session->profile, loaded->module->binary->name) : NULL,
        .size = symbol ? symbol->size : 0,
    };
    return true;
}

static bool is_thread_local(const struct process *process, u64 thread_pointer, u64 address)
{
    u64 below = 0;

    each (loaded, process->modules)
        below += loaded->module->binary->thread_local_size;
    return address - (thread_pointer - below) < below + THREAD_CONTROL_BLOCK;
}

static struct data_object identify_object(struct session *session, struct process *process,
                                          const struct sample_event *sample,
                                          const struct predicted_read *read)
{
    u64 sp = sample->registers[R_SP];
    const struct mapping *mapping;
    struct data_object object = {.kind = OBJECT_MAPPING};
    const char *name;

    if (identify_static(session, process, read->address, &object))
        return object;
    if (!mapping_at(process->mappings, read->address))
        process_read_mappings(process);
    mapping = mapping_at(process->mappings, read->address);
    if (read->thread_local || is_thread_local(process, sample->registers[R_TLS], read->address)) {
        object.kind = OBJECT_TLS;
        name = "[tls]";
    } else if (read->address >= sp - RED_ZONE &&
               (read->address <= sample->root_slot + sizeof(u64) ||
                (mapping && mapping == mapping_at(process->mappings, sp) &&
                 (read->address < sample->registers[R_TLS] || mapping->name[0] == '[')))) {
        object.kind = OBJECT_STACK;
        name = "[stack]";
    } else if (!mapping || !mapping->name[0]) {
        name = mapping ? "[anonymous]" : "[unmapped since]";
    } else {
        name = mapping->name;
        object.kind = !strcmp(name, "[heap]")    ? OBJECT_HEAP
                      : !strcmp(name, "[stack]") ? OBJECT_STACK
                                                 : OBJECT_MAPPING;
    }
    object.name = profile_string(session->profile, name);
    return object;
}

static void count_object(struct session *session, struct data_object object, u32 size)
{
    struct read_key key = {object.name, (u64)object.module + object.size};
    size_t index = hmget(session->read_objects, key);

    if (!index) {
        arrput(session->profile->objects, object);
        index = arrlenu(session->profile->objects);
        hmput(session->read_objects, key, index);
    }
    session->profile->objects[index - 1].reads++;
    session->profile->objects[index - 1].read_bytes += size;
}

static const struct reading_instruction *count_instruction(struct session *session,
                                                           struct binary *binary,
                                                           const struct predicted_read *read,
                                                           const char *callee)
{
    struct read_key key = {binary, read->instruction};
    size_t index = hmget(session->read_instructions, key);
    struct profile *profile = session->profile;

    if (!index) {
        arrput(profile->instructions,
               ((struct reading_instruction){
                   .function = binary_in_plt(binary, key.detail)
                                   ? callee
                                   : name_function_at(session, binary, key.detail),
                   .module = profile_string(profile, binary->name),
                   .offset = key.detail,
               }));
        index = arrlenu(profile->instructions);
        hmput(session->read_instructions, key, index);
    }
    profile->instructions[index - 1].reads++;
    profile->instructions[index - 1].read_bytes += read->size;
    return &profile->instructions[index - 1];
}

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
    const struct reading_instruction *instruction;
    struct predicted_read read;
    struct data_object object;

    memcpy(registers.value, sample->registers, sizeof sample->registers);
    registers.value[R_BIAS] = sample->ip - code.address;
    if (!code.module || !next_read(code.module->binary, code.address, &registers, &read))
        return false;
    object = identify_object(session, process, sample, &read);
    count_object(session, object, read.size);
    instruction = count_instruction(session, code.module->binary, &read, details->function);
    details->reads++;
    details->read_bytes += read.size;
    session->profile->read_count++;
    /* In a library call the name that the caller used says more than an internal one. */
    event->function =
        details->callee && details->callee->flags & FUNCTION_RUNTIME && code.module->is_runtime
            ? details->function
            : instruction->function;
    event->ip = read.instruction + registers.value[R_BIAS];
    event->address = read.address;
    event->size = read.size;
    event->object = object.name;
    return true;
}

void name_reading_instructions(struct session *session)
{
    for (ptrdiff_t i = 0; i < hmlen(session->read_instructions); i++) {
        const struct read_index *entry = &session->read_instructions[i];

        session->profile->instructions[entry->value - 1].site =
            name_code_position(session, (struct binary *)entry->key.place, entry->key.detail);
    }
}

void reads_reset(struct session *session)
{
    hmfree(session->read_objects);
    hmfree(session->read_instructions);
    if (!session->profile)
        return;
    arrfree(session->profile->objects);
    arrfree(session->profile->instructions);
    session->profile->read_count = 0;
}
