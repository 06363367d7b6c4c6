/* A probe makes two events a microsecond, which is more than printf can format. */
#include "user/base/clock.h"
#include "user/base/containers.h"
#include "user/base/memory.h"
#include "user/base/text.h"
#include "user/report/json_strings.h"
#include "user/report/report.h"
#include "user/report/values.h"

#include <string.h>

#define ALWAYS_INLINE [[gnu::always_inline]] static inline /* so that lengths are constant */
#define FLUSH_BYTES (1 << 18)
#define MAX_INDENT 40
#define MAX_DIGITS 24
#define RECENT_STRINGS 251

struct shown_string {
    const char *text, *shown;
    size_t length;
};

/* The start of a line. Accesses come in runs that have the same one. */
struct line_head {
    struct trace_event of;
    char *text; /* vector */
};

struct event_writer {
    FILE *out;
    bool json;
    char *pending; /* vector */
    struct json_strings *strings;
    struct shown_string recent_strings[RECENT_STRINGS];
    struct line_head read_head, write_head;
    u64 first_time_ns;
};

static const char *const kind_names[] = {"call",  "return", "unwind", "read",
                                         "write", "lost",   "context"};

ALWAYS_INLINE void put_bytes(struct event_writer *writer, const char *bytes, size_t length)
{
    memcpy(arraddnptr(writer->pending, length), bytes, length);
}

ALWAYS_INLINE void put(struct event_writer *writer, const char *text)
{
    put_bytes(writer, text, strlen(text));
}

/* A copy of fixed size takes no call. */
ALWAYS_INLINE void put_some_of(struct event_writer *writer, const char *bytes, size_t size,
                               size_t wanted)
{
    put_bytes(writer, bytes, size);
    stbds_header(writer->pending)->length -= size - wanted;
}

ALWAYS_INLINE void put_number(struct event_writer *writer, u64 value, int width, char padding)
{
    char digits[2 * MAX_DIGITS], *end = digits + MAX_DIGITS, *first = end;

    do {
        *--first = (char)('0' + value % 10);
        value /= 10;
    } while (value);
    while (end - first < width)
        *--first = padding;
    put_some_of(writer, first, MAX_DIGITS, end - first);
}

ALWAYS_INLINE void put_decimal(struct event_writer *writer, const char *before, u64 value)
{
    put(writer, before);
    put_number(writer, value, 0, ' ');
}

static void put_signed(struct event_writer *writer, const char *before, s64 value)
{
    put(writer, before);
    put_decimal(writer, value < 0 ? "-" : "", value < 0 ? -(u64)value : (u64)value);
}

/* The eight hexadecimal digits of a number, as they lie in memory. */
ALWAYS_INLINE u64 hex_digits(u32 number)
{
    const u64 ones = 0x0101010101010101;
    u64 nibbles = (number | (u64)number << 16) & 0x0000ffff0000ffff;

    nibbles = (nibbles | nibbles << 8) & 0x00ff00ff00ff00ff;
    nibbles = (nibbles | nibbles << 4) & 15 * ones;
    return __builtin_bswap64(nibbles + '0' * ones +
                             ((nibbles + 6 * ones) >> 4 & ones) * ('a' - '0' - 10));
}

ALWAYS_INLINE void put_address(struct event_writer *writer, const char *before, u64 address)
{
    int zeros = __builtin_clzl(address | 1) / 4;
    u64 leading = address << 4 * zeros, digits[] = {hex_digits(leading >> 32), hex_digits(leading)};

    put(writer, before);
    if (writer->json)
        put(writer, "\"");
    put(writer, "0x");
    put_some_of(writer, (char *)digits, sizeof digits, sizeof digits - zeros);
    if (writer->json)
        put(writer, "\"");
}

ALWAYS_INLINE void put_string(struct event_writer *writer, const char *before, const char *text)
{
    struct shown_string *recent = &writer->recent_strings[(u64)text % RECENT_STRINGS];

    if (!text || recent->text != text) {
        const char *shown = writer->json ? json_quoted(&writer->strings, text) : text ?: "";

        *recent = (struct shown_string){text, shown, strlen(shown)};
    }
    put(writer, before);
    put_bytes(writer, recent->shown, recent->length);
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
    if (event->has_mutex)
        put_address(writer, ",\"mutex\":", event->mutex);
    if (event->mutex_name)
        put_string(writer, ",\"mutex_name\":", event->mutex_name);
    if (event->has_result)
        put_signed(writer, ",\"result\":", event->result);
    if (event->values)
        put_values(writer, event->values);
}

