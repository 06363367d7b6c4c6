/*
 * An exact trace comes through here hundreds of millions of times, so each look-up is skipped while
 * its last answer holds: the thread's, the context's, and for each instruction the data object's.
 */
#include "user/trace/accesses.h"

#include "user/analysis/footprints.h"
#include "user/base/memory.h"
#include "user/trace/code_counts.h"
#include "user/trace/kept_reads.h"

struct thread {
    u64 key; /* its process's index and its tid */
    struct thread_places places;
    struct byte_set written;
};

/* The accesses of one context. */
struct tally {
    struct access_counts counts;
    struct call_node *node;
    u64 last_thread;
    u32 last_part; /* plus one */
};

struct part_key {
    u64 thread, tally;
};

struct accesses {
    struct places places;
    struct code_counts code;
    struct kept_reads kept;
    struct thread *threads, *last_thread;
    struct tally *tallies;
    struct footprint_part *parts;
    struct {
        struct part_key key;
    } *part_index; /* in the same order */
};

static struct accesses *accesses_of(struct session *session)
{
    if (!session->accesses) {
        session->accesses = NEW(struct accesses);
        places_init(session, &session->accesses->places);
        arrput(session->accesses->tallies, (struct tally){});
    }
    return session->accesses;
}

u32 accessing_instruction(struct session *session, struct binary *binary, u64 address,
                          const char *callee)
{
    return add_accessing_code(session, &accesses_of(session)->code,
                              (struct code_key){binary, address}, callee);
}

static struct thread *thread_of(struct session *session, const struct accessor *accessor)
{
    struct accesses *all = session->accesses;
    u64 key = (u64)accessor->process->index << 32 | accessor->tid;

    if (!all->last_thread || all->last_thread->key != key) {
        if (hmgeti(all->threads, key) < 0)
            hmputs(all->threads, (struct thread){.key = key});
        all->last_thread = hmgetp(all->threads, key);
    }
    if (!thread_places_hold(&all->last_thread->places, accessor))
        find_thread_places(session, &all->places, accessor, &all->last_thread->places);
    return all->last_thread;
}

static inline struct tally *tally_of(struct accesses *all, struct context_details *details)
{
    if (!details->tally) {
        details->tally = arrlen(all->tallies);
        arrput(all->tallies, (struct tally){});
    }
    return &all->tallies[details->tally];
}

static struct footprint_part *part_of(struct session *session, const struct accessor *accessor,
                                      struct tally *tally)
{
    struct accesses *all = session->accesses;
    u64 thread =
        session->options->by_thread ? (u64)accessor->process->pid << 32 | accessor->tid : 0;

    if (!tally->last_part || tally->last_thread != thread) {
        struct part_key key = {thread, accessor->details->tally};

        if (hmgeti(all->part_index, key) < 0) {
            hmputs(all->part_index, (typeof(*all->part_index)){key});
            arrput(all->parts, ((struct footprint_part){.pid = thread >> 32, .tid = (u32)thread}));
        }
        tally->last_part = hmgeti(all->part_index, key) + 1;
        tally->last_thread = thread;
    }
    return &all->parts[tally->last_part - 1];
}

/* The part of an access that is in one object. */
struct piece {
    u64 address, bytes;
    u64 times; /* how many of the repeats begin in it */
};

[[gnu::always_inline]] static inline void
count_piece(struct accesses *all, const struct accessor *accessor, const struct access *access,
            const struct place *place, struct piece piece, struct footprint_part *part)
{
    struct object *object = place->object;
    u32 process = accessor->process->index;
    u64 offset = piece.address - place->base;

    add_to_counts(&object->data.accesses, access, piece.times, piece.bytes);
    if (object->starts)
        byte_set_add(&object->offsets, object->starts == ONE_START ? process : 0, offset,
                     piece.bytes);
    if (object->may_have_fields)
        count_fields(&all->places.objects, object, access, offset, piece.bytes);
    if (!part || object == all->places.stack)
        return;
    if (object->starts != ONE_START)
        byte_set_add(&object->addresses, process, piece.address, piece.bytes);
    footprint_add(part, &all->last_thread->written, process, piece.address, piece.bytes,
                  access->is_write);
}

static bool is_in_storage(const struct thread *thread, const struct access *access, u64 address)
{
    return access->is_thread_local || span_holds(thread->places.storage, address);
}

/* Returns the object in which it begins. */
[[gnu::noinline]] static struct object *count_slowly(struct session *session,
                                                     const struct accessor *accessor,
                                                     const struct access *access,
                                                     struct footprint_part *part)
{
    struct accesses *all = session->accesses;
    struct accessing_code *code = &all->code.instructions[access->instruction];
    struct place *place = &code->place;
    u64 bytes = access->size * access->repeats, done = 0, begun = 0;
    struct object *first = nullptr;

