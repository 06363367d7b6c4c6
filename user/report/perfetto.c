/*
 * A timeline in Perfetto's own protobuf, which holds each name once where JSON repeats it.
 * Each thread has a track for its calls, and one beside it for its waits for locks.
 */
#include "user/base/clock.h"
#include "user/base/memory.h"
#include "user/base/text.h"
#include "user/report/export_tree.h"
#include "user/report/exports.h"
#include "user/report/protobuf.h"

#define FLUSH_BYTES (1 << 16)
/* Events do not say whether a lock was contended. A free one is taken well within this. */
#define MIN_WAIT_NS (10 * MICROSECOND)

enum perfetto_field {
    TRACE_PACKET = 1,
    PACKET_TIMESTAMP = 8,
    PACKET_SEQUENCE = 10,
    PACKET_EVENT = 11,
    PACKET_INTERNED = 12,
    PACKET_FLAGS = 13,
    PACKET_TRACK = 60,
    TRACK_UUID = 1,
    TRACK_NAME = 2,
    TRACK_PROCESS = 3,
    TRACK_THREAD = 4,
    TRACK_PARENT = 5,
    OWNER_PID = 1,
    THREAD_TID = 2,
    PROCESS_NAME = 6,
    SLICE_ANNOTATION = 4,
    SLICE_TYPE = 9,
    SLICE_NAME_ID = 10,
    SLICE_TRACK = 11,
    SLICE_NAME = 23,
    ANNOTATION_NAME_ID = 1,
    ANNOTATION_INTEGER = 4,
    ANNOTATION_STRING = 6,
    ANNOTATION_STRING_ID = 17,
    INTERNED_SLICE_NAMES = 2,
    INTERNED_ANNOTATION_NAMES = 3,
    INTERNED_ANNOTATION_STRINGS = 29,
    INTERNED_ID = 1,
    INTERNED_TEXT = 2,
};

enum sequence_flag {
    STATE_IS_CLEARED = 1,
    NEEDS_STATE = 2
};

enum slice_type {
    SLICE_BEGIN = 1,
    SLICE_END = 2,
    SLICE_INSTANT = 3
};

struct open_call {
    u32 depth, context;
    u64 time_ns;
};

struct thread_track {
    u64 track, wait_track; /* the second is 0 until its first wait */
    u64 last_ns;
    struct open_call *calls; /* vector */
};

struct timeline {
    FILE *out;
    u8 *pending, *new_strings; /* vectors; the strings go out with the packet that is open */
    size_t packet, slice;      /* where the open ones start */
    bool has_begun;
    struct numbering *strings, *thread_numbers;
    struct thread_track *threads; /* vector */
    u64 tracks, remark_track;
    u64 first_ns, last_ns;
};

static bool flush(void *context)
{
    struct timeline *timeline = context;

    if (arrlen(timeline->pending))
        fwrite(timeline->pending, 1, arrlenu(timeline->pending), timeline->out);
    arrclear(timeline->pending);
    return !fflush(timeline->out) && !ferror(timeline->out);
}

static void begin_packet(struct timeline *timeline)
{
    timeline->packet = proto_begin(&timeline->pending, TRACE_PACKET);
    proto_number(&timeline->pending, PACKET_SEQUENCE, 1);
    proto_number(&timeline->pending, PACKET_FLAGS,
                 timeline->has_begun ? NEEDS_STATE : STATE_IS_CLEARED);
    timeline->has_begun = true;
}

static void end_packet(struct timeline *timeline)
{
    u8 **out = &timeline->pending;
    size_t length = arrlenu(timeline->new_strings);

    if (length) {
        size_t interned = proto_begin(out, PACKET_INTERNED);

        memcpy(arraddnptr(*out, length), timeline->new_strings, length);
        proto_end(out, interned);
        arrclear(timeline->new_strings);
    }
    proto_end(out, timeline->packet);
    if (arrlen(*out) >= FLUSH_BYTES)
        flush(timeline);
}

