/*
 * Prometheus's text format. Series go by name, never by context, pid or address, and their number
 * is bounded. An estimate is marked by a gauge beside it: a label would start a new series.
 */
#include "bpf/shared/histogram.h"
#include "user/base/clock.h"
#include "user/base/containers.h"
#include "user/base/memory.h"
#include "user/report/export_tree.h"
#include "user/report/exports.h"

#include <math.h>

#define MAX_FUNCTIONS 100
#define MAX_LOCKS 100

static const char *const bounds[] = {"1e-06",  "2.5e-06", "5e-06",  "1e-05", "2.5e-05", "5e-05",
                                     "0.0001", "0.00025", "0.0005", "0.001", "0.0025",  "0.005",
                                     "0.01",   "0.025",   "0.05",   "0.1",   "0.25",    "0.5",
                                     "1",      "2.5",     "5",      "10",    "+Inf"};

struct family {
    const char *name, *type, *help;
    bool is_time;
};

#define MAX_FAMILIES 6

/* A function or a lock, with a value for each family of its table. */
struct subject {
    const char *name, *qualifier;
    u64 values[MAX_FAMILIES];
};

struct table {
    const char *name_label, *qualifier_label; /* nullptr for the trace itself */
    struct family families[MAX_FAMILIES];
};

static const struct table trace_table = {
    .families = {
        {"trace_seconds_total", "counter", "How long the trace has run.", true},
        {"lost_events_total", "counter", "Events that were lost.", false},
        {"complete", "gauge", "1 if nothing was lost, skipped or estimated.", false},
        {"omitted_functions", "gauge", "Functions that took too little time to be listed.", false},
        {"omitted_locks", "gauge", "Locks that were waited for too little to be listed.", false},
    }};

static const struct table function_table = {
    "function",
    "module",
    {
        {"function_calls_total", "counter", "Calls of the function.", false},
        {"function_seconds_total", "counter", "Time in the function and its callees.", true},
        {"function_self_seconds_total", "counter", "Time in the function itself.", true},
        {"function_error_seconds", "gauge", "How far its time with callees may be off.", true},
        {"function_reads_total", "counter", "Its own reads, sampled unless exact.", false},
        {"function_estimated", "gauge", "1 if the function's calls are an estimate.", false},
    }};

enum lock_family {
    LOCK_WAITED,
    LOCK_HELD,
    LOCK_ACQUIRED,
    LOCK_CONTENDED,
    LOCK_LONGEST_WAIT,
    LOCK_ESTIMATED
};

static const struct table lock_table = {
    "lock",
    "kind",
    {
        {"lock_wait_seconds_total", "counter", "Time spent waiting for the lock.", true},
        {"lock_hold_seconds_total", "counter", "Time for which the lock was held.", true},
        {"lock_acquisitions_total", "counter", "How often the lock was taken.", false},
        {"lock_waits_total", "counter", "How often a thread had to wait for the lock.", false},
        {"lock_longest_wait_seconds", "gauge", "The longest wait for the lock.", true},
        {"lock_estimated", "gauge", "1 if the lock's figures are estimates.", false},
    }};

struct exposition {
    FILE *out;
    const struct profile *profile;
};

static void put_label(FILE *out, const char *before, const char *name, const char *value)
{
    fprintf(out, "%s%s=\"", before, name);
    for (; *value; value++) {
        if (*value == '"' || *value == '\\')
            fputc('\\', out);
        fputc(*value, out);
    }
    fputc('"', out);
}

static void put_family(FILE *out, struct family family)
{
    fprintf(out, "# HELP fnbpf_%s %s\n# TYPE fnbpf_%s %s\n", family.name, family.help, family.name,
            family.type);
}

/* Leaves the labels open. */
static void begin_series(struct exposition to, const char *name, const struct table *table,
                         const struct subject *subject)
{
    fprintf(to.out, "fnbpf_%s", name);
    put_label(to.out, "{", "target", to.profile->target_name ?: "");
    if (table->name_label) {
        put_label(to.out, ",", table->name_label, subject->name);
        put_label(to.out, ",", table->qualifier_label, subject->qualifier);
    }
}

static void end_series(FILE *out, u64 value, bool is_time)
{
    if (is_time)
        fprintf(out, "} %lu.%09lu\n", value / SECOND, value % SECOND);
    else
        fprintf(out, "} %lu\n", value);
}

static void put_table(struct exposition to, const struct table *table,
                      const struct subject *subjects, size_t count)
{
    for (int i = 0; count && i < MAX_FAMILIES && table->families[i].name; i++) {
        put_family(to.out, table->families[i]);
        for (size_t row = 0; row < count; row++) {
            begin_series(to, table->families[i].name, table, &subjects[row]);
            end_series(to.out, subjects[row].values[i], table->families[i].is_time);
        }
    }
}

