/* Two traces seldom have as many calls of the root, so functions are compared per root call. */
#include "user/base/containers.h"
#include "user/base/memory.h"
#include "user/base/text.h"
#include "user/report/flat.h"
#include "user/report/json_output.h"
#include "user/report/text_parts.h"

#include <math.h>
#include <string.h>

#define MAX_ROWS 20
#define FIGURE_WIDTH 11

static const char *const side_names[] = {"before", "after"};

/* One function, root or lock. A side that lacks it has zeros or nullptr. */
struct change {
    char *key;
    const char *name, *module;
    struct flat_function functions[SIDES];
    const struct call_node *roots[SIDES];
    struct lock_totals {
        u64 acquired, contended, wait_ns, hold_ns;
        bool estimated;
    } locks[SIDES];
    double change_ns, error_ns; /* in self or waiting time, per root call */
};

struct diff {
    const struct profile *const *profiles;
    double root_calls[SIDES];
    bool is_per_second; /* an audit of all locks has no root calls to go by */
    struct change *roots, *functions, *locks;
};

static struct change *change_of(struct change **changes, const char *name, const char *module)
{
    AUTO_FREE char *key = concat(module, "\n", name, nullptr);

    if (!*changes)
        sh_new_arena(*changes);
    if (shgeti(*changes, key) < 0)
        shputs(*changes, ((struct change){.key = key, .name = name, .module = module}));
    return shgetp(*changes, key);
}

static double scaled(const struct diff *diff, enum side side, u64 figure)
{
    double units = diff->is_per_second ? (double)diff->profiles[side]->duration_ns / 1e9
                                       : diff->root_calls[side];

    return units > 0 ? (double)figure / units : 0;
}

static void add_lock(struct diff *diff, enum side side, const struct lock *lock)
{
    struct lock_totals *totals = &change_of(&diff->locks, lock_stable_name(lock), "")->locks[side];

    totals->acquired += lock->acquired;
    totals->contended += lock->contended;
    totals->wait_ns += lock->wait.total_ns;
    totals->hold_ns += lock->hold.total_ns;
    totals->estimated |= lock->estimated;
}

static int compare_changes(const void *left, const void *right)
{
    const struct change *a = left, *b = right;

    return COMPARE(fabs(b->change_ns), fabs(a->change_ns)) ?: strcmp(a->key, b->key);
}

/* It can no longer be searched after this. */
static void sort_changes(struct change *changes)
{
    if (changes)
        qsort(changes, shlenu(changes), sizeof *changes, compare_changes);
}

static struct diff compare_profiles(const struct profile *const *profiles)
{
    struct diff diff = {.profiles = profiles,
                        .is_per_second = !profiles[BEFORE]->roots || !profiles[AFTER]->roots};

    for (enum side side = BEFORE; side < SIDES; side++) {
        AUTO_ARRFREE struct flat_function *functions = flatten(profiles[side]);

        each (root, profiles[side]->roots) {
            struct change *change = change_of(&diff.roots, (*root)->function, (*root)->module);

            diff.root_calls[side] += (double)(*root)->calls;
            change->roots[side] = change->roots[side] ?: *root;
        }
        each (flat, functions)
            change_of(&diff.functions, flat->function, flat->module)->functions[side] = *flat;
        each (lock, profiles[side]->locks.locks)
            add_lock(&diff, side, *lock);
    }
    for (struct change *at = diff.functions; at && at < diff.functions + shlen(diff.functions);
         at++) {
        at->change_ns = scaled(&diff, AFTER, at->functions[AFTER].self_ns) -
                        scaled(&diff, BEFORE, at->functions[BEFORE].self_ns);
        at->error_ns = scaled(&diff, AFTER, at->functions[AFTER].self_error_ns) +
                       scaled(&diff, BEFORE, at->functions[BEFORE].self_error_ns);
    }
    for (struct change *at = diff.locks; at && at < diff.locks + shlen(diff.locks); at++)
        at->change_ns = scaled(&diff, AFTER, at->locks[AFTER].wait_ns) -
                        scaled(&diff, BEFORE, at->locks[BEFORE].wait_ns);
    sort_changes(diff.functions);
    sort_changes(diff.locks);
    return diff;
}

static void diff_destroy(struct diff *diff)
{
    shfree(diff->roots);
    shfree(diff->functions);
    shfree(diff->locks);
}

static u64 whole_ns(double ns)
{
    return (u64)fmin(fabs(ns) + 0.5, 1e19);
}

static void print_time(FILE *out, double ns, double error_ns, struct text_marks *marks)
{
    print_padded(out, marked_duration(whole_ns(ns), whole_ns(error_ns), marks).text, FIGURE_WIDTH);
}

