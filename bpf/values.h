/* The root's arguments and result. Memory is read as it will be once the last recipe has run. */
#pragma once

#include "slow_calls.h"

HASH(value_recipes, u32, struct value_recipes, MAX_FUNCTIONS);

/* Leaves the result in value->number, or the address if that cannot be read. */
VERIFIED_ONCE int load_value(struct thread *thread, struct raw_value *value, u64 address, u32 size)
{
    if (!thread || !value)
        return false;
    if (machine_load(&thread->machine, address, size, &value->number))
        return true;
    value->number = address;
    return false;
}

struct value_reading {
    struct thread *thread;
    const struct value_recipe *recipe;
    struct raw_value *value;
};

static long take_value_step(u64 index, struct value_reading *reading)
{
    const struct value_step *step = &reading->recipe->steps[index % MAX_VALUE_STEPS];
    struct raw_value *value = reading->value;

    value->number += step->offset;
    if (!step->size || load_value(reading->thread, value, value->number, step->size))
        return 0;
    value->state = VALUE_FAULTED;
    return 1;
}

/* Byte by byte, because a string may end just before memory does. */
static long read_character(u64 index, struct value_reading *reading)
{
    struct raw_value *value = reading->value;
    u64 start = value->number;
    char character = 0;

    if (load_value(reading->thread, value, start + index, 1)) {
        character = value->text[index % VALUE_TEXT_BYTES] = (char)value->number;
        value->length++;
    }
    value->number = start;
    return !character;
}

VERIFIED_ONCE int read_value(struct thread *thread, const struct value_recipe *recipe,
                             struct raw_value *value)
{
    struct value_reading reading = {};

    if (!thread || !recipe || !value)
        return 0;
    reading = (struct value_reading){thread, recipe, value};
    if (recipe->base != R_SP && !register_known(&thread->machine.now, recipe->base))
        return 0;
    value->number = recipe->base == R_SP ? thread->call.slot
                                         : thread->machine.now.value[recipe->base % R_COUNT];
    value->state = VALUE_READ;
    bpf_loop(recipe->step_count, take_value_step, &reading, 0);
    if (recipe->is_string && value->state == VALUE_READ)
        bpf_loop(VALUE_TEXT_BYTES, read_character, &reading, 0);
    return 0;
}

/* With the registers of the root's entry, or of its return. */
VERIFIED_ONCE int read_values(struct thread *thread, u32 function, bool at_return)
{
    const struct value_recipes *wanted = bpf_map_lookup_elem(&value_recipes, &function);
    struct call_storage *storage = own_call_storage(BPF_LOCAL_STORAGE_GET_F_CREATE);

    if (!thread || !wanted || !storage)
        return 0;
    fill_part(&storage->values.head, thread, PART_VALUES);
    storage->values.function = function;
    for (u32 i = 0; i < MAX_VALUES && i < wanted->count; i++) {
        struct raw_value *value = &storage->values.values[i];

        if (!at_return)
            value->state = value->length = 0;
        if (wanted->recipes[i].is_result == at_return)
            read_value(thread, &wanted->recipes[i], value);
    }
    if (settings.events) {
        u64 count = wanted->count;

        barrier_var(count);
        if (count <= MAX_VALUES)
            bpf_ringbuf_output(&events, &storage->values,
                               offsetof(struct values_part, values) +
                                   count * sizeof(struct raw_value),
                               BPF_RB_NO_WAKEUP);
    }
    return 0;
}

/* Whether the frame's return is the root's, and what it returns is wanted. */
static __always_inline bool gives_root_result(const struct thread *thread,
                                              const struct frame *frame)
{
    return slow_calls.reads_results && frame->slot == thread->frames[0].slot &&
           frame->slot == thread->call.slot;
}
