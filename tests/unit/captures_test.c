/* The description of the profile, and what damaged or hostile captures do to every report. */
#include "tests/unit/unit.h"

#include "user/capture/capture.h"
#include "user/capture/database.h"
#include "user/capture/filter.h"
#include "user/capture/merge.h"
#include "user/capture/schema.h"
#include "user/capture/shown_names.h"
#include "user/report/flat.h"
#include "user/report/formats.h"

#include <sys/mman.h>

/* Tests run from the project's root. */
static const char *const kept[] = {"tests/captures/v1-calls.fnb", "tests/captures/v1-footprint.fnb",
                                   "tests/captures/v1-locks.fnb", "tests/captures/v1-slow.fnb"};

/* cmocka's fail_msg() needs the fail() that ours has replaced. */
#define FAIL(...) (print_error(__VA_ARGS__), print_error("\n"), _fail(__FILE__, __LINE__))

static void mark(bool *described, size_t offset, size_t size)
{
    memset(described + offset, true, size);
}

#define MARK(type, member) mark(described, offsetof(type, member), sizeof((type *)0)->member)

/* No word begins with padding. */
static void assert_described(const char *name, const struct table *table)
{
    AUTO_FREE bool *described = NEW_ARRAY(bool, table->size);

    each_field (field, table) {
        mark(described, field->offset, field->size);
        if (field->type == FIELD_LIST)
            assert_described(field->name, field->table);
    }
    if (table == &context_table) {
        MARK(struct call_node, id);
        MARK(struct call_node, children);
    } else if (table == &trace_table) {
        MARK(struct profile, roots);
        MARK(struct profile, strings);
    }
    for (size_t word = 0; word < table->size; word += sizeof(u64)) {
        if (!described[word])
            FAIL("schema.c lacks the member at byte %zu of a record of %s", word, name);
    }
}

TEST(the_schema_covers_every_word_of_every_struct)
{
    assert_described("trace", &trace_table);
    assert_described("events", &event_table);
}

static void write_everything(FILE *out, const struct profile *profile)
{
    struct text_layout layout = {.columns = 100, .every_row = true};

    for (const struct format *format = formats; format->name; format++) {
        if (format->write_text)
            format->write_text(out, profile, layout);
        else if (format->write)
            format->write(out, profile);
    }
    report_flat_text(out, profile, layout);
    report_flat_json(out, profile);
    report_diff_text(out, (const struct profile *[]){profile, profile}, layout);
    report_diff_json(out, (const struct profile *[]){profile, profile});
}

/* Every report and event, or nullptr if the file is refused. */
static char *reports_of(const char *path, size_t *size)
{
    struct profile *profile = profile_create();
    char *text = nullptr;
    FILE *out = open_memstream(&text, size);
    struct event_writer *writer = event_writer_create(out, false);
    struct event_sink sink = event_writer_sink(writer);
    struct error error = {""};
    bool was_read =
        capture_read(path, profile, &error) && capture_replay(path, profile, &sink, &error);

    if (was_read)
        write_everything(out, profile);
    event_writer_destroy(writer);
    fclose(out);
    profile_destroy(profile);
    if (was_read)
        return text;
    assert_non_null(strstr(error.message, path));
    free(text);
    return nullptr;
}

struct copy {
    int fd;
    char path[64];
    size_t size;
};

static struct copy copy_of(const char *path)
{
    AUTO_FCLOSE FILE *original = fopen(path, "re");
    struct copy copy = {.fd = memfd_create("capture", MFD_CLOEXEC)};
    char piece[BUFSIZ];

    if (!original)
        err(1, "%s", path);
    for (size_t size; (size = fread(piece, 1, sizeof piece, original)); copy.size += size)
        assert_int_equal(write(copy.fd, piece, size), size);
    snprintf(copy.path, sizeof copy.path, "/proc/self/fd/%d", copy.fd);
    return copy;
}