/* For text that stays put. */
static u32 intern(struct timeline *timeline, u32 table, const char *text)
{
    bool is_new;
    u32 id = number_of(&timeline->strings, (u64)text, table, &is_new);

    if (is_new) {
        size_t entry = proto_begin(&timeline->new_strings, table);

        proto_number(&timeline->new_strings, INTERNED_ID, id);
        proto_string(&timeline->new_strings, INTERNED_TEXT, text);
        proto_end(&timeline->new_strings, entry);
    }
    return id;
}

struct track {
    const char *name;
    u64 parent;
    u32 pid, tid;
};

/* Of a thread, of a process, or with a name alone. */
static u64 add_track(struct timeline *timeline, struct track track)
{
    u8 **out = &timeline->pending;
    size_t descriptor;

    begin_packet(timeline);
    descriptor = proto_begin(out, PACKET_TRACK);
    proto_number(out, TRACK_UUID, ++timeline->tracks);
    if (track.pid) {
        size_t owner = proto_begin(out, track.tid ? TRACK_THREAD : TRACK_PROCESS);

        proto_number(out, OWNER_PID, track.pid);
        if (track.tid)
            proto_number(out, THREAD_TID, track.tid);
        else
            proto_string(out, PROCESS_NAME, track.name);
        proto_end(out, owner);
    } else {
        proto_string(out, TRACK_NAME, track.name);
    }
    if (track.parent)
        proto_number(out, TRACK_PARENT, track.parent);
    proto_end(out, descriptor);
    end_packet(timeline);
    return timeline->tracks;
}

/* One end of a slice, or an instant. A name and annotations may follow, until end_mark(). */
static void begin_mark(struct timeline *timeline, u64 track, enum slice_type type, u64 time_ns)
{
    begin_packet(timeline);
    proto_number(&timeline->pending, PACKET_TIMESTAMP, time_ns);
    timeline->slice = proto_begin(&timeline->pending, PACKET_EVENT);
    proto_number(&timeline->pending, SLICE_TYPE, type);
    proto_number(&timeline->pending, SLICE_TRACK, track);
}

static void end_mark(struct timeline *timeline)
{
    proto_end(&timeline->pending, timeline->slice);
    end_packet(timeline);
}

static void name_slice(struct timeline *timeline, const char *name)
{
    proto_number(&timeline->pending, SLICE_NAME_ID, intern(timeline, INTERNED_SLICE_NAMES, name));
}

static size_t begin_annotation(struct timeline *timeline, const char *name)
{
    size_t start = proto_begin(&timeline->pending, SLICE_ANNOTATION);

    proto_number(&timeline->pending, ANNOTATION_NAME_ID,
                 intern(timeline, INTERNED_ANNOTATION_NAMES, name));
    return start;
}

static void annotate_number(struct timeline *timeline, const char *name, u64 value)
{
    size_t start = begin_annotation(timeline, name);

    proto_number(&timeline->pending, ANNOTATION_INTEGER, value);
    proto_end(&timeline->pending, start);
}

static void annotate_text(struct timeline *timeline, const char *name, const char *text)
{
    size_t start = begin_annotation(timeline, name);

    proto_number(&timeline->pending, ANNOTATION_STRING_ID,
                 intern(timeline, INTERNED_ANNOTATION_STRINGS, text));
    proto_end(&timeline->pending, start);
}

static struct short_text lock_address(const struct trace_event *event)
{
    struct short_text address;

    snprintf(address.text, sizeof address.text, "0x%lx", event->mutex);
    return address;
}

static void annotate_lock(struct timeline *timeline, const struct trace_event *event)
{
    if (event->mutex_name) {
        annotate_text(timeline, "lock", event->mutex_name);
    } else if (event->has_mutex) {
        size_t start = begin_annotation(timeline, "lock");

        proto_string(&timeline->pending, ANNOTATION_STRING, lock_address(event).text);
        proto_end(&timeline->pending, start);
    }
}

static void put_instant(struct timeline *timeline, u64 track, u64 time_ns, const char *text)
{
    if (!track && !timeline->remark_track)
        timeline->remark_track = add_track(timeline, (struct track){.name = "About this trace"});
    begin_mark(timeline, track ?: timeline->remark_track, SLICE_INSTANT, time_ns);
    proto_string(&timeline->pending, SLICE_NAME, text);
    end_mark(timeline);
}

