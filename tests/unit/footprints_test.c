#include "tests/unit/unit.h"
#include "user/analysis/footprints.h"
#include "user/analysis/mapping_history.h"

#define NODES 12
#define THREADS 3 /* the last is in a process of its own */
#define MEMORY (5 * SET_PAGE)
#define BASE 0x7f0000003000

struct model {
    bool touched[2][MEMORY];
    u64 accessed_bytes, read_after_write_bytes;
};

static u64 units_touched(const struct model *model, u64 unit)
{
    u64 count = 0;

    for (int process = 0; process < 2; process++) {
        for (u64 at = 0; at < MEMORY; at += unit)
            count += memchr(&model->touched[process][at], true, unit) != nullptr;
    }
    return count;
}

static void assert_footprint(const struct footprint *footprint, const struct model *model)
{
    assert_int_equal(footprint->bytes, units_touched(model, 1));
    assert_int_equal(footprint->lines, units_touched(model, SET_LINE));
    assert_int_equal(footprint->pages, units_touched(model, SET_PAGE));
    assert_int_equal(footprint->accessed_bytes, model->accessed_bytes);
    assert_int_equal(footprint->read_after_write_bytes, model->read_after_write_bytes);
}

static struct offset_range random_range(u64 *seed)
{
    u64 kind = next_random(seed) % 40;
    u64 start = next_random(seed) % (kind % 2 ? MEMORY : 600);
    u64 size = 1 + next_random(seed) % (!kind ? 3 * SET_PAGE : kind < 8 ? 130 : 8);

    return (struct offset_range){start, MIN(start + size, MEMORY)};
}

static void check_random_trace(u64 seed)
{
    struct profile *profile = profile_create();
    AUTO_FREE struct model(*models)[THREADS + 1] = xcalloc(NODES, sizeof *models);
    AUTO_FREE bool (*was_written)[MEMORY] = xcalloc(THREADS, sizeof *was_written);
    AUTO_ARRFREE struct footprint_part *parts = nullptr;
    struct byte_set written[THREADS] = {};
    bool by_thread = profile->footprints_are_by_thread = seed % 2;
    u64 expected_ranks = 0;

    for (u64 i = 0; i < NODES; i++) {
        struct call_node *node =
            profile_add_node(profile, i < 2 ? nullptr : profile->nodes[next_random(&seed) % i]);

        for (u32 thread = 0; thread < THREADS; thread++)
            arrput(parts, ((struct footprint_part){node, .tid = by_thread ? thread + 1 : 0}));
    }
    for (u64 left = next_random(&seed) % 600; left; left--) {
        u64 index = next_random(&seed) % arrlenu(parts), thread = index % THREADS, reread = 0;
        struct offset_range range = random_range(&seed);
        bool is_write = next_random(&seed) % 3 == 0, process = thread == THREADS - 1;
        u64 size = range.end - range.start;

        footprint_add(&parts[index], &written[thread], process, BASE + range.start, size, is_write);
        for (u64 at = range.start; at < range.end; at++) {
            reread += !is_write && was_written[thread][at];
            was_written[thread][at] |= is_write;
        }
        for (const struct call_node *node = parts[index].node; node; node = node->parent) {
            for (int merged = 0; merged < 2; merged++) {
                struct model *model = &models[node->id][merged ? 0 : thread + 1];

                expected_ranks += !model->accessed_bytes && merged != by_thread;
                memset(&model->touched[process][range.start], true, size);
                model->accessed_bytes += size;
                model->read_after_write_bytes += reread;
            }
        }
    }
    footprints_sum(profile, parts);
    each (node, profile->nodes)
        assert_footprint(&(*node)->footprint, &models[(*node)->id][0]);
    assert_int_equal(arrlen(profile->footprints), expected_ranks);
    each (rank, profile->footprints)
        assert_footprint(&rank->footprint, &models[rank->node->id][rank->tid]);
    for (int thread = 0; thread < THREADS; thread++)
        byte_set_destroy(&written[thread]);
    profile_destroy(profile);
}

TEST(footprints_equal_those_of_a_flag_for_each_byte)
{
    for (u64 seed = 0; seed < 40; seed++)
        check_random_trace(seed);
}