TEST(a_damaged_byte_is_noticed_or_changes_nothing)
{
    u64 seed = 1;

    for (size_t i = 0; i < COUNT_OF(kept); i++) {
        struct copy copy = copy_of(kept[i]);
        size_t whole_size, size, refused = 0;
        AUTO_FREE char *whole = reports_of(copy.path, &whole_size);

        assert_non_null(whole);
        for (int round = 0; round < 60; round++) {
            AUTO_FREE char *text = nullptr;
            off_t offset;
            u8 byte, damaged;

            do {
                offset = next_random(&seed) % copy.size;
                assert_int_equal(pread(copy.fd, &byte, 1, offset), 1);
            } while (!byte);
            damaged = byte ^ 1 << next_random(&seed) % 8;
            assert_int_equal(pwrite(copy.fd, &damaged, 1, offset), 1);
            text = reports_of(copy.path, &size);
            refused += !text;
            if (text && (size != whole_size || memcmp(text, whole, size) != 0))
                FAIL("damage at byte %ld of %s went unnoticed", offset, kept[i]);
            assert_int_equal(pwrite(copy.fd, &byte, 1, offset), 1);
        }
        assert_true(refused > 10);
        close(copy.fd);
    }
}

/* Of the tables that have rows. */
static void list_columns(struct database *database, char ***tables, char ***columns)
{
    AUTO_FINALIZE sqlite3_stmt *select = database_prepare(
        database, "SELECT table_name, column_name FROM checksums WHERE checksum != %d",
        FIRST_CHECKSUM);

    while (database_step(database, select)) {
        arrput(*tables, xstrdup((const char *)sqlite3_column_text(select, 0)));
        arrput(*columns, xstrdup((const char *)sqlite3_column_text(select, 1)));
    }
}

static void merge_and_filter(const char *path, const char *other)
{
    AUTO_FCLOSE FILE *out = fopen("/dev/null", "we");
    AUTO_ARRFREE struct pattern *roots = nullptr;
    struct profile *sum = profile_create();
    struct error error;

    arrput(roots, pattern_create("*o*"));
    assert_true(capture_merge((const char *[]){path, other, path}, 3, sum, &error));
    write_everything(out, sum);
    if (filter_profile(sum, &(struct filter){.roots = roots, .max_depth = 1}, &error))
        write_everything(out, sum);
    pattern_destroy(roots);
    profile_destroy(sum);
}

/* Checksums do not stop someone who means it. The sanitizers judge this one. */
TEST(no_value_in_any_column_harms_a_report)
{
    static const char *const values[] = {
        "NULL",   "0", "1", "-1", "40", "4294967295", "1e300", "''", "char(27) || '[2J%s\"'",
        "x'ff00'"};
    u64 seed = 2, accepted = 0, rounds = atol(getenv("ROUNDS") ?: "50");

    for (u64 round = 0; round < rounds * COUNT_OF(kept); round++) {
        struct copy copy = copy_of(kept[round % COUNT_OF(kept)]);
        char **tables = nullptr, **columns = nullptr;
        AUTO_FREE char *text = nullptr;
        struct database database;
        size_t size;

        database_open(&database, copy.fd, false);
        database_run(&database, "PRAGMA journal_mode = OFF");
        list_columns(&database, &tables, &columns);
        database_run(&database, "DROP TABLE checksums");
        assert_false(database.failed);
        for (int change = 0; change < 3 && arrlen(columns); change++) {
            size_t column = next_random(&seed) % arrlenu(columns);

            database_run(&database, "UPDATE %s SET %s = %s WHERE id %% 2 <= %d", tables[column],
                         columns[column], values[next_random(&seed) % COUNT_OF(values)],
                         (int)(round % 2));
        }
        database_close(&database);
        text = reports_of(copy.path, &size);
        accepted += !!text;
        if (text) {
            assert_null(memmem(text, size, "\033[2J", 4));
            merge_and_filter(copy.path, kept[next_random(&seed) % COUNT_OF(kept)]);
        }
        free_strings(tables);
        free_strings(columns);
        close(copy.fd);
    }
    assert_in_range(accepted, 10, rounds * COUNT_OF(kept) - 10);
}

struct comparison {
    const struct trace_event *expected;
    size_t count;
};