    do {
        struct piece piece = {access->address + done, bytes - done, access->repeats - begun};
        bool is_thread_local = is_in_storage(all->last_thread, access, piece.address);

        if (!place_holds(place, accessor, piece.address, is_thread_local))
            find_place(session, &all->places, accessor, piece.address, is_thread_local, place);
        if (place->object->binary == code->binary)
            place->object->used_at = session->profile->instructions[access->instruction].offset;
        if (place->addresses.end - piece.address - 1 < piece.bytes - 1 && piece.bytes) {
            piece.bytes = place->addresses.end - piece.address;
            piece.times = (done + piece.bytes + access->size - 1) / access->size - begun;
        }
        count_piece(all, accessor, access, place, piece, part);
        first = first ?: place->object;
        done += piece.bytes;
        begun += piece.times;
    } while (done < bytes);
    return first;
}

const char *count_access(struct session *session, const struct accessor *accessor,
                         const struct access *access)
{
    struct accesses *all = session->accesses;
    struct thread *thread = thread_of(session, accessor);
    struct tally *tally = tally_of(all, accessor->details);
    struct footprint_part *part =
        session->profile->has_footprints ? part_of(session, accessor, tally) : nullptr;
    const struct place *place = &all->code.instructions[access->instruction].place;
    struct piece whole = {access->address, access->size * access->repeats, access->repeats};
    bool is_on_stack = span_holds(running_stack(&thread->places, accessor), whole.address);
    struct object *object = is_on_stack ? all->places.stack : place->object;

    add_to_counts(&tally->counts, access, whole.times, whole.bytes);
    add_to_counts(&session->profile->instructions[access->instruction].accesses, access,
                  whole.times, whole.bytes);
    if (part && runs_on_root_stack(&thread->places, accessor)) {
        u64 lowest = is_on_stack ? MIN(whole.address, accessor->sp) : accessor->sp;

        part->stack_bytes = MAX(part->stack_bytes, MAX(accessor->root_slot, lowest) - lowest);
    }
    if (is_on_stack)
        add_to_counts(&object->data.accesses, access, whole.times, whole.bytes);
    else if (place_holds(place, accessor, whole.address,
                         is_in_storage(thread, access, whole.address)) &&
             whole.bytes <= place->addresses.end - whole.address)
        count_piece(all, accessor, access, place, whole, part);
    else
        object = count_slowly(session, accessor, access, part);
    if (!access->is_write && is_turn_to_keep(&all->kept))
        keep_read(&all->kept, (struct kept_read){accessor->time_ns, access->address, object});
    return object->data.name || !session->observer->events.write ? object->data.name
                                                                 : object_name(session, object);
}

void count_unknown_access(struct session *session, u32 instruction, const char *reason, u64 count)
{
    struct code_counts *code = &session->accesses->code;
    struct unknown_key key = {profile_string(session->profile, reason), instruction};

    count += hmget(code->unknown, key);
    if (count)
        hmput(code->unknown, key, count);
}

void count_block(struct session *session, struct binary *binary, u64 address, u64 last_address,
                 u32 instructions, u64 count)
{
    add_block(session, &accesses_of(session)->code, binary,
              (struct basic_block){.offset = address,
                                   .last_offset = last_address,
                                   .instructions = instructions,
                                   .count = count});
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

void move_accesses(struct session *session, struct context_details *from,
                   struct context_details *to)
{
    if (from->tally) {
        struct tally *sum = tally_of(session->accesses, to);

        access_counts_add(&sum->counts, &session->accesses->tallies[from->tally].counts);
        from->tally = 0;
    }
}

void give_accesses(struct session *session, const struct context_details *details,
                   struct call_node *node)
{
    struct tally *tally = details->tally ? &session->accesses->tallies[details->tally] : nullptr;

    if (!tally)
        return;
    access_counts_add(&node->accesses, &tally->counts);
    tally->node = node;
}

void collect_accesses(struct session *session)
{
    struct accesses *all = accesses_of(session);

    for (ptrdiff_t i = 0; i < arrlen(all->parts); i++)
        all->parts[i].node = all->tallies[all->part_index[i].key.tally].node;
    session->profile->footprints_are_by_thread = session->options->by_thread;
    footprints_sum(session->profile, all->parts);
    objects_collect(session, &all->places.objects);
    kept_reads_collect(session, &all->kept);
    code_counts_collect(session, &all->code);
}

static void forget_data(struct accesses *all)
{
    for (ptrdiff_t i = 0; i < hmlen(all->threads); i++)
        byte_set_destroy(&all->threads[i].written);
    each (part, all->parts)
        byte_set_destroy(&part->touched);
    hmfree(all->threads);
    all->last_thread = nullptr;
    arrfree(all->parts);
    hmfree(all->part_index);
    hmfree(all->code.unknown);
    kept_reads_clear(&all->kept);
    places_destroy(&all->places);
}

void accesses_reset(struct session *session)
{
    struct accesses *all = accesses_of(session);

    forget_data(all);
    places_init(session, &all->places);
    each (tally, all->tallies)
        *tally = (struct tally){};
    each (code, all->code.instructions)
        code->place = (struct place){};
    each (instruction, session->profile->instructions)
        instruction->accesses = (struct access_counts){};
}

void accesses_destroy(struct session *session)
{
    struct accesses *all = TAKE(session->accesses);

    if (!all)
        return;
    forget_data(all);
    code_counts_destroy(&all->code);
    arrfree(all->tallies);
    free(all);
}
