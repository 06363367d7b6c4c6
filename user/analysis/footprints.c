/*
 * Callees come before their callers, and each hands its sets up. The smaller set always goes into
 * the larger, so no page is copied more than log(pages) times, whatever the shape of the tree.
 */
#include "user/analysis/footprints.h"

#include "user/base/containers.h"
#include "user/base/memory.h"

#define MAX_RANGES 256

struct by_thread {
    u64 key; /* pid and tid; 0 for all threads together */
    struct footprint_part value;
};

static void join(struct by_thread **sums, struct footprint_part *part)
{
    u64 key = (u64)part->pid << 32 | part->tid;
    ptrdiff_t index = hmgeti(*sums, key);
    struct footprint_part *sum;

    if (index < 0) {
        hmput(*sums, key, *part);
        part->touched = (struct byte_set){};
        return;
    }
    sum = &(*sums)[index].value;
    byte_set_absorb(&sum->touched, &part->touched);
    sum->accessed_bytes += part->accessed_bytes;
    sum->read_after_write_bytes += part->read_after_write_bytes;
    sum->stack_bytes = MAX(sum->stack_bytes, part->stack_bytes);
}

static void join_merged_copy(struct by_thread **sums, const struct footprint_part *part)
{
    struct footprint_part copy = *part;

    copy.pid = copy.tid = 0;
    copy.touched = (struct byte_set){};
    byte_set_add_all(&copy.touched, &part->touched);
    join(sums, &copy);
}

static void publish(struct profile *profile, struct call_node *node,
                    const struct footprint_part *sum)
{
    struct footprint footprint = {
        .bytes = sum->touched.bytes,
        .lines = sum->touched.lines,
        .pages = sum->touched.pages,
        .accessed_bytes = sum->accessed_bytes,
        .read_after_write_bytes = sum->read_after_write_bytes,
        .stack_bytes = sum->stack_bytes,
    };

    if (!sum->tid)
        node->footprint = footprint;
    if (footprint.bytes && !sum->tid == !profile->footprints_are_by_thread)
        arrput(profile->footprints,
               ((struct ranked_footprint){node, sum->pid, sum->tid, footprint}));
}

void footprints_sum(struct profile *profile, struct footprint_part *parts)
{
    struct by_thread **sums = NEW_ARRAY(struct by_thread *, arrlen(profile->nodes) + 1);

    each (part, parts) {
        if (part->node && part->tid)
            join_merged_copy(&sums[part->node->id], part);
        if (part->node)
            join(&sums[part->node->id], part);
        byte_set_destroy(&part->touched);
    }
    for (ptrdiff_t id = arrlen(profile->nodes) - 1; id >= 0; id--) {
        struct call_node *node = profile->nodes[id];

        for (ptrdiff_t i = 0; i < hmlen(sums[id]); i++) {
            publish(profile, node, &sums[id][i].value);
            if (node->parent)
                join(&sums[node->parent->id], &sums[id][i].value);
            byte_set_destroy(&sums[id][i].value.touched);
        }
        hmfree(sums[id]);
    }
    free(sums);
}

static void append_range(struct offset_range **ranges, struct offset_range range, u64 gap)
{
    if (arrlen(*ranges) && range.start - arrlast(*ranges).end <= gap)
        arrlast(*ranges).end = range.end;
    else
        arrput(*ranges, range);
}

static void add_range(void *context, u64 start, u64 end)
{
    struct touched_offsets *touched = context;

    touched->bytes += end - start;
    append_range(&touched->ranges, (struct offset_range){start, end}, touched->closed_gap);
    while (arrlen(touched->ranges) > MAX_RANGES) {
        AUTO_ARRFREE struct offset_range *finer = TAKE(touched->ranges);

        touched->closed_gap = MAX(touched->closed_gap * 2, 1);
        each (range, finer)
            append_range(&touched->ranges, *range, touched->closed_gap);
    }
}

static void add_to_strip(void *context, u64 start, u64 end)
{
    struct touched_offsets *touched = context;

    for (u64 next; start < end; start = next) {
        u64 cell = start / touched->cell_size;

        next = MIN(end, (cell + 1) * touched->cell_size);
        touched->cells[cell] += next - start;
    }
}

void summarize_offsets(struct data_object *object, const struct byte_set *offsets)
{
    struct touched_offsets *touched = &object->touched;

    byte_set_each_run(offsets, add_range, touched);
    if (!touched->ranges)
        return;
    touched->span = MAX(object->size, arrlast(touched->ranges).end);
    touched->cell_size = (touched->span - 1) / STRIP_CELLS + 1;
    byte_set_each_run(offsets, add_to_strip, touched);
}