static void print_change(FILE *out, double change_ns, double error_ns)
{
    AUTO_FREE char *text = concat(error_ns > fabs(change_ns) ? "(" : "", change_ns < 0 ? "-" : "+",
                                  text_duration(whole_ns(change_ns)).text,
                                  error_ns > fabs(change_ns) ? ")" : " ", nullptr);

    print_padded(out, text, FIGURE_WIDTH + 2);
}

static void print_rate(FILE *out, double rate, bool estimated, bool is_known)
{
    AUTO_FREE char *text = !is_known     ? xstrdup("?")
                           : rate >= 100 ? call_count(whole_ns(rate), estimated)
                                         : xasprintf("%s%.3g", estimated ? "~" : "", rate);

    print_padded(out, text, FIGURE_WIDTH);
}

static u64 latency_figure(const struct call_node *root, size_t index)
{
    return (u64[]){root->total_ns / MAX(root->calls, 1), root->p50_ns, root->p99_ns,
                   root->max_ns}[index];
}

static void print_root(FILE *out, const struct change *change, struct text_marks *marks)
{
    static const char *const names[] = {"mean", "p50", "p99", "max"};
    const struct call_node *const *roots = change->roots;

    if (!roots[BEFORE] || !roots[AFTER]) {
        fprintf(out, "%s  is a root only %s\n\n", change->name, side_names[!roots[BEFORE]]);
        return;
    }
    fprintf(out, "%s\n          before      after      change\ncalls", change->name);
    for (enum side side = BEFORE; side < SIDES; side++) {
        print_rate(out, (double)roots[side]->calls, roots[side]->estimated, true);
        marks->estimated_count |= roots[side]->estimated;
    }
    fputc('\n', out);
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        double ns[SIDES], error_ns = 0;

        if (i ? !roots[BEFORE]->timed_calls || !roots[AFTER]->timed_calls
              : !roots[BEFORE]->calls || !roots[AFTER]->calls)
            break;
        print_padded(out, names[i], -5);
        for (enum side side = BEFORE; side < SIDES; side++) {
            u64 own_error_ns = i ? roots[side]->latency_error_ns
                                 : roots[side]->total_error_ns / roots[side]->calls;

            ns[side] = (double)latency_figure(roots[side], i);
            error_ns += (double)own_error_ns;
            print_time(out, ns[side], (double)own_error_ns, marks);
        }
        print_change(out, ns[AFTER] - ns[BEFORE], error_ns);
        if (ns[BEFORE] > 0 && fabs(ns[AFTER] - ns[BEFORE]) >= error_ns)
            fprintf(out, " %+.0f%%", 100 * (ns[AFTER] / ns[BEFORE] - 1));
        fputc('\n', out);
    }
    fputc('\n', out);
}

static void print_function(FILE *out, const struct diff *diff, const struct change *change,
                           struct text_marks *marks)
{
    const struct flat_function *flat = change->functions;
    AUTO_FREE char *name = abbreviated(change->name);

    for (enum side side = BEFORE; side < SIDES; side++)
        print_time(out, scaled(diff, side, flat[side].self_ns),
                   scaled(diff, side, flat[side].self_error_ns), marks);
    print_change(out, change->change_ns, change->error_ns);
    for (enum side side = BEFORE; side < SIDES; side++) {
        bool is_known = flat[side].counted || !flat[side].contexts;

        print_rate(out, scaled(diff, side, flat[side].calls), flat[side].estimated, is_known);
        marks->estimated_count |= flat[side].estimated;
        marks->unknown_count |= !is_known;
    }
    fprintf(out, "  %s%s\n", name,
            !flat[BEFORE].contexts  ? "  (new)"
            : !flat[AFTER].contexts ? "  (gone)"
                                    : "");
}

static void print_lock(FILE *out, const struct diff *diff, const struct change *change,
                       struct text_marks *marks)
{
    const struct lock_totals *locks = change->locks;

    for (enum side side = BEFORE; side < SIDES; side++) {
        double wait_ns = scaled(diff, side, locks[side].wait_ns);

        print_time(out, wait_ns, locks[side].estimated ? wait_ns : 0, marks);
    }
    print_change(out, change->change_ns, 0);
    for (enum side side = BEFORE; side < SIDES; side++) {
        print_rate(out, scaled(diff, side, locks[side].acquired), locks[side].estimated, true);
        marks->estimated_count |= locks[side].estimated;
    }
    fprintf(out, "  %s\n", change->name);
}

static void print_table(FILE *out, const struct diff *diff, bool of_locks,
                        struct text_layout layout, struct text_marks *marks)
{
    const struct change *changes = of_locks ? diff->locks : diff->functions;
    ptrdiff_t count = shlen(changes), shown = layout.every_row ? count : MIN(count, MAX_ROWS);
    const char *unit = diff->is_per_second ? "second" : "root call";

