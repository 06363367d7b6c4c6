/* Each address space is cut into intervals, and each of those has a chain of versions. */
#include "user/analysis/mapping_history.h"

#include "user/base/containers.h"

struct mapping_version {
    const char *name;
    u64 base, since;
    u32 earlier; /* version 0 is the unknown, and ends each chain */
};

struct interval {
    u64 start; /* it ends where the next begins */
    u64 area_start, area_end;
    u32 version;
};

struct mapped_space {
    u32 key;
    struct interval *value;
};

static struct interval **space_of(struct mapping_history *history, u32 pid)
{
    if (!history->versions)
        arrput(history->versions, (struct mapping_version){});
    if (hmgeti(history->spaces, pid) < 0) {
        struct interval *intervals = nullptr;

        arrput(intervals, (struct interval){});
        hmput(history->spaces, pid, intervals);
    }
    return &hmgetp(history->spaces, pid)->value;
}

/* Returns the index of the interval that starts there. */
static ptrdiff_t split_at(struct interval **intervals, u64 address)
{
    ptrdiff_t index = arrfloor(*intervals, address);
    struct interval rest = (*intervals)[index];

    if (rest.start == address)
        return index;
    rest.start = address;
    arrins(*intervals, index + 1, rest);
    return index + 1;
}

static bool is_same(const struct mapping_version *version, const struct mapped *mapped)
{
    return version->name == mapped->name && version->base == mapped->base;
}

static u32 version_after(struct mapping_history *history, u32 earlier, const struct mapped *mapped,
                         u32 neighbour)
{
    const struct mapping_version *beside = &history->versions[neighbour];

    if (is_same(&history->versions[earlier], mapped))
        return earlier;
    /* A mapping that grows into fresh addresses stays one interval. */
    if (neighbour && is_same(beside, mapped) && beside->earlier == earlier &&
        (!earlier || beside->since == mapped->since))
        return neighbour;
    arrput(history->versions,
           ((struct mapping_version){mapped->name, mapped->base, mapped->since, earlier}));
    return arrlen(history->versions) - 1;
}

void history_add(struct mapping_history *history, u32 pid, struct mapped mapped)
{
    struct interval **space = space_of(history, pid);
    ptrdiff_t first = split_at(space, mapped.start), end = split_at(space, mapped.end),
              kept = first;
    struct interval *intervals = *space;

    for (ptrdiff_t i = first; i < end; i++) {
        u32 neighbour = kept > first ? intervals[kept - 1].version : 0;
        u32 version = version_after(history, intervals[i].version, &mapped, neighbour);

        if (kept == first || version != neighbour)
            intervals[kept++] =
                (struct interval){intervals[i].start, mapped.start, mapped.end, version};
    }
    arrdeln(*space, kept, end - kept);
}

void history_fork(struct mapping_history *history, u32 parent, u32 child)
{
    struct interval *copy = nullptr, **space = space_of(history, parent);

    each (interval, *space)
        arrput(copy, *interval);
    space = space_of(history, child);
    arrfree(*space);
    *space = copy;
}

struct mapped history_find(struct mapping_history *history, u32 pid, u64 address, u64 time)
{
    const struct interval *intervals = *space_of(history, pid);
    const struct interval *interval = &intervals[arrfloor(intervals, address)];
    const struct mapping_version *version = &history->versions[interval->version];
    u64 until = FOREVER;

    for (; version->since > time; version = &history->versions[version->earlier])
        until = version->since;
    return (struct mapped){
        .start = interval->start,
        .end = interval == &arrlast(intervals) ? FOREVER : interval[1].start,
        .since = version->since,
        .until = until,
        .name = version->name,
        .base = version->base,
        .area_start = interval->area_start,
        .area_end = interval->area_end,
    };
}

u64 history_size(const struct mapping_history *history)
{
    return arrlenu(history->versions);
}

void history_destroy(struct mapping_history *history)
{
    for (ptrdiff_t i = 0; i < hmlen(history->spaces); i++)
        arrfree(history->spaces[i].value);
    hmfree(history->spaces);
    arrfree(history->versions);
}
