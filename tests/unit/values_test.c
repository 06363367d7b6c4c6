/* Text and numbers on their way in and out. */
#include "tests/unit/unit.h"

#include "bpf/shared/histogram.h"
#include "user/base/cursor.h"
#include "user/base/text.h"
#include "user/binary/pattern.h"
#include "user/cli/values.h"

#include <jansson.h>

TEST(durations_as_people_type_them)
{
    static const struct {
        const char *text;
        u64 ns;
    } good[] = {{"10", 10e9},    {"1.5s", 1.5e9}, {" 250 ms ", 250e6}, {"1m30s", 90e9},
                {"2MIN", 120e9}, {"5µs", 5e3},    {".5", 0.5e9}};
    static const char *const bad[] = {"", "s", "0", "-1", "1,5", "1.2.3", "1m30", "1e999", "nan"};
    u64 ns;

    for (size_t i = 0; i < COUNT_OF(good); i++) {
        assert_true(parse_duration(good[i].text, &ns));
        assert_int_equal(ns, good[i].ns);
    }
    for (size_t i = 0; i < COUNT_OF(bad); i++)
        assert_false(parse_duration(bad[i], &ns));
}

TEST(a_count_reads_back_as_it_was_printed)
{
    static const char *const bad[] = {"", "-1", "1,5", "1 2", "0x10", "99999999999999999999", "k"};
    u64 seed = 2, count;

    for (int i = 0; i < 1000; i++) {
        u64 value = next_random(&seed) >> i % 64;

        assert_true(parse_count(text_count(value).text, &count));
        assert_int_equal(count, value);
    }
    assert_true(parse_count("10k\n", &count));
    assert_int_equal(count, 10000);
    for (size_t i = 0; i < COUNT_OF(bad); i++)
        assert_false(parse_count(bad[i], &count));
}

TEST(budgets_as_people_type_them)
{
    static const char *const bad[] = {"", "0", "0.05", "-5%", "200%", "5%%", "nan", "five"};
    double share;

    assert_true(parse_budget("2.5 %", &share) && share == 0.025);
    assert_true(parse_budget("10", &share) && share == 0.1);
    assert_true(parse_budget("OFF", &share) && share == 0);
    for (size_t i = 0; i < COUNT_OF(bad); i++)
        assert_false(parse_budget(bad[i], &share));
}

TEST(durations_print_with_three_digits)
{
    assert_string_equal(text_duration(999).text, "999 ns");
    assert_string_equal(text_duration(999600).text, "1.00 ms");
    assert_string_equal(text_duration(84200).text, "84.2 µs");
    assert_string_equal(text_duration(7200000000000).text, "7200 s");
}

TEST(any_bytes_become_valid_text_without_controls)
{
    u64 seed = 3;

    for (int i = 0; i < 20000; i++) {
        u64 bytes[2] = {next_random(&seed)};
        AUTO_FREE char *once = text_printable((char *)bytes), *twice = text_printable(once);
        json_t *valid = json_string(once);

        assert_non_null(valid);
        json_decref(valid);
        assert_string_equal(once, twice);
        for (const unsigned char *c = (unsigned char *)once; *c; c++)
            assert_true(*c >= ' ' && *c != 0x7f && !(*c == 0xc2 && c[1] < 0xa0));
    }
}

TEST(a_histogram_bucket_is_within_one_percent)
{
    u64 seed = 4;

    for (int i = 0; i < 100000; i++) {
        u64 value = next_random(&seed) >> (1 + i % 63),
            middle = histogram_value(histogram_bucket(value));

        assert_true(MAX(value, middle) - MIN(value, middle) <= value / 100);
        assert_true(histogram_bucket(value) <= histogram_bucket(value + 1));
    }
}

TEST(a_cursor_stops_at_its_end)
{
    static const u8 bytes[] = {0xe5, 0x8e, 0x26, 0x7f, 0x80};
    struct cursor cursor = {.data = bytes, .left = sizeof bytes};

    assert_int_equal(cursor_uleb128(&cursor), 624485);
    assert_int_equal(cursor_sleb128(&cursor), -1);
    assert_false(cursor.failed);
    assert_int_equal(cursor_unsigned(&cursor, 4), 0);
    assert_true(cursor.failed);
}

static bool names(const char *text, const char *symbol)
{
    struct pattern pattern = pattern_create(text);
    bool matches = pattern_matches_name(&pattern, symbol);

    pattern_destroy(&pattern);
    return matches;
}

TEST(patterns_find_clones_and_demangled_names)
{
    assert_true(names("parse", "parse.isra.0"));
    assert_true(names("parse.part.0", "parse.part.0"));
    assert_false(names("parse", "parser"));
    assert_true(names("twice", "_Z5twiceIiET_S0_"));
    assert_true(names("int twice<int>(int)", "_Z5twiceIiET_S0_"));
    assert_true(names("work", "_ZN12_GLOBAL__N_14workEv"));
    assert_true(names("Box::operator[]", "_ZN3BoxixEi"));
    assert_true(names("name", "_Z4nameB5cxx11v"));
    assert_true(names("app::serve", "_ZN3app5serve17h0123456789abcdefE"));
    assert_false(names("area", "_ZNK6Square4areaEi"));
}

int main()
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(durations_as_people_type_them),
        cmocka_unit_test(a_count_reads_back_as_it_was_printed),
        cmocka_unit_test(budgets_as_people_type_them),
        cmocka_unit_test(durations_print_with_three_digits),
        cmocka_unit_test(any_bytes_become_valid_text_without_controls),
        cmocka_unit_test(a_histogram_bucket_is_within_one_percent),
        cmocka_unit_test(a_cursor_stops_at_its_end),
        cmocka_unit_test(patterns_find_clones_and_demangled_names),
    };

    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
