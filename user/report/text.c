/* The report for people: the answer first, estimates marked, and the next step last. */
#include "user/base/text.h"
#include "user/base/containers.h"
#include "user/base/memory.h"
#include "user/report/text_calls.h"
#include "user/report/text_locks.h"
#include "user/report/text_memory.h"
#include "user/report/text_tree.h"

#include <string.h>

/* Where the error is larger than the figure, only an upper bound is worth showing. */
static struct short_text latency(u64 ns, u64 error_ns, struct text_marks *marks)
{
    struct short_text text = marked_duration(error_ns > ns ? ns + error_ns : ns, error_ns, marks);

    if (error_ns > ns)
        text.text[0] = '<';
    return text;
}

static void print_root(FILE *out, const struct profile *profile, const struct call_node *root,
                       struct text_layout layout, struct text_marks *marks)
{
    const struct traced_thread *thread = traced_thread(profile, root->tid);
    u64 error_ns = root->latency_error_ns;
    double total = (double)MAX(root->total_ns, root->blocked_ns + root->preempted_ns);

    fprintf(out, "%s  in %s (%u)", root->function, profile->target_name, root->pid ?: profile->pid);
    if (root->tid)
        fprintf(out, " thread %u%s%s", root->tid, thread ? " " : "", thread ? thread->name : "");
    fprintf(out, "   %s   %s%s call%s", text_duration(profile->duration_ns).text,
            root->estimated ? "~" : "", text_count(root->calls).text, root->calls == 1 ? "" : "s");
    if (root->estimated && root->calls_max == UNBOUNDED)
        fprintf(out, " (at least %s)", text_count(root->calls_min).text);
    else if (root->estimated)
        fprintf(out, " (%s to %s)", text_count(root->calls_min).text,
                text_count(root->calls_max).text);
    fprintf(out, "   overhead %s%.1f%%\n", profile->is_sampled ? "~" : "", profile->overhead * 100);
    if (root->timed_calls)
        fprintf(out, "p50 %s   p99 %s   max %s%s", latency(root->p50_ns, error_ns, marks).text,
                latency(root->p99_ns, error_ns, marks).text,
                latency(root->max_ns, error_ns, marks).text,
                root->estimated ? " (of the calls seen)" : "");
    else if (root->calls)
        fputs("No call was timed to its end.", out);
    if (total > 0)
        fprintf(out, "      running %s  blocked %s  preempted %s",
                text_percent(total - (double)(root->blocked_ns + root->preempted_ns), total).text,
                text_percent((double)root->blocked_ns, total).text,
                text_percent((double)root->preempted_ns, total).text);
    fputc('\n', out);
    if (root->calls) {
        if (profile->has_footprints)
            print_root_footprint(out, root);
        fputc('\n', out);
        print_tree(out, profile, root, layout, marks);
        fputc('\n', out);
    }
}

/* The program's own callee that took longest, if that matters; else the root. */
static const struct call_node *worth_a_look(const struct profile *profile)
{
    const struct call_node *root = profile->roots ? profile->roots[0] : nullptr;

    each (child, root ? root->children : nullptr) {
        if ((*child)->total_ns > root->total_ns / 10 && (*child)->module == root->module)
            return *child;
    }
    return root && root->calls ? root : nullptr;
}

static void print_footer(FILE *out, const struct profile *profile, const struct text_marks *marks)
{
    const struct call_node *next = worth_a_look(profile);

    print_notes_and_marks(out, profile, marks);
    if (next) {
        AUTO_FREE char *function = text_shell_word(next->function);

        fprintf(out, "Next: fnbpf -f %s %s%s%s\n", function,
                profile->has_footprints               ? "--footprint "
                : profile->read_source == READS_EXACT ? "--reads=exact "
                                                      : "",
                next->parent ? "" : "--events -n 1 ", profile->target_arguments);
    }
}

void report_text(FILE *out, const struct profile *profile, struct text_layout layout)
{
    struct text_marks marks = {.cycles_per_second = layout.cycles ? profile->cycles_per_second : 0};

    each (root, profile->roots)
        print_root(out, profile, *root, layout, &marks);
    print_root_calls(out, profile, layout, &marks);
    print_memory(out, profile, layout, &marks);
    (profile->is_lock_audit ? print_lock_audit : print_lock_list)(out, profile, layout, &marks);
    if (!profile->is_lock_audit && !profile->locks.findings &&
        (profile->objects || profile->locks.locks))
        fputc('\n', out);
    print_footer(out, profile, &marks);
}
