/*
 * The exports, on made-up profiles. Given a folder and the name of a profile, this writes that
 * profile there in every format, for test_export_readers.py.
 */
#include "tests/unit/unit.h"

#include "bpf/shared/histogram.h"
#include "user/base/clock.h"
#include "user/report/export_tree.h"
#include "user/report/exports.h"
#include "user/report/formats.h"

#define DEEP 100'000

static const char *const awkward_names[] = {
    "quote\"d",    "semi;colon", "new\nline", "back\\slash\\", "{brace}|<b>", "(7) numbered",
    "ends in 123", "#hash",      "&amp;\\N",  "größe",         "bad\xff",     "operator->"};

static struct call_node *add_call(struct profile *profile, struct call_node *parent,
                                  const char *name, u64 random)
{
    struct call_node *node = profile_add_node(profile, parent);

    node->function = profile_string(profile, name);
    node->module = profile_string(profile, "mod\"ule");
    node->site = profile_format(profile, random % 5 ? "a\"b.c:%lu" : "f+0x%lx", 1 + random % 3);
    node->calls = 1 + (random >> 8) % 1000;
    node->self_ns = 1 + (random >> 20) % MILLISECOND;
    node->accesses.reads = (random >> 40) % 10;
    node->counted = true;
    return node;
}

static struct profile *empty_profile()
{
    struct profile *profile = profile_create();

    profile->target_name = profile_string(profile, "tar\"get\\");
    profile->pid = 7;
    profile->duration_ns = SECOND;
    profile->complete = true;
    return profile;
}

static struct profile *random_profile(u64 seed, int contexts, int functions)
{
    struct profile *profile = empty_profile();

    for (int i = 0; i < contexts; i++) {
        u64 function = next_random(&seed) % functions;
        AUTO_FREE char *name = i < 2 ? xasprintf("root%d", i) : xasprintf("f%lu", function);
        struct call_node *parent = i < 2 ? nullptr : profile->nodes[next_random(&seed) % i];

        add_call(profile, parent,
                 i >= 2 && function < COUNT_OF(awkward_names) ? awkward_names[function] : name,
                 next_random(&seed));
    }
    profile_finish(profile);
    return profile;
}

static struct profile *chain(int depth)
{
    struct profile *profile = empty_profile();
    struct call_node *node = nullptr;

    for (int i = 0; i < depth; i++)
        node = add_call(profile, node, i % 2 ? "odd" : "even", 0);
    profile_finish(profile);
    return profile;
}

static struct profile *estimated_profile()
{
    struct profile *profile = empty_profile();
    struct call_node *root = add_call(profile, nullptr, "root", 0), *hot, *unknown;

    hot = add_call(profile, root, "hot", 0);
    unknown = add_call(profile, root, "unknown", 0);
    root->calls = 10;
    arrput(root->latencies, ((struct latency_bucket){histogram_bucket(3 * MICROSECOND), 9}));
    arrput(root->latencies, ((struct latency_bucket){histogram_bucket(20 * SECOND), 1}));
    hot->estimated = true;
    hot->calls = 500;
    hot->self_ns = unknown->self_ns = hot->self_error_ns = MILLISECOND;
    unknown->counted = false;
    unknown->calls = 0;
    profile->complete = false;
    profile->is_sampled = true;
    profile_note(profile, "a \"note\"");
    profile_finish(profile);
    return profile;
}

static void add_lock(struct profile *profile, const char *name, enum lock_kind kind, u32 stack)
{
    struct lock *lock = NEW(struct lock);

    *lock = (struct lock){.kind = kind,
                          .name = profile_string(profile, name),
                          .acquired = 9,
                          .contended = 3,
                          .wait = {.total_ns = 300}};
    arrput(lock->waiters, ((struct lock_user){.stack = stack, .count = 2, .ns = 200}));
    arrput(profile->locks.locks, lock);
}

static struct profile *audit()
{
    static const char *const order[][2] = {{"c", "a\""}, {"a\"", "b"}, {"b", "a\""}};
    struct profile *profile = empty_profile();
    struct named_frame *stack = nullptr;

    profile->is_lock_audit = true;
    for (int i = 0; i < 2; i++)
        arrput(stack, ((struct named_frame){profile_string(profile, i ? "outer" : "inner"),
                                            profile_string(profile, "module"),
                                            profile_format(profile, "a.c:%d", 1 + i)}));
    arrput(profile->locks.stacks, nullptr);
    arrput(profile->locks.stacks, stack);
    add_lock(profile, "a\"", LOCK_MUTEX, 1);
    add_lock(profile, "b", LOCK_RWLOCK, 1);
    add_lock(profile, "b", LOCK_RWLOCK, 0);
    for (size_t i = 0; i < COUNT_OF(order); i++)
        arrput(profile->locks.order,
               ((struct order_edge){profile_string(profile, order[i][0]),
                                    profile_string(profile, order[i][1]), 1, i > 0}));
    return profile;
}