/* Copying each set up to its caller would take five billion steps for the chain. */
TEST(deep_and_wide_trees)
{
    const u64 count = 100000;

    for (int is_deep = 0; is_deep < 2; is_deep++) {
        struct profile *profile = profile_create();
        AUTO_ARRFREE struct footprint_part *parts = nullptr;

        for (u64 i = 0; i < count; i++) {
            struct footprint_part part = {
                .node =
                    profile_add_node(profile, i ? profile->nodes[is_deep ? i - 1 : 0] : nullptr)};

            byte_set_add(&part.touched, 0, 0, 8);
            byte_set_add(&part.touched, 0, (i + 1) * SET_PAGE, 4);
            arrput(parts, part);
        }
        footprints_sum(profile, parts);
        assert_int_equal(profile->nodes[0]->footprint.bytes, 8 + 4 * count);
        assert_int_equal(profile->nodes[1]->footprint.pages, is_deep ? count : 2);
        profile_destroy(profile);
    }
}

TEST(ranges_cover_the_offsets_and_close_only_short_gaps)
{
    for (u64 round = 0, seed = 1; round < 40; round++) {
        struct data_object object = {.size = MEMORY};
        struct byte_set offsets = {};
        bool touched[MEMORY + 1] = {};
        u64 at = 0, cells[STRIP_CELLS] = {};

        for (u64 left = 1 + round * round; left; left--) {
            u64 start = next_random(&seed) % MEMORY,
                size = 1 + next_random(&seed) % (round % 2 ? 8 : 90);

            size = MIN(size, MEMORY - start);
            byte_set_add(&offsets, left % 2, start, size);
            memset(&touched[start], true, size);
        }
        summarize_offsets(&object, &offsets);
        assert_in_range(arrlen(object.touched.ranges), 1, 256);
        each (range, object.touched.ranges) {
            assert_null(memchr(&touched[at], true, range->start - at));
            assert_true(!at || range->start - at > object.touched.closed_gap);
            assert_true(touched[range->start] && touched[range->end - 1]);
            at = range->start;
            for (u64 gap = 0; at < range->end; at++) {
                gap = touched[at] ? 0 : gap + 1;
                assert_true(gap <= object.touched.closed_gap);
                cells[at / (MEMORY / STRIP_CELLS)] += touched[at];
            }
        }
        assert_null(memchr(&touched[at], true, MEMORY + 1 - at));
        assert_memory_equal(cells, object.touched.cells, sizeof cells);
        arrfree(object.touched.ranges);
        byte_set_destroy(&offsets);
    }
}

TEST(an_address_has_the_name_that_it_had_at_the_time)
{
    enum {
        ADDRESSES = 24,
        TIMES = 40
    };
    static const char *const names[] = {"a", "b", "c"};

    for (u64 round = 0, seed = 1; round < 100; round++) {
        struct mapping_history history = {};
        const char *was[TIMES][ADDRESSES] = {};

        for (u64 time = 1; time < TIMES; time++) {
            u64 start = next_random(&seed) % ADDRESSES;
            struct mapped mapped = {start, start + 1 + next_random(&seed) % (ADDRESSES - start),
                                    time, .name = names[next_random(&seed) % COUNT_OF(names)]};

            history_add(&history, 7, mapped);
            for (u64 at = 0; at < ADDRESSES; at++)
                was[time][at] = at >= start && at < mapped.end ? mapped.name : was[time - 1][at];
        }
        history_fork(&history, 7, 8);
        history_add(&history, 7, (struct mapped){.end = FOREVER, .since = 1});
        for (int question = 0; question < 50; question++) {
            u64 address = next_random(&seed) % ADDRESSES, when = next_random(&seed) % TIMES;
            struct mapped found = history_find(&history, 8, address, when);

            assert_in_range(address, found.start, found.end - 1);
            assert_in_range(when, found.since, found.until - 1);
            for (u64 time = found.since; time < MIN(found.until, TIMES); time++) {
                for (u64 at = found.start; at < MIN(found.end, ADDRESSES); at++)
                    assert_true(!was[time][at] || was[time][at] == found.name);
            }
        }
        history_destroy(&history);
    }
}

int main()
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(footprints_equal_those_of_a_flag_for_each_byte),
        cmocka_unit_test(deep_and_wide_trees),
        cmocka_unit_test(ranges_cover_the_offsets_and_close_only_short_gaps),
        cmocka_unit_test(an_address_has_the_name_that_it_had_at_the_time),
    };

    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
