#include "user/trace/places.h"

#include "user/base/clock.h"
#include "user/base/memory.h"
#include "user/base/text.h"
#include "user/trace/allocations.h"
#include "user/trace/mappings.h"
#include "user/trace/thread_storage.h"

#include <string.h>

#define THREAD_CONTROL_BLOCK 2304 /* glibc's; the thread pointer is at its start */
#define MAX_THREADS_ASKED 256
/* The kernel maps nothing this near to the main stack's bottom, or to its top. */
#define STACK_GUARD_GAP (1UL << 20)
#define LEAST_STACK_ROOM (64UL << 20)

/* Memory that a stack pointer has been seen in. */
struct known_stack {
    struct span span;
    const struct object *object; /* what it would be otherwise */
    u64 seen_at;
};

struct process_places {
    struct known_stack *stacks; /* sorted and apart */
    u64 looked_at;              /* for those of other threads */
    struct thread_storage storage;
};

static struct object *named(struct session *session, struct places *places, enum object_kind kind,
                            const char *name)
{
    return object_named(&places->objects, kind, profile_string(session->profile, name), NO_START);
}

void places_init(struct session *session, struct places *places)
{
    places->stack = named(session, places, OBJECT_STACK, "[stack]");
}

void places_destroy(struct places *places)
{
    each (process, places->processes) {
        arrfree(process->stacks);
        arrfree(process->storage.blocks);
    }
    arrfree(places->processes);
    objects_destroy(&places->objects);
}

static struct process_places *places_of(struct places *places, const struct process *process)
{
    while (arrlenu(places->processes) <= process->index)
        arrput(places->processes, (struct process_places){});
    return &places->processes[process->index];
}

static void narrow(struct span *span, u64 start, u64 end)
{
    *span = (struct span){MAX(span->start, start), MIN(span->end, end)};
}

/* Leaves the object alone if the address is between the symbols, whose addresses are from `bias`.
 */
static void find_variable(struct session *session, struct places *places, struct binary *binary,
                          u64 bias, u64 address, struct place *place)
{
    const struct symbol *symbols =
        place->is_thread_local ? binary_thread_locals(binary) : binary_variables(binary);
    const struct symbol *symbol = symbol_containing(symbols, address - bias);
    struct span span = {place->addresses.start - bias, place->addresses.end - bias};

    if (symbol) {
        ptrdiff_t next = arrfloor(symbols, symbol->address) + 1;

        place->base = bias + symbol->address;
        place->object =
            object_of_variable(session, &places->objects,
                               place->is_thread_local ? OBJECT_TLS : OBJECT_STATIC, binary, symbol);
        narrow(&span, symbol->address, symbol->address + MIN(symbol->size, ~symbol->address));
        narrow(&span, 0, next < arrlen(symbols) ? symbols[next].address : FOREVER);
    } else {
        symbol_gap(symbols, address - bias, &span.start, &span.end);
    }
    place->addresses = (struct span){span.start + bias, span.end + bias};
}

static struct span storage_span(const struct thread_storage *storage, u64 thread_pointer)
{
    return (struct span){thread_pointer - MIN(storage->depth, thread_pointer),
                         thread_pointer + THREAD_CONTROL_BLOCK};
}

static void find_thread_local(struct session *session, struct places *places,
                              const struct accessor *accessor, u64 address, struct place *place)
{
    const struct thread_storage *storage = &places_of(places, accessor->process)->storage;
    struct span span = storage_span(storage, accessor->thread_pointer);

    place->object = named(session, places, OBJECT_TLS, "[tls]");
    place->addresses =
        span_holds(span, address) ? span : (struct span){address, address + SET_LINE};
    each (block, storage->blocks) {
        u64 start = accessor->thread_pointer - block->depth, end = start + block->size;

        if (address >= end) {
            narrow(&place->addresses, end, FOREVER);
        } else if (address < start) {
            narrow(&place->addresses, 0, start);
        } else {
            narrow(&place->addresses, start, end);
            find_variable(session, places, block->binary, start, address, place);
            return;
        }
    }
}

/* Whether the library was there at the time. `mapped` is what was where it begins. */
static bool was_loaded(const struct loaded_module *loaded, const struct mapped *mapped)
{
    return mapped->name ? !strcmp(text_base_name(mapped->name), loaded->module->binary->name)
                        : loaded->is_mapped;
}