static void compare_event(void *context, const struct trace_event *event)
{
    struct comparison *comparison = context;
    const struct trace_event *expected = &comparison->expected[comparison->count++];

    each_field (field, &event_table) {
        if (field->type != FIELD_LIST)
            assert_int_equal(field_bits(field, event), field_bits(field, expected));
    }
    assert_int_equal(arrlen(event->values), arrlen(expected->values));
    for (ptrdiff_t i = 0; i < arrlen(event->values); i++) {
        assert_ptr_equal(event->values[i].name, expected->values[i].name);
        assert_string_equal(event->values[i].text, expected->values[i].text);
        assert_int_equal(event->values[i].kind, expected->values[i].kind);
    }
}

static bool go_on(void *)
{
    return true;
}

TEST(random_events_come_back_over_many_blocks)
{
    struct copy copy = copy_of("/dev/null");
    struct capture_writer *writer = capture_writer_create(copy.fd);
    struct event_sink sink = capture_writer_sink(writer);
    struct profile *profile = profile_create();
    AUTO_ARRFREE struct trace_event *events = nullptr;
    struct comparison comparison;
    struct error error;
    u64 seed = 3;

    for (int i = 0; i < 30000; i++) {
        struct trace_event event = {};

        each_field (field, &event_table) {
            u64 bits = next_random(&seed) >> next_random(&seed) % 64;

            if (field->type == FIELD_TEXT)
                bits = field->is_optional && bits % 2
                           ? 0
                           : (u64)profile_format(profile, "%lu", bits % 99);
            else if (field->names || field->size < sizeof(u64))
                bits %= field->names ? field_name_count(field) : field->size == 1 ? 2 : 1 << 20;
            field_set_bits(field, &event, field->type == FIELD_LIST ? 0 : bits);
        }
        while (next_random(&seed) % 3 == 0)
            arrput(event.values,
                   ((struct named_value){event.site, event.object,
                                         event.size % 2 ? VALUE_NUMBER : VALUE_STRING}));
        arrput(events, event);
        sink.write(sink.context, &event);
    }
    assert_false(capture_replay(copy.path, profile, &sink, &error));
    assert_non_null(strstr(error.message, "never finished"));
    assert_true(capture_writer_finish(writer, profile, &error));
    capture_writer_destroy(writer);
    comparison = (struct comparison){events, 0};
    assert_true(capture_replay(
        copy.path, profile,
        &(struct event_sink){.write = compare_event, .flush = go_on, .context = &comparison},
        &error));
    assert_int_equal(comparison.count, arrlenu(events));
    each (event, events)
        arrfree(event->values);
    profile_destroy(profile);
    close(copy.fd);
}

TEST(functions_are_found_by_the_names_that_people_type)
{
    static const struct {
        const char *typed, *shown;
        bool matches;
    } cases[] = {
        {"geometry::Square::area", "geometry::Square::area(int) const", true},
        {"geometry::Square::area( int )const", "geometry::Square::area(int) const", true},
        {"_ZNK8geometry6Square4areaEi", "geometry::Square::area(int) const", true},
        {"*Square::area", "geometry::Square::area(int) const", true},
        {"area", "geometry::Square::area(int) const", false},
        {"Box::put", "void Box<std::pair<int, int> >::put<long>(void (*)(long))", true},
        {"hide", "(anonymous namespace)::hide[abi:cxx11](int)", true},
        {"A::operator()", "A::operator()(int)", true},
        {"parse", "parse.part.0", true},
        {"parse", "parse_all", false},
        {"z:deflate", "deflate", true},
        {"libc:deflate", "deflate", false},
        {"libz:0x40", "deflate", true},
        {"libz.so.1+0x40", "libz.so.1+0x40", true},
        {"libz", "libz.so.1+0x40", false},
    };

    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct pattern pattern = pattern_create(cases[i].typed);

        if (pattern_matches_shown(&pattern, &(struct shown_function){cases[i].shown, "libz.so.1",
                                                                     0x40}) != cases[i].matches)
            FAIL("%s and %s", cases[i].typed, cases[i].shown);
        pattern_destroy(&pattern);
    }
}

int main()
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_schema_covers_every_word_of_every_struct),
        cmocka_unit_test(a_damaged_byte_is_noticed_or_changes_nothing),
        cmocka_unit_test(no_value_in_any_column_harms_a_report),
        cmocka_unit_test(random_events_come_back_over_many_blocks),
        cmocka_unit_test(functions_are_found_by_the_names_that_people_type),
    };

    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