static void send_event(struct event_sink sink, enum trace_event_kind kind, u64 time_ns, u32 tid,
                       u32 depth, const char *function)
{
    sink.write(sink.context, &(struct trace_event){.kind = kind,
                                                   .time_ns = time_ns,
                                                   .pid = 7,
                                                   .tid = tid,
                                                   .depth = depth,
                                                   .context = depth + 1,
                                                   .function = function,
                                                   .count = 2});
}

/* Between 30 and 50 the return of `first` and the call of `second` are lost. */
static void write_lossy_timeline(FILE *out, const struct profile *profile)
{
    struct event_sink sink = timeline_open(out);

    send_event(sink, TRACE_CALL, 10, 8, 0, "first");
    send_event(sink, TRACE_CALL, 20, 8, 1, "child");
    send_event(sink, TRACE_CALL, 25, 9, 0, "other thread");
    send_event(sink, TRACE_UNWIND, 30, 8, 1, "child");
    send_event(sink, TRACE_LOST, 50, 8, 0, nullptr);
    send_event(sink, TRACE_RETURN, 50, 8, 0, "second");
    send_event(sink, TRACE_RETURN, 55, 9, 0, "other thread");
    send_event(sink, TRACE_CALL, 60, 8, 0, "unfinished");
    timeline_close(sink, profile);
}

static int write_everything(const char *name)
{
    static const char *const names[] = {"folded",    "pprof",      "perfetto",   "dot",
                                        "callgrind", "prometheus", "hpctoolkit", "json"};
    struct profile *profile = !strcmp(name, "random")      ? random_profile(1, 300, 30)
                              : !strcmp(name, "wide")      ? random_profile(2, 3000, 1000)
                              : !strcmp(name, "deep")      ? chain(MAX_EXPORTED_FRAMES + 50)
                              : !strcmp(name, "estimated") ? estimated_profile()
                              : !strcmp(name, "audit")     ? audit()
                                                           : empty_profile();
    AUTO_FCLOSE FILE *lossy = fopen("lossy", "w");
    struct error error = {};

    write_lossy_timeline(lossy, profile);
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        const struct format *format = format_named(names[i]);
        AUTO_FCLOSE FILE *out = format->write ? fopen(names[i], "w") : nullptr;

        if (out)
            format->write(out, profile);
        else if (!format->write_folder(names[i], profile, &error))
            fprintf(stderr, "%s\n", error.message);
    }
    profile_destroy(profile);
    return *error.message != '\0';
}

static bool has_ancestor_of_its_name(const struct call_node *node)
{
    for (const struct call_node *above = node->parent; above; above = above->parent) {
        if (above->function == node->function)
            return true;
    }
    return false;
}

TEST(functions_add_up_without_counting_recursion_twice)
{
    for (u64 seed = 0; seed < 40; seed++) {
        struct profile *profile = random_profile(seed, 200, 1 + seed);
        struct export_tree tree = export_tree_create(profile, seed % 2 ? BY_SITE : BY_FUNCTION);

        each (function, tree.functions) {
            u64 calls = 0, total_ns = 0;

            each (node, profile->nodes) {
                if ((*node)->function != function->name)
                    continue;
                calls += (*node)->calls;
                total_ns += has_ancestor_of_its_name(*node) ? 0 : (*node)->total_ns;
            }
            assert_int_equal(function->figures.own[METRIC_CALLS], calls);
            assert_int_equal(function->figures.total[METRIC_TIME], total_ns);
        }
        export_tree_destroy(&tree);
        profile_destroy(profile);
    }
}

static ssize_t count_bytes(void *total, const char *, size_t size)
{
    *(size_t *)total += size;
    return size;
}

TEST(a_deep_tree_takes_neither_stack_nor_a_square_of_room)
{
    void (*const writers[])(FILE *, const struct profile *) = {
        report_folded, report_perfetto, report_dot, report_callgrind, report_prometheus};
    struct profile *profile = chain(DEEP);

    for (size_t i = 0; i < COUNT_OF(writers); i++) {
        size_t size = 0;
        FILE *out = fopencookie(&size, "w", (cookie_io_functions_t){.write = count_bytes});

        writers[i](out, profile);
        fclose(out);
        assert_in_range(size, 1, (size_t)DEEP * MAX_EXPORTED_FRAMES * sizeof "even");
    }
    profile_destroy(profile);
}

int main(int count, char **arguments)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(functions_add_up_without_counting_recursion_twice),
        cmocka_unit_test(a_deep_tree_takes_neither_stack_nor_a_square_of_room),
    };

    if (count == 3)
        return chdir(arguments[1]) || write_everything(arguments[2]);
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