static bool find_static(struct session *session, struct places *places,
                        const struct accessor *accessor, u64 address, struct place *place)
{
    const struct process *process = accessor->process;

    each (loaded, process->modules) {
        struct binary *binary = loaded->module->binary;
        const struct segment *segment = binary_segment(binary, address - loaded->bias);
        u64 start = segment ? loaded->bias + segment->address : 0;

        if (!segment)
            continue;
        if (loaded->module != process->program->modules[0]) {
            struct mapped first = mappings_find(
                session, process, loaded->bias + binary->segments[0].address, accessor->time_ns);

            if (!was_loaded(loaded, &first))
                continue;
            place->times = (struct span){first.since, first.until};
        }
        narrow(&place->addresses, start, start + MIN(segment->memory_size, ~start));
        find_variable(session, places, binary, loaded->bias, address, place);
        place->object = place->object ?: named(session, places, OBJECT_MAPPING, binary->name);
        return true;
    }
    return false;
}

static void find_heap_block(struct session *session, struct places *places, u64 address,
                            struct place *place)
{
    struct heap_place block = heap_place_of(session, place->process, address);

    place->follows_heap = true;
    place->heap_generation = place->process->heap_generation;
    place->addresses = (struct span){block.start, block.end};
    place->base = block.origin ? block.start : place->mapping_base;
    place->object = block.origin ? object_of_heap_blocks(&places->objects, block.origin)
                                 : place->between_blocks;
    place->times = block.origin ? (struct span){0, FOREVER} : place->mapping_times;
    if (!block.origin)
        narrow(&place->addresses, place->mapping.start, place->mapping.end);
}

/* The rest of a module's last page, and the mapping that follows, may be anything. */
static void keep_clear_of_modules(const struct process *process, u64 address, struct span *span)
{
    each (loaded, process->modules) {
        each (segment, loaded->module->binary->segments) {
            u64 start = loaded->bias + segment->address;

            if (start > address)
                narrow(span, 0, start);
            else if (address - start >= segment->memory_size)
                narrow(span, start + segment->memory_size, FOREVER);
        }
    }
}

static void find_mapping(struct session *session, struct places *places,
                         const struct accessor *accessor, u64 address, struct place *place)
{
    struct mapped mapped = mappings_find(session, accessor->process, address, accessor->time_ns);
    const char *name = mapped.name ?: "[unknown mapping]";

    place->addresses = (struct span){mapped.start, mapped.end};
    place->times = (struct span){mapped.since, mapped.until};
    keep_clear_of_modules(accessor->process, address, &place->addresses);
    place->object = places->stack;
    if (name == places->stack->data.name)
        return;
    place->mapping = place->addresses;
    place->mapping_times = place->times;
    place->mapping_base = mapped.base;
    if (*name != '[')
        place->between_blocks = object_named(&places->objects, OBJECT_MAPPING, name, ONE_START);
    else if (strcmp(name, "[heap]") != 0)
        place->between_blocks = named(session, places, OBJECT_MAPPING, name);
    else
        place->between_blocks =
            named(session, places, OBJECT_HEAP, heap_unknown_name(session, accessor->process));
    /* Even in a file: the kernel does not report that a block was moved to where one used to be. */
    find_heap_block(session, places, address, place);
}

static void find_memory(struct session *session, struct places *places,
                        const struct accessor *accessor, u64 address, bool is_thread_local,
                        struct place *place)
{
    if (place->process == accessor->process && !is_thread_local &&
        span_holds(place->mapping, address) &&
        span_holds(place->mapping_times, accessor->time_ns)) {
        find_heap_block(session, places, address, place);
        return;
    }
    *place = (struct place){accessor->process, .addresses.end = FOREVER, .times.end = FOREVER,
                            .is_thread_local = is_thread_local};
    if (is_thread_local)
        find_thread_local(session, places, accessor, address, place);
    else if (!find_static(session, places, accessor, address, place))
        find_mapping(session, places, accessor, address, place);
}

static bool is_anonymous(const struct place *place)
{
    return place->object == place->between_blocks &&
           text_starts_with(place->object->data.name, "[anonymous");
}

static void remember_stack(struct process_places *process, struct known_stack stack)
{
    ptrdiff_t first = arrfloor(process->stacks, stack.span.start);
    ptrdiff_t end = arrfloor(process->stacks, stack.span.end - 1) + 1;

    if (first < 0 || process->stacks[first].span.end <= stack.span.start)
        first++;
    if (first == end)
        arrins(process->stacks, first, stack);
    else if (end > first + 1)
        arrdeln(process->stacks, first + 1, end - first - 1);
    process->stacks[first] = stack;
}