    if (!count)
        return;
    fprintf(out, "     %s per %-*s%s per %s\n", of_locks ? "wait time" : "self time", 21, unit,
            of_locks ? "taken" : "calls", unit);
    fprintf(out, "     before      after      change      before      after  %s\n",
            of_locks ? "lock" : "function");
    for (ptrdiff_t i = 0; i < shown; i++)
        (of_locks ? print_lock : print_function)(out, diff, &changes[i], marks);
    if (shown < count)
        fprintf(out, "%59s… %s more\n", "", text_count(count - shown).text);
    marks->hidden_rows |= shown < count;
    fputc('\n', out);
}

void report_diff_text(FILE *out, const struct profile *const *profiles, struct text_layout layout)
{
    struct diff diff = compare_profiles(profiles);
    struct text_marks marks = {};

    for (ptrdiff_t i = 0; i < shlen(diff.roots); i++)
        print_root(out, &diff.roots[i], &marks);
    print_table(out, &diff, false, layout, &marks);
    print_table(out, &diff, true, layout, &marks);
    for (enum side side = BEFORE; side < SIDES; side++) {
        each (note, profiles[side]->notes)
            fprintf(out, "Note, %s: %s.\n", side_names[side], *note);
    }
    print_notes_and_marks(out, &(struct profile){}, &marks);
    fputs("A change in brackets is smaller than the error of the measurement.\n", out);
    diff_destroy(&diff);
}

static void write_root(FILE *out, const struct change *change, enum side side)
{
    const struct call_node *root = change->roots[side];

    if (root)
        fprintf(out,
                "{\"calls\":%lu,\"estimated\":%s,\"total_ns\":%lu,\"timed_calls\":%lu,"
                "\"p50_ns\":%lu,\"p99_ns\":%lu,\"max_ns\":%lu,\"latency_error_ns\":%lu}",
                root->calls, boolean(root->estimated), root->total_ns, root->timed_calls,
                root->p50_ns, root->p99_ns, root->max_ns, root->latency_error_ns);
    else
        fputs("null", out);
}

static void write_function(FILE *out, const struct change *change, enum side side)
{
    fputs(change->functions[side].contexts ? "{" : "null", out);
    if (!change->functions[side].contexts)
        return;
    write_flat_figures(out, &change->functions[side]);
    fputc('}', out);
}

static void write_lock(FILE *out, const struct change *change, enum side side)
{
    const struct lock_totals *lock = &change->locks[side];

    fprintf(out,
            "{\"acquired\":%lu,\"contended\":%lu,\"wait_ns\":%lu,\"hold_ns\":%lu,\"estimated\":%s}",
            lock->acquired, lock->contended, lock->wait_ns, lock->hold_ns,
            boolean(lock->estimated));
}

static void write_changes(struct json *json, const char *name, const struct change *changes,
                          void (*write_side)(FILE *, const struct change *, enum side))
{
    fprintf(json->out, ",\n\"%s\":[", name);
    for (const struct change *at = changes; at && at < changes + shlen(changes); at++) {
        fputs(separator(at, changes), json->out);
        if (write_side == write_lock)
            fprintf(json->out, "{\"name\":%s", quoted(json, at->name));
        else
            fprintf(json->out, "{\"function\":%s,\"module\":%s", quoted(json, at->name),
                    quoted(json, at->module));
        if (write_side != write_root)
            fprintf(json->out, ",\"change_ns\":%.1f,\"error_ns\":%.1f", at->change_ns,
                    at->error_ns);
        for (enum side side = BEFORE; side < SIDES; side++) {
            fprintf(json->out, ",\"%s\":", side_names[side]);
            write_side(json->out, at, side);
        }
        fputc('}', json->out);
    }
    fputc(']', json->out);
}

void report_diff_json(FILE *out, const struct profile *const *profiles)
{
    struct diff diff = compare_profiles(profiles);
    struct json json = {.out = out};

    fprintf(out, "{\"schema\":1,\"per\":\"%s\"", diff.is_per_second ? "second" : "root_call");
    for (enum side side = BEFORE; side < SIDES; side++) {
        fprintf(out, ",\n\"%s\":{\"root_calls\":%.0f,", side_names[side], diff.root_calls[side]);
        write_trace_summary(&json, profiles[side]);
        fputc('}', out);
    }
    write_changes(&json, "roots", diff.roots, write_root);
    write_changes(&json, "functions", diff.functions, write_function);
    write_changes(&json, "locks", diff.locks, write_lock);
    fputs("}\n", out);
    json_strings_destroy(json.strings);
    diff_destroy(&diff);
}