static struct thread_track *thread_of(struct timeline *timeline, const struct trace_event *event)
{
    bool is_new;
    u32 index = number_of(&timeline->thread_numbers, event->pid, event->tid, &is_new) - 1;

    if (is_new) {
        u64 track =
            add_track(timeline, (struct track){.name = "", .pid = event->pid, .tid = event->tid});

        arrput(timeline->threads, ((struct thread_track){.track = track}));
    }
    return &timeline->threads[index];
}

/* Ends the calls from `depth` down where the thread was last seen, and says so. */
static void cut_calls(struct timeline *timeline, struct thread_track *thread, u32 depth)
{
    while (arrlen(thread->calls) && arrlast(thread->calls).depth >= depth) {
        (void)arrpop(thread->calls);
        begin_mark(timeline, thread->track, SLICE_END, thread->last_ns);
        annotate_text(timeline, "end", "not seen");
        end_mark(timeline);
    }
}

/* Of the functions that have a lock, all but those that release, try or wait for a signal. */
static bool may_wait_for_lock(const struct trace_event *event)
{
    return event->has_mutex && !strstr(event->function, "_unlock") &&
           !strstr(event->function, "_try") && !strstr(event->function, "_cond_") &&
           !strstr(event->function, "_init") && !strstr(event->function, "_destroy");
}

static void put_wait(struct timeline *timeline, struct thread_track *thread,
                     const struct trace_event *event, u64 start_ns, u64 end_ns)
{
    struct short_text address = lock_address(event);
    AUTO_FREE char *name = xasprintf("wait for %s", event->mutex_name ?: address.text);

    if (!thread->wait_track)
        thread->wait_track =
            add_track(timeline, (struct track){.name = "lock waits", .parent = thread->track});
    begin_mark(timeline, thread->wait_track, SLICE_BEGIN, start_ns);
    proto_string(&timeline->pending, SLICE_NAME, name);
    end_mark(timeline);
    begin_mark(timeline, thread->wait_track, SLICE_END, end_ns);
    end_mark(timeline);
}

static void put_call(struct timeline *timeline, struct thread_track *thread,
                     const struct trace_event *event, u64 now)
{
    cut_calls(timeline, thread, event->depth);
    arrput(thread->calls, ((struct open_call){event->depth, event->context, now}));
    begin_mark(timeline, thread->track, SLICE_BEGIN, now);
    name_slice(timeline, event->function);
    if (event->site && *event->site)
        annotate_text(timeline, "site", event->site);
    annotate_lock(timeline, event);
    end_mark(timeline);
}

static void put_return(struct timeline *timeline, struct thread_track *thread,
                       const struct trace_event *event, u64 now)
{
    struct open_call call;

    cut_calls(timeline, thread, event->depth + 1);
    if (!arrlen(thread->calls) || arrlast(thread->calls).depth != event->depth ||
        arrlast(thread->calls).context != event->context) {
        cut_calls(timeline, thread, event->depth);
        return;
    }
    call = arrpop(thread->calls);
    begin_mark(timeline, thread->track, SLICE_END, now);
    annotate_number(timeline, "ns_without_probes", event->duration_ns);
    if (event->has_result)
        annotate_number(timeline, "result", event->result);
    if (event->kind == TRACE_UNWIND)
        annotate_text(timeline, "end", "unwound");
    end_mark(timeline);
    if (event->duration_ns >= MIN_WAIT_NS && may_wait_for_lock(event))
        put_wait(timeline, thread, event, call.time_ns, now);
}

/* A later return could be that of another call, so the open ones end here. */
static void put_loss(struct timeline *timeline, const struct trace_event *event)
{
    AUTO_FREE char *text = xasprintf("lost %s events", text_count(event->count).text);
    struct thread_track *thread = event->tid ? thread_of(timeline, event) : nullptr;

    if (thread)
        cut_calls(timeline, thread, 0);
    put_instant(timeline, thread ? thread->track : 0, event->time_ns ?: timeline->last_ns, text);
}

