#include "user/trace/pmu_events.h"

#include "user/base/memory.h"

#include <string.h>

#define EXACT_IP 2 /* 3 is advertised on some CPUs whose load event refuses it */
#define LEVEL_NUMBER_L2_MISS_BUFFER 5

struct sysfs_line {
    char text[256];
};

/* Empty if there is no such file. */
static struct sysfs_line read_line(const char *folder, const char *pmu, const char *group,
                                   const char *name)
{
    AUTO_FREE char *path = xasprintf("%s/%s/%s/%s", folder, pmu, group, name);
    AUTO_FCLOSE FILE *file = fopen(path, "re");
    struct sysfs_line line;

    if (!file || !fgets(line.text, sizeof line.text, file))
        line.text[0] = '\0';
    *strchrnul(line.text, '\n') = '\0';
    return line;
}

static bool has_pmu(const char *folder, const char *pmu)
{
    return read_line(folder, pmu, ".", "type").text[0];
}

static __u64 *config_named(struct perf_event_attr *event, const char *name)
{
    return !strcmp(name, "config")    ? &event->config
           : !strcmp(name, "config1") ? &event->config1
           : !strcmp(name, "config2") ? &event->config2
                                      : nullptr;
}

/* A format such as "config:0-7,32-35" lists the bits that hold a value, lowest first. */
static bool place_value(struct perf_event_attr *event, struct sysfs_line format, u64 value)
{
    char *ranges = format.text;
    __u64 *config = config_named(event, strsep(&ranges, ":"));

    if (!config || !ranges)
        return false;
    while (ranges) {
        char *range = strsep(&ranges, ","), *end;
        u64 first = strtoul(range, &end, 10);
        u64 last = *end == '-' ? strtoul(end + 1, &end, 10) : first;

        if (end == range || *end || first > last || last > 63)
            return false;
        for (u64 bit = first; bit <= last; bit++, value >>= 1)
            *config |= (value & 1) << bit;
    }
    return !value;
}

/* `terms` are such as "event=0xcd,umask=0x1,ldlat=3". One without a value is 1. */
static bool describe_event(const char *folder, const char *pmu, struct sysfs_line terms,
                           struct perf_event_attr *event, struct error *error)
{
    *event = (struct perf_event_attr){
        .size = sizeof *event,
        .type = strtoul(read_line(folder, pmu, ".", "type").text, nullptr, 10),
        .inherit = true,
    };
    for (char *rest = terms.text; rest;) {
        char *number = strsep(&rest, ","), *name = strsep(&number, "="), *end = "";
        u64 value = number ? strtoul(number, &end, 0) : 1;

        if (*end || !place_value(event, read_line(folder, pmu, "format", name), value))
            return fail(error, "the kernel does not say how to set `%s` for the PMU `%s`", name,
                        pmu);
    }
    return true;
}

/*
 * Asking for a rate, not a period, lets the kernel adapt each thread's period, also in threads that
 * inherit the event. It also keeps PEBS from batching records, most of which would bypass BPF.
 */
static void ask_for_samples(struct perf_event_attr *event, u64 rate)
{
    event->freq = true;
    event->sample_freq = rate;
    event->sample_type =
        PERF_SAMPLE_IP | PERF_SAMPLE_ADDR | PERF_SAMPLE_DATA_SRC | PERF_SAMPLE_WEIGHT_STRUCT;
}

static void count_user_code_only(struct perf_event_attr *event)
{
    event->exclude_kernel = event->exclude_hv = event->exclude_guest = true;
}

static bool describe_pebs(const char *folder, struct load_event *kind, struct error *error)
{
    struct sysfs_line loads = read_line(folder, kind->pmu, "events", "mem-loads");
    struct sysfs_line leader = read_line(folder, kind->pmu, "events", "mem-loads-aux");

    /* Low-power cores are efficiency cores too, but the kernel may name no event for them. */
    if (!loads.text[0] && !strcmp(kind->pmu, "cpu_lowpower"))
        loads = read_line(folder, "cpu_atom", "events", "mem-loads");
    if (!loads.text[0])
        return fail(error,
                    "the PMU `%s` can count but has neither PEBS load sampling nor IBS, which a "
                    "virtual machine's host or the firmware may be hiding",
                    kind->pmu);
    if (!describe_event(folder, kind->pmu, loads, &kind->loads, error))
        return false;
    count_user_code_only(&kind->loads);
    kind->loads.precise_ip = EXACT_IP;
    if (!leader.text[0])
        return true;
    if (!describe_event(folder, kind->pmu, leader, &kind->leader, error))
        return false;
    count_user_code_only(&kind->leader);
    return true;
}