/* A thread that never runs in the extent shows its stack pointer only while it is blocked. */
static void look_for_other_stacks(struct session *session, struct places *places,
                                  const struct accessor *accessor)
{
    struct process_places *process = places_of(places, accessor->process);
    AUTO_ARRFREE pid_t *threads = process_threads(accessor->process->pid);

    process->looked_at = now_ns();
    each (tid, arrlen(threads) <= MAX_THREADS_ASKED ? threads : nullptr) {
        u64 sp = *tid == (pid_t)accessor->tid ? 0 : thread_blocked_sp(accessor->process->pid, *tid);
        struct mapped mapped;
        struct place place = {};

        if (!sp)
            continue;
        mapped = mappings_find(session, accessor->process, sp, accessor->time_ns);
        find_memory(session, places, accessor, sp, false, &place);
        if (is_anonymous(&place) && mapped.area_end - sp <= LARGEST_STACK)
            remember_stack(process, (struct known_stack){{sp - RED_ZONE, mapped.area_end},
                                                         place.object,
                                                         accessor->time_ns});
    }
}

void find_place(struct session *session, struct places *places, const struct accessor *accessor,
                u64 address, bool is_thread_local, struct place *place)
{
    struct process_places *process = places_of(places, accessor->process);
    const struct known_stack *stacks, *below;
    ptrdiff_t index;

    find_memory(session, places, accessor, address, is_thread_local, place);
    if (is_anonymous(place) && accessor->process->is_live &&
        (!process->looked_at || (place->times.start > process->looked_at &&
                                 accessor->time_ns > process->looked_at + SECOND)))
        look_for_other_stacks(session, places, accessor);
    stacks = process->stacks;
    index = arrfloor(stacks, address);
    below = index < 0 ? nullptr : &stacks[index];
    if (index + 1 < arrlen(stacks))
        narrow(&place->addresses, 0, stacks[index + 1].span.start);
    if (below && address >= below->span.end) {
        narrow(&place->addresses, below->span.end, FOREVER);
    } else if (below && place->object == below->object && place->times.start <= below->seen_at) {
        narrow(&place->addresses, below->span.start, below->span.end);
        place->object = places->stack;
    }
}

/* The main stack grows by being accessed, so it is more than what has been mapped so far. */
static struct span main_stack(struct session *session, struct places *places,
                              const struct accessor *accessor)
{
    struct mapped mapped =
        mappings_find(session, accessor->process, accessor->root_slot, accessor->time_ns);
    u64 start = MIN(mapped.area_start - STACK_GUARD_GAP, mapped.area_end - LEAST_STACK_ROOM);

    return mapped.name == places->stack->data.name ? (struct span){start, mapped.area_end}
                                                   : (struct span){};
}

/* Empty if it cannot be told. `place` is where the stack pointer is. */
static struct span stack_around(struct session *session, struct places *places,
                                const struct accessor *accessor, const struct place *place)
{
    struct mapped mapped =
        mappings_find(session, accessor->process, accessor->sp, accessor->time_ns);
    struct span area = {mapped.area_start, mapped.area_end};

    if (place->object->symbol || place->object->origin)
        return place->addresses.end - place->addresses.start <= LARGEST_STACK ? place->addresses
                                                                              : (struct span){};
    /* A thread's stack and its storage are one mapping. */
    return place->object == places->stack ||
                   (is_anonymous(place) && span_holds(area, accessor->thread_pointer))
               ? area
               : (struct span){};
}

static void find_stack(struct session *session, struct places *places,
                       const struct accessor *accessor, struct thread_places *thread)
{
    struct place place = {};

    thread->searched = thread->stack = main_stack(session, places, accessor);
    if (span_holds(thread->stack, accessor->sp))
        return;
    find_memory(session, places, accessor, accessor->sp, false, &place);
    thread->stack = stack_around(session, places, accessor, &place);
    if (span_holds(thread->stack, accessor->thread_pointer))
        thread->stack.end = thread->storage.start;
    if (thread->stack.start > accessor->sp || thread->stack.end <= accessor->sp)
        thread->stack = (struct span){};
    thread->searched = thread->stack.end ? thread->stack : place.addresses;
    if (thread->stack.end && place.object != places->stack)
        remember_stack(places_of(places, accessor->process),
                       (struct known_stack){thread->stack, place.object, accessor->time_ns});
}

void find_thread_places(struct session *session, struct places *places,
                        const struct accessor *accessor, struct thread_places *thread)
{
    struct thread_storage *storage = &places_of(places, accessor->process)->storage;

    thread->thread_pointer = accessor->thread_pointer;
    thread->modules = arrlen(accessor->process->modules);
    update_thread_storage(storage, accessor->process, accessor->thread_pointer);
    thread->storage = storage_span(storage, accessor->thread_pointer);
    find_stack(session, places, accessor, thread);
}