static void write_event(void *context, const struct trace_event *event)
{
    struct timeline *timeline = context;
    struct thread_track *thread;
    u64 now;

    if (event->kind == TRACE_LOST)
        put_loss(timeline, event);
    if (event->kind != TRACE_CALL && event->kind != TRACE_RETURN && event->kind != TRACE_UNWIND)
        return;
    thread = thread_of(timeline, event);
    now = MAX(event->time_ns, thread->last_ns);
    if (event->kind == TRACE_CALL)
        put_call(timeline, thread, event, now);
    else
        put_return(timeline, thread, event, now);
    thread->last_ns = now;
    timeline->first_ns = MIN(timeline->first_ns ?: now, now);
    timeline->last_ns = MAX(timeline->last_ns, now);
}

static void put_context(struct timeline *timeline, u64 track, const struct export_tree *tree,
                        const struct export_node *node, u64 start_ns)
{
    const struct export_figures *figures = &node->figures;

    begin_mark(timeline, track, SLICE_BEGIN, start_ns);
    name_slice(timeline, tree->functions[node->function].name);
    for (int metric = METRIC_CALLS; metric < tree->metric_count; metric++) {
        u64 value = metric == METRIC_TIME_ERROR ? figures->total_error_ns : figures->own[metric];

        if (value)
            annotate_number(timeline, tree->metrics[metric].name, value);
    }
    if (figures->estimated)
        annotate_text(timeline, "count", figures->is_uncounted ? "unknown" : "estimated");
    end_mark(timeline);
}

/* Each context is as long as its total time, and its callees stand side by side under it. */
static void put_tree(struct timeline *timeline, const struct profile *profile)
{
    struct export_tree tree = export_tree_create(profile, BY_FUNCTION);
    u64 track = add_track(timeline, (struct track){.name = "Totals, not in order of time"});
    u64 starts[MAX_EXPORTED_FRAMES + 2] = {}; /* by depth: where the next slice may start */
    u32 id = 0, open = 0;

    do {
        const struct export_node *node = &tree.nodes[id = export_tree_next(&tree, id)];

        if (node->depth > MAX_EXPORTED_FRAMES)
            continue;
        for (; open && open >= node->depth; open--) {
            begin_mark(timeline, track, SLICE_END, starts[open]);
            end_mark(timeline);
        }
        if (id) {
            open++;
            put_context(timeline, track, &tree, node, starts[open]);
            starts[open + 1] = starts[open];
            starts[open] += node->figures.total[METRIC_TIME];
        }
    } while (id);
    put_instant(timeline, 0, 0, "There are no events, so this shows totals by stack");
    export_tree_destroy(&tree);
}

static void put_profile(struct timeline *timeline, const struct profile *profile)
{
    char **remarks = export_remarks(profile);
    bool target_is_named = !profile->pid || !profile->target_name;

    if (timeline->first_ns) {
        each (process, profile->processes) {
            add_track(timeline, (struct track){.name = process->name ?: "", .pid = process->pid});
            target_is_named |= process->pid == profile->pid;
        }
        if (!target_is_named)
            add_track(timeline, (struct track){.name = profile->target_name, .pid = profile->pid});
        if (profile->is_sampled)
            arrput(remarks, xstrdup("Only the calls made while the probes were on are shown"));
    } else {
        put_tree(timeline, profile);
    }
    each (remark, remarks)
        put_instant(timeline, 0, timeline->first_ns, *remark);
    free_strings(remarks);
}

struct event_sink timeline_open(FILE *out)
{
    struct timeline *timeline = NEW(struct timeline);

    timeline->out = out;
    return (struct event_sink){write_event, flush, timeline};
}

void timeline_close(struct event_sink sink, const struct profile *profile)
{
    struct timeline *timeline = sink.context;

    if (profile)
        put_profile(timeline, profile);
    flush(timeline);
    each (thread, timeline->threads)
        arrfree(thread->calls);
    arrfree(timeline->threads);
    arrfree(timeline->pending);
    arrfree(timeline->new_strings);
    hmfree(timeline->strings);
    hmfree(timeline->thread_numbers);
    free(timeline);
}

void report_perfetto(FILE *out, const struct profile *profile)
{
    timeline_close(timeline_open(out), profile);
}