/*
 * It counts micro-ops, not cycles, so that every load has the same chance. The hardware cannot
 * leave out the kernel; BPF does, and so sees and charges every interrupt.
 */
static bool describe_ibs(const char *folder, struct load_event *kind, struct error *error)
{
    return describe_event(folder, kind->pmu, (struct sysfs_line){"cnt_ctl=1"}, &kind->loads, error);
}

bool find_load_events(const char *folder, u64 rate, struct load_events *events,
                      struct error *why_not)
{
    static const char *const hybrid[MAX_CORE_KINDS] = {"cpu_core", "cpu_atom", "cpu_lowpower"};
    bool has_ibs = has_pmu(folder, "ibs_op");

    *events = (struct load_events){.source = has_ibs ? READS_IBS : READS_PEBS};
    if (has_ibs || has_pmu(folder, "cpu")) {
        events->kinds[events->count++].pmu = has_ibs ? "ibs_op" : "cpu";
    } else {
        for (size_t i = 0; i < COUNT_OF(hybrid); i++) {
            if (has_pmu(folder, hybrid[i]))
                events->kinds[events->count++].pmu = hybrid[i];
        }
    }
    if (!events->count)
        return fail(why_not, "the kernel sees no PMU, as in most virtual machines");
    for (struct load_event *kind = events->kinds; kind < events->kinds + events->count; kind++) {
        if (!(has_ibs ? describe_ibs : describe_pebs)(folder, kind, why_not))
            return false;
        ask_for_samples(&kind->loads, rate);
    }
    return true;
}

static enum cache_level level_by_number(u32 number)
{
    switch (number) {
    case PERF_MEM_LVLNUM_L1:
        return LEVEL_L1;
    case PERF_MEM_LVLNUM_LFB:
    case LEVEL_NUMBER_L2_MISS_BUFFER:
        return LEVEL_FILL_BUFFER;
    case PERF_MEM_LVLNUM_L2:
        return LEVEL_L2;
    case PERF_MEM_LVLNUM_L3:
    case PERF_MEM_LVLNUM_ANY_CACHE: /* on AMD, L3 or a neighbour's cache */
        return LEVEL_L3;
    case PERF_MEM_LVLNUM_RAM:
        return LEVEL_RAM;
    case 0:
    case PERF_MEM_LVLNUM_NA:
        return LEVEL_UNKNOWN;
    default:
        return LEVEL_OTHER;
    }
}

/* The older field, which is all that some drivers fill in for some levels. */
static enum cache_level level_by_bits(u32 bits)
{
    static const struct {
        u32 bits;
        enum cache_level level;
    } levels[] = {
        {PERF_MEM_LVL_L1, LEVEL_L1},
        {PERF_MEM_LVL_LFB, LEVEL_FILL_BUFFER},
        {PERF_MEM_LVL_L2, LEVEL_L2},
        {PERF_MEM_LVL_L3, LEVEL_L3},
        {PERF_MEM_LVL_LOC_RAM, LEVEL_RAM},
        {PERF_MEM_LVL_REM_RAM1 | PERF_MEM_LVL_REM_RAM2 | PERF_MEM_LVL_REM_CCE1 |
             PERF_MEM_LVL_REM_CCE2,
         LEVEL_REMOTE},
        {PERF_MEM_LVL_IO | PERF_MEM_LVL_UNC, LEVEL_OTHER},
    };

    for (size_t i = 0; i < COUNT_OF(levels); i++) {
        if (bits & levels[i].bits)
            return levels[i].level;
    }
    return LEVEL_UNKNOWN;
}

enum cache_level cache_level_of(u64 data_source)
{
    union perf_mem_data_src source = {.val = data_source};
    enum cache_level level = level_by_number(source.mem_lvl_num) ?: level_by_bits(source.mem_lvl);

    /* That names a level where the data was not. */
    if (source.mem_lvl & PERF_MEM_LVL_MISS && !(source.mem_lvl & PERF_MEM_LVL_HIT))
        return LEVEL_UNKNOWN;
    if (source.mem_remote && level != LEVEL_OTHER)
        return source.mem_hops == PERF_MEM_HOPS_0 ? LEVEL_L3 : LEVEL_REMOTE;
    return level;
}
