/* A probe makes two events a microsecond, which is more than printf can format. */
#include "user/base/clock.h"
#include "user/base/containers.h"
#include "user/base/memory.h"
#include "user/base/text.h"
#include "user/report/json_strings.h"
#include "user/report/report.h"
#include "user/report/values.h"

#include <string.h>

#define FLUSH_BYTES (1 << 16)
#define MAX_INDENT 40

struct event_writer {
    FILE *out;
    bool json;
    char *pending; /* vector */
    struct json_strings *strings;
    u64 first_time_ns;
};

static const char *const kind_names[] = {"call",  "return", "unwind", "read",
                                         "write", "lost",   "context"};

static inline void put(struct event_writer *writer, const char *text)
{
    size_t length = strlen(text);

    memcpy(arraddnptr(writer->pending, length), text, length);
}

static inline void put_number(struct event_writer *writer, u64 value, unsigned base, int width,
                              char padding)
{
    char digits[32], *end = digits + sizeof digits, *first = end;

    do {
        *--first = "0123456789abcdef"[value % base];
        value /= base;
    } while (value);
    while (end - first < width)
        *--first = padding;
    memcpy(arraddnptr(writer->pending, end - first), first, end - first);
}

static inline void put_decimal(struct event_writer *writer, const char *before, u64 value)
{
    put(writer, before);
    put_number(writer, value, 10, 0, ' ');
}

static void put_signed(struct event_writer *writer, const char *before, s64 value)
{
    put(writer, before);
    put_decimal(writer, value < 0 ? "-" : "", value < 0 ? -(u64)value : (u64)value);
}

static void put_address(struct event_writer *writer, const char *before, u64 address)
{
    put(writer, before);
    put(writer, writer->json ? "\"0x" : "0x");
    put_number(writer, address, 16, 0, ' ');
    put(writer, writer->json ? "\"" : "");
}

static inline void put_string(struct event_writer *writer, const char *before, const char *text)
{
    put(writer, before);
    put(writer, writer->json ? json_quoted(&writer->strings, text) : text);
}

static void put_values(struct event_writer *writer, const struct named_value *values)
{
    AUTO_FREE char *text = writer->json ? values_as_json(values) : values_as_text(values);

    put(writer, writer->json ? ",\"args\":" : "(");
    put(writer, text);
    put(writer, writer->json ? "" : ")");
}

static bool is_access(const struct trace_event *event)
{
    return event->kind == TRACE_READ || event->kind == TRACE_WRITE;
}

static void put_json_details(struct event_writer *writer, const struct trace_event *event)
{
    if (event->kind == TRACE_RETURN || event->kind == TRACE_UNWIND)
        put_decimal(writer, ",\"duration_ns\":", event->duration_ns);
    if (is_access(event)) {
        put_address(writer, ",\"ip\":", event->ip);
        put_address(writer, ",\"address\":", event->address);
        put_decimal(writer, ",\"size\":", event->size);
        put_string(writer, ",\"object\":", event->object);
    }
    if (event->has_mutex)
        put_address(writer, ",\"mutex\":", event->mutex);
    if (event->mutex_name)
        put_string(writer, ",\"mutex_name\":", event->mutex_name);
    if (event->has_result)
        put_signed(writer, ",\"result\":", event->result);
    if (event->values)
        put_values(writer, event->values);
}

static void put_json(struct event_writer *writer, const struct trace_event *event)
{
    put(writer, "{\"event\":\"");
    put(writer, kind_names[event->kind]);
    if (event->kind == TRACE_CONTEXT) {
        put_decimal(writer, "\",\"context\":", event->context);
        if (event->parent)
            put_decimal(writer, ",\"parent\":", event->parent);
        else
            put(writer, ",\"parent\":null");
        put_string(writer, ",\"function\":", event->function);
        put_string(writer, ",\"site\":", event->site);
    } else {
        put_decimal(writer, "\",\"time_ns\":", event->time_ns);
        put_decimal(writer, ",\"pid\":", event->pid);
        put_decimal(writer, ",\"tid\":", event->tid);
        if (event->kind == TRACE_LOST) {
            put_decimal(writer, ",\"count\":", event->count);
        } else {
            put_decimal(writer, ",\"depth\":", event->depth);
            put_string(writer, ",\"function\":", event->function);
            put_decimal(writer, ",\"context\":", event->context);
            put_json_details(writer, event);
        }
    }
    put(writer, "}\n");
}

static void put_text_prefix(struct event_writer *writer, const struct trace_event *event)
{
    size_t indent = 2 + 2 * (size_t)MIN(event->depth + (is_access(event)), MAX_INDENT);
    u64 elapsed;

    if (!writer->first_time_ns) {
        writer->first_time_ns = event->time_ns;
        put(writer, "     time (s)      tid  event\n");
    }
    elapsed = MAX(event->time_ns, writer->first_time_ns) - writer->first_time_ns;
    put_number(writer, elapsed / SECOND, 10, 6, ' ');
    put(writer, ".");
    put_number(writer, elapsed % SECOND / MICROSECOND, 10, 6, '0');
    put_number(writer, event->tid, 10, 9, ' ');
    memset(arraddnptr(writer->pending, indent), ' ', indent);
}

static void put_text(struct event_writer *writer, const struct trace_event *event)
{
    if (event->kind == TRACE_CONTEXT)
        return;
    put_text_prefix(writer, event);
    put(writer, kind_names[event->kind]);
    if (event->kind == TRACE_LOST) {
        put_decimal(writer, " ", event->count);
        put(writer, " events");
    } else if (is_access(event)) {
        put_decimal(writer, " ", event->size);
        put_address(writer, " bytes at ", event->address);
        put_string(writer, " (", event->object);
        put_string(writer, ") in ", event->function);
        put_address(writer, " at ", event->ip);
    } else {
        put_string(writer, " ", event->function);
        if (event->values)
            put_values(writer, event->values);
        if (event->mutex_name)
            put_string(writer, " ", event->mutex_name);
        else if (event->has_mutex)
            put_address(writer, " ", event->mutex);
        if (event->has_result)
            put_signed(writer, " = ", event->result);
        put_string(writer, "  ",
                   event->kind == TRACE_CALL ? event->site
                                             : text_duration(event->duration_ns).text);
    }
    put(writer, "\n");
}

static bool flush(void *context)
{
    struct event_writer *writer = context;

    if (arrlen(writer->pending))
        fwrite(writer->pending, 1, arrlenu(writer->pending), writer->out);
    arrclear(writer->pending);
    return !fflush(writer->out) && !ferror(writer->out);
}

static void write_event(void *context, const struct trace_event *event)
{
    struct event_writer *writer = context;

    if (writer->json)
        put_json(writer, event);
    else
        put_text(writer, event);
    if (arrlen(writer->pending) >= FLUSH_BYTES)
        flush(writer);
}

struct event_writer *event_writer_create(FILE *out, bool json)
{
    struct event_writer *writer = NEW(struct event_writer);

    *writer = (struct event_writer){.out = out, .json = json};
    return writer;
}

void event_writer_destroy(struct event_writer *writer)
{
    if (!writer)
        return;
    flush(writer);
    arrfree(writer->pending);
    json_strings_destroy(writer->strings);
    free(writer);
}

struct event_sink event_writer_sink(struct event_writer *writer)
{
    return (struct event_sink){write_event, flush, writer};
}
