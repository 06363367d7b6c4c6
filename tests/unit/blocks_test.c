/* Holds the block map against an array that knows the owner of every byte. */
#include "user/analysis/blocks.h"

#include "tests/unit/unit.h"

#define SPACE 8192UL
#define STEPS 20000

struct model {
    u32 owner[SPACE]; /* a number for each piece of a block, or 0 */
    struct block pieces[STEPS * 2 + 1];
    u32 count;
};

static void erase(struct model *model, u64 address)
{
    const struct block *piece = &model->pieces[model->owner[address]];

    memset(&model->owner[piece->start], 0, (piece->end - piece->start) * sizeof(u32));
}

static void paint(struct model *model, struct block block)
{
    if (block.start >= block.end)
        return;
    for (u64 at = block.start; at < block.end; at++)
        erase(model, at);
    model->pieces[++model->count] = block;
    for (u64 at = block.start; at < block.end; at++)
        model->owner[at] = model->count;
}

static void cut(struct model *model, u64 start, u64 end, u64 time_ns)
{
    for (u64 at = start; at < end; at++) {
        struct block head = model->pieces[model->owner[at]], tail = head;

        if (!model->owner[at] || head.born_ns > time_ns)
            continue;
        erase(model, at);
        head.end = start;
        tail.start = end;
        paint(model, head);
        paint(model, tail);
    }
}

static void assert_same(const struct block_map *map, const struct model *model)
{
    for (u64 start = 0, end; start < SPACE; start = end) {
        for (end = start; end < SPACE && model->owner[end] == model->owner[start]; end++)
            continue;
        for (u64 at = start; at < end; at++) {
            struct block found = block_at(map, at);

            assert_int_equal(found.origin, model->pieces[model->owner[at]].origin);
            assert_int_equal(found.start, start);
            assert_int_equal(found.end, end < SPACE ? end : ~0UL);
        }
    }
}

static void take_step(struct block_map *map, struct model *model, u32 step, u64 *seed)
{
    u64 start = next_random(seed) % (SPACE - 100), choice = next_random(seed) % 100;
    u64 end = start + next_random(seed) % (choice % 10 ? 6 : 100);
    u64 time_ns = next_random(seed) % 2 ? step : step / 2;

    if (choice < 70) {
        struct block block = {start, end, step, step, next_random(seed) % 2};

        block_add(map, block);
        paint(model, block);
    } else if (choice < 85) {
        block_remove(map, start, time_ns);
        if (model->pieces[model->owner[start]].born_ns <= time_ns)
            erase(model, start);
    } else {
        blocks_cut(map, start, end, time_ns);
        cut(model, start, end, time_ns);
    }
}

TEST(every_address_has_the_owner_that_the_model_says)
{
    AUTO_FREE struct model *model = NEW(struct model);
    struct block_map map = {}, copy;
    u64 seed = 1;

    for (u32 step = 1; step <= STEPS; step++) {
        take_step(&map, model, step, &seed);
        if (step < 20 || step % 200 == 0)
            assert_same(&map, model);
    }
    assert_true(arrlen(map.runs) > 3);
    copy = blocks_copy(&map);
    blocks_cut(&map, 0, SPACE, STEPS);
    assert_int_equal(arrlen(map.runs), 0);
    assert_same(&copy, model);
    blocks_keep_only_mapped(&copy);
    for (u64 at = 0; at < SPACE; at++) {
        if (!model->pieces[model->owner[at]].is_mapped)
            erase(model, at);
    }
    assert_same(&copy, model);
    blocks_clear(&copy);
    blocks_clear(&map);
}

int main()
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_address_has_the_owner_that_the_model_says),
    };

    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
