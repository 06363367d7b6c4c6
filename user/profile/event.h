/* One line of the event stream. Strings are a profile's, so they are printable and stay put. */
#pragma once

#include "user/profile/root_calls.h"

enum trace_event_kind {
    TRACE_CALL,
    TRACE_RETURN,
    TRACE_UNWIND,
    TRACE_READ,
    TRACE_WRITE,
    TRACE_LOST,
    TRACE_CONTEXT,
};

struct trace_event {
    enum trace_event_kind kind;
    u64 time_ns;
    u32 pid, tid, depth;
    u32 context, parent; /* 0: none */
    const char *function, *site;

    u64 duration_ns; /* return and unwind */
    bool has_mutex, has_result;
    u64 mutex;
    const char *mutex_name; /* or nullptr */
    s64 result;
    struct named_value *values; /* vector, of a root; the texts last only as long as the event */

    u64 ip, address; /* read and write */
    u32 size;
    const char *object;

    u64 count; /* lost */
};

struct event_sink {
    void (*write)(void *context, const struct trace_event *event);
    /* Returns false once nobody reads any more. */
    bool (*flush)(void *context);
    void *context;
};