static void put_histogram(struct exposition to, const struct subject *function)
{
    double counts[COUNT_OF(bounds)] = {}, count = 0, sum_ns = 0;

    each (root, to.profile->roots) {
        size_t bound = 0;

        if ((*root)->function != function->name || (*root)->module != function->qualifier)
            continue;
        each (bucket, (*root)->latencies) {
            double ns = (double)histogram_value(bucket->index);

            while (ns / SECOND > strtod(bounds[bound], nullptr))
                bound++;
            counts[bound] += bucket->count;
            sum_ns += bucket->count * ns;
        }
    }
    for (size_t bound = 0; bound < COUNT_OF(bounds); bound++) {
        count += counts[bound];
        begin_series(to, "call_duration_seconds_bucket", &function_table, function);
        put_label(to.out, ",", "le", bounds[bound]);
        end_series(to.out, llround(count), false);
    }
    begin_series(to, "call_duration_seconds_sum", &function_table, function);
    end_series(to.out, llround(sum_ns), true);
    begin_series(to, "call_duration_seconds_count", &function_table, function);
    end_series(to.out, llround(count), false);
}

/* Returns how many were left out. */
static size_t put_functions(struct exposition to)
{
    struct export_tree tree = export_tree_create(to.profile, BY_FUNCTION);
    AUTO_ARRFREE u32 *chosen = export_heaviest_functions(&tree, MAX_FUNCTIONS);
    AUTO_ARRFREE struct subject *subjects = nullptr;
    size_t roots = 0, omitted = arrlenu(tree.functions) - 1 - arrlenu(chosen);

    each (id, chosen) {
        const struct export_function *function = &tree.functions[*id];
        const struct export_figures *figures = &function->figures;
        struct subject subject = {function->name,
                                  function->module,
                                  {figures->own[METRIC_CALLS], figures->total[METRIC_TIME],
                                   figures->own[METRIC_TIME], figures->total_error_ns,
                                   figures->own[METRIC_READS], figures->estimated}};

        arrput(subjects, subject);
        roots += function->is_root;
    }
    put_table(to, &function_table, subjects, arrlenu(subjects));
    if (roots)
        put_family(to.out, (struct family){"call_duration_seconds", "histogram",
                                           "Outermost calls of a root that ended.", true});
    for (size_t i = 0; i < roots; i++)
        put_histogram(to, &subjects[i]);
    export_tree_destroy(&tree);
    return omitted;
}

static int compare_lock_series(const void *left, const void *right)
{
    const u64 *a = ((const struct subject *)left)->values;
    const u64 *b = ((const struct subject *)right)->values;

    return COMPARE(b[LOCK_WAITED], a[LOCK_WAITED]) ?: COMPARE(b[LOCK_HELD], a[LOCK_HELD]);
}

/* Locks of one name are one series, whatever their process. Returns how many were left out. */
static size_t put_locks(struct exposition to)
{
    AUTO_ARRFREE struct subject *subjects = nullptr;
    struct numbering *numbers = nullptr;
    size_t shown;

    each (entry, to.profile->locks.locks) {
        const struct lock *lock = *entry;
        bool is_new;
        u32 row = number_of(&numbers, (u64)lock_stable_name(lock), lock->kind, &is_new) - 1;
        u64 *values;

        if (is_new)
            arrput(subjects,
                   ((struct subject){lock_stable_name(lock), lock_kind_name(lock->kind), {}}));
        values = subjects[row].values;
        values[LOCK_WAITED] += lock->wait.total_ns;
        values[LOCK_HELD] += lock->hold.total_ns;
        values[LOCK_ACQUIRED] += lock->acquired;
        values[LOCK_CONTENDED] += lock->contended;
        values[LOCK_LONGEST_WAIT] = MAX(values[LOCK_LONGEST_WAIT], lock->wait.max_ns);
        values[LOCK_ESTIMATED] |= lock->estimated;
    }
    hmfree(numbers);
    arrsort(subjects, compare_lock_series);
    shown = MIN(arrlenu(subjects), MAX_LOCKS);
    put_table(to, &lock_table, subjects, shown);
    return arrlenu(subjects) - shown;
}

static void put_findings(struct exposition to)
{
    u64 counts[FINDING_KINDS] = {};

    each (finding, to.profile->locks.findings)
        counts[finding->kind]++;
    put_family(to.out,
               (struct family){"lock_findings", "gauge", "What the lock audit found.", false});
    for (int kind = 0; kind < FINDING_KINDS; kind++) {
        begin_series(to, "lock_findings", &trace_table, nullptr);
        put_label(to.out, ",", "kind", finding_kind_name(kind));
        end_series(to.out, counts[kind], false);
    }
}

void report_prometheus(FILE *out, const struct profile *profile)
{
    struct exposition to = {out, profile};
    size_t omitted_functions = profile->is_lock_audit ? 0 : put_functions(to);
    size_t omitted_locks = put_locks(to);
    struct subject trace = {.values = {profile->duration_ns, profile->lost_events,
                                       profile->complete, omitted_functions, omitted_locks}};

    if (profile->is_lock_audit)
        put_findings(to);
    put_table(to, &trace_table, &trace, 1);
    put_family(out, (struct family){"overhead_ratio", "gauge",
                                    "The share of a thread's time that tracing took.", false});
    begin_series(to, "overhead_ratio", &trace_table, nullptr);
    fprintf(out, "} %.4f\n", profile->overhead);
}