static void put_json_head(struct event_writer *writer, const struct trace_event *event)
{
    put(writer, "{\"event\":\"");
    put(writer, kind_names[event->kind]);
    put(writer, "\"");
    if (event->kind == TRACE_CONTEXT)
        return;
    put_decimal(writer, ",\"time_ns\":", event->time_ns);
    put_decimal(writer, ",\"pid\":", event->pid);
    put_decimal(writer, ",\"tid\":", event->tid);
    if (event->kind == TRACE_LOST)
        return;
    put_decimal(writer, ",\"depth\":", event->depth);
    put_string(writer, ",\"function\":", event->function);
    put_decimal(writer, ",\"context\":", event->context);
}

static void put_json(struct event_writer *writer, const struct trace_event *event)
{
    put_json_head(writer, event);
    if (event->kind == TRACE_CONTEXT) {
        put_decimal(writer, ",\"context\":", event->context);
        if (event->parent)
            put_decimal(writer, ",\"parent\":", event->parent);
        else
            put(writer, ",\"parent\":null");
        put_string(writer, ",\"function\":", event->function);
        put_string(writer, ",\"site\":", event->site);
    } else if (event->kind == TRACE_LOST) {
        put_decimal(writer, ",\"count\":", event->count);
    } else {
        put_json_details(writer, event);
    }
    put(writer, "}\n");
}

static void put_text_head(struct event_writer *writer, const struct trace_event *event)
{
    size_t indent = 2 + 2 * (size_t)MIN(event->depth + (is_access(event)), MAX_INDENT);
    u64 elapsed;

    elapsed = MAX(event->time_ns, writer->first_time_ns) - writer->first_time_ns;
    put_number(writer, elapsed / SECOND, 6, ' ');
    put(writer, ".");
    put_number(writer, elapsed % SECOND / MICROSECOND, 6, '0');
    put_number(writer, event->tid, 9, ' ');
    memset(arraddnptr(writer->pending, indent), ' ', indent);
    put(writer, kind_names[event->kind]);
}

static void put_text(struct event_writer *writer, const struct trace_event *event)
{
    if (event->kind == TRACE_CONTEXT)
        return;
    put_text_head(writer, event);
    if (event->kind == TRACE_LOST) {
        put_decimal(writer, " ", event->count);
        put(writer, " events");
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
        put(writer, "  ");
        put(writer,
            event->kind == TRACE_CALL ? event->site : text_duration(event->duration_ns).text);
    }
    put(writer, "\n");
}

static bool has_same_head(const struct trace_event *a, const struct trace_event *b)
{
    return a->time_ns == b->time_ns && a->pid == b->pid && a->tid == b->tid &&
           a->depth == b->depth && a->context == b->context && a->function == b->function;
}

static void put_access_head(struct event_writer *writer, const struct trace_event *event)
{
    struct line_head *head = event->kind == TRACE_READ ? &writer->read_head : &writer->write_head;
    size_t start = arrlenu(writer->pending), length;

    if (head->text && has_same_head(&head->of, event)) {
        put_bytes(writer, head->text, arrlenu(head->text));
        return;
    }
    (writer->json ? put_json_head : put_text_head)(writer, event);
    head->of = *event;
    arrclear(head->text);
    length = arrlenu(writer->pending) - start;
    if (length)
        memcpy(arraddnptr(head->text, length), writer->pending + start, length);
}

static void put_access(struct event_writer *writer, const struct trace_event *event)
{
    put_access_head(writer, event);
    if (writer->json) {
        put_address(writer, ",\"ip\":", event->ip);
        put_address(writer, ",\"address\":", event->address);
        put_decimal(writer, ",\"size\":", event->size);
        put_string(writer, ",\"object\":", event->object);
        put(writer, "}\n");
    } else {
        put_decimal(writer, " ", event->size);
        put_address(writer, " bytes at ", event->address);
        put_string(writer, " (", event->object);
        put_string(writer, ") in ", event->function);
        put_address(writer, " at ", event->ip);
        put(writer, "\n");
    }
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

    if (!writer->json && !writer->first_time_ns && event->kind != TRACE_CONTEXT) {
        writer->first_time_ns = event->time_ns;
        put(writer, "     time (s)      tid  event\n");
    }
    if (is_access(event))
        put_access(writer, event);
    else if (writer->json)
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
    arrfree(writer->read_head.text);
    arrfree(writer->write_head.text);
    json_strings_destroy(writer->strings);
    free(writer);
}

struct event_sink event_writer_sink(struct event_writer *writer)
{
    return (struct event_sink){write_event, flush, writer};
}
