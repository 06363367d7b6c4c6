#include "user/trace/accesses.h"

#include "user/base/containers.h"
#include "user/base/memory.h"
#include "user/base/text.h"
#include "user/binary/names.h"
#include "user/binary/relocations.h"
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

static struct data_object identify_object(struct session *session, const struct accessor *accessor,
                                          const struct access *read)
{
    struct process *process = accessor->process;
    u64 sp = accessor->sp;
    const struct mapping *mapping;
    struct data_object object = {.kind = OBJECT_MAPPING};
    const char *name;

    if (identify_static(session, process, read->address, &object))
        return object;
    if (!mapping_at(process->mappings, read->address))
        process_read_mappings(process);
    mapping = mapping_at(process->mappings, read->address);
    if (read->is_thread_local ||
        is_thread_local(process, accessor->thread_pointer, read->address)) {
        object.kind = OBJECT_TLS;
        name = "[tls]";
    } else if (read->address >= sp - RED_ZONE &&
               (read->address <= accessor->root_slot + sizeof(u64) ||
                (mapping && mapping == mapping_at(process->mappings, sp) &&
                 (read->address < accessor->thread_pointer || mapping->name[0] == '[')))) {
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

static void count_object(struct session *session, struct data_object object,
                         const struct access *read)
{
    struct read_key key = {object.name, (u64)object.module + object.size};
    size_t index = hmget(session->read_objects, key);

    if (!index) {
        arrput(session->profile->objects, object);
        index = arrlenu(session->profile->objects);
        hmput(session->read_objects, key, index);
    }
    session->profile->objects[index - 1].reads += read->repeats;
    session->profile->objects[index - 1].read_bytes += read->size * read->repeats;
}

u32 accessing_instruction(struct session *session, struct binary *binary, u64 address,
                          const char *callee)
{
    struct read_key key = {binary, address};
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
    return index - 1;
}

const char *count_access(struct session *session, const struct accessor *accessor,
                         const struct access *access)
{
    struct data_object object = identify_object(session, accessor, access);
    struct reading_instruction *instruction = &session->profile->instructions[access->instruction];
    u64 bytes = access->size * access->repeats;

    if (access->is_write)
        return object.name;
    count_object(session, object, access);
    instruction->reads += access->repeats;
    instruction->read_bytes += bytes;
    accessor->details->reads += access->repeats;
    accessor->details->read_bytes += bytes;
    session->profile->read_count += access->repeats;
    return object.name;
}

const char *accessing_function(const struct session *session, const struct accessor *accessor,
                               u32 instruction, const struct module *module)
{
    const struct function *callee = accessor->details->callee;

    /* In a library call the name that the caller used says more than an internal one. */
    return callee && callee->flags & FUNCTION_RUNTIME && module->is_runtime
               ? accessor->details->function
               : session->profile->instructions[instruction].function;
}

void name_reading_instructions(struct session *session)
{
    for (ptrdiff_t i = 0; i < hmlen(session->read_instructions); i++) {
        const struct read_index *entry = &session->read_instructions[i];

        session->profile->instructions[entry->value - 1].site =
            name_code_position(session, (struct binary *)entry->key.place, entry->key.detail);
    }
}

void accesses_reset(struct session *session)
{
    hmfree(session->read_objects);
    hmfree(session->read_instructions);
    if (!session->profile)
        return;
    arrfree(session->profile->objects);
    arrfree(session->profile->instructions);
    session->profile->read_count = 0;
}
