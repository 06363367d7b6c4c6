/* Which perf events sample loads on a machine, and what their samples mean. It opens nothing. */
#pragma once

#include "user/base/error.h"
#include "user/profile/profile.h"

#include <linux/perf_event.h>

#define MAX_CORE_KINDS 3

/* For one kind of core. The kernel runs it only while the thread is on such a core. */
struct load_event {
    const char *pmu;
    struct perf_event_attr loads;
    struct perf_event_attr leader; /* to be opened first, unless its size is 0 */
};

struct load_events {
    enum read_source source;
    size_t count;
    struct load_event kinds[MAX_CORE_KINDS];
};

/* `folder` is sysfs's list of PMUs. The events take `rate` samples a second of each thread. */
bool find_load_events(const char *folder, u64 rate, struct load_events *events,
                      struct error *why_not);
/* From a perf_mem_data_src. */
enum cache_level cache_level_of(u64 data_source);
