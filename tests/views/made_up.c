/*
 * Shows a profile that no short trace would give: made_up html|tui odd|wide|deep [CONTEXTS].
 * `odd` has awkward names, estimates and every optional part.
 */
#include "bpf/shared/histogram.h"
#include "user/base/clock.h"
#include "user/base/containers.h"
#include "user/base/memory.h"
#include "user/report/html.h"
#include "user/tui/tui.h"

#include <string.h>

#define MARKUP "</script><img src=x><!--<script>&amp;\"'\\"

static struct profile *profile;

static const char *text(const char *string)
{
    return profile_string(profile, string);
}

static struct call_node *add(struct call_node *parent, const char *name, u64 calls, u64 self_ns)
{
    struct call_node *node = profile_add_node(profile, parent);

    node->function = text(name);
    node->module = text("made_up");
    node->site = parent ? profile_format(profile, "file.c:%u", node->id) : text("");
    node->calls = calls;
    node->counted = true;
    node->self_ns = self_ns;
    return node;
}

static void add_locks()
{
    static const char *const names[] = {("lock" MARKUP), "ledger", "journal"};
    struct lock_profile *locks = &profile->locks;
    struct finding inversion = {.kind = FINDING_INVERSION, .count = 1};

    arrput(locks->stacks, nullptr);
    arrput(locks->stacks, nullptr);
    arrput(locks->stacks[1],
           ((struct named_frame){text("frame" MARKUP), text("m"), text("f.c:1")}));
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        struct lock *lock = NEW(struct lock);

        *lock = (struct lock){.name = text(names[i]), .acquired = 10, .wait.total_ns = 3000 - i};
        arrput(lock->waiters, ((struct lock_user){.stack = 1, .count = 2, .ns = 3000 - i}));
        arrput(locks->locks, lock);
    }
    for (u32 i = 0; i < 2; i++) {
        const struct lock *held = locks->locks[i], *taken = locks->locks[!i];

        arrput(inversion.steps, ((struct finding_step){1, 7 + i, held, taken, 1, 1}));
        arrput(locks->order, ((struct order_edge){held->name, taken->name, 1, true}));
    }
    arrput(locks->order, ((struct order_edge){text("ledger"), text("journal"), 1, false}));
    arrput(locks->findings, inversion);
}

static void add_slow_call()
{
    struct slow_call call = {.tid = 7, .duration_ns = 9 * MILLISECOND, .typical_ns = MILLISECOND};

    call.blocked_ns = 3 * MILLISECOND;
    call.culprit = 1;
    arrput(call.tree, ((struct slow_node){text("root"), text("m"), text(""), 0, 1, 9000000, 0, 9}));
    arrput(call.tree,
           ((struct slow_node){text("slow" MARKUP), text("m"), text(""), 1, 1, 8, 8, 1}));
    arrput(call.waits, ((struct slow_wait){text("futex"), text("ledger"), 1, call.blocked_ns}));
    arrput(call.arguments, ((struct named_value){text("path"), text(MARKUP), VALUE_STRING}));
    arrput(profile->root_calls.slowest, call);
}

static void make_odd(struct call_node *root)
{
    struct call_node *guessed = add(root, "guessed", 123456, 20 * MILLISECOND);
    struct data_object object = {.name = text("object" MARKUP), .accesses.reads = 100};

    add(add(root, MARKUP, 1, 30 * MILLISECOND), "日本語の関数の長い名前", 2, 10 * MILLISECOND);
    add(root, "\033[2J\033]0;title\a", 3, 15 * MILLISECOND);
    add(guessed, "sampled", 0, 5 * MILLISECOND)->counted = false;
    guessed->estimated = true;
    guessed->self_error_ns = 10 * MILLISECOND;
    guessed->accesses.reads = profile->accesses.reads = 100;
    profile->target_name = text("target" MARKUP);
    profile->read_source = READS_TIMER;
    profile_note(profile, "note" MARKUP);
    arrput(profile->objects, object);
    for (u64 i = 0; i < 100; i++)
        arrput(profile->read_samples,
               ((struct read_sample){i * SECOND / 100, i * 64, object.name}));
    add_locks();
    add_slow_call();
}

int main(int argc, char **argv)
{
    long contexts = argc > 3 ? strtol(argv[3], nullptr, 10) : 0;
    struct error error = {""};
    struct call_node *root;

    profile = profile_create();
    profile->target_name = profile->target_arguments = text("made_up");
    profile->duration_ns = SECOND;
    root = add(nullptr, "root", 100, 20 * MILLISECOND);
    root->timed_calls = 100;
    root->p50_ns = root->p99_ns = root->max_ns = MILLISECOND;
    arrput(root->latencies, ((struct latency_bucket){histogram_bucket(MILLISECOND), 100}));
    if (!strcmp(argv[2], "odd"))
        make_odd(root);
    for (long i = 1; i < contexts; i++)
        add(profile->nodes[strcmp(argv[2], "deep") ? (i - 1) / 6 : i - 1],
            profile_format(profile, "function_%ld_", i), i, 1000 + i * 7919 % 100000);
    profile_finish(profile);
    if (!strcmp(argv[1], "html"))
        report_html(stdout, profile);
    else if (!tui_browse(profile, (struct text_layout){}, &error))
        fprintf(stderr, "%s\n", error.message);
    profile_destroy(profile);
    return error.message[0] ? EXIT_FAILURE : EXIT_SUCCESS;
}
