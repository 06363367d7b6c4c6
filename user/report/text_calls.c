#include "user/report/text_calls.h"

#include "user/base/containers.h"
#include "user/base/memory.h"
#include "user/base/text.h"
#include "user/report/values.h"

#include <string.h>

#define DURATION_WIDTH 9
#define DETAIL_INDENT (HEADING_WIDTH + DURATION_WIDTH + 2)
#define CALLS_WITH_A_TREE 3
#define SMALLEST_SHARE 0.1 /* of a call, for a row or a wait */
#define MAX_TREE_ROWS 12
#define OUT_OF_THE_ORDINARY 2 /* times the median */
#define WORTH_A_LINE_NS 20000

const struct traced_thread *traced_thread(const struct profile *profile, u32 tid)
{
    each (thread, profile->root_calls.threads) {
        if (thread->tid == tid)
            return thread;
    }
    return nullptr;
}

static bool has_several_roots(const struct profile *profile)
{
    each (root, profile->roots) {
        if ((*root)->function != profile->roots[0]->function)
            return true;
    }
    return false;
}

static bool matters(const struct slow_call *call, u64 ns)
{
    return (double)ns >= (double)call->duration_ns * SMALLEST_SHARE;
}

static void print_states(FILE *out, const struct slow_call *call)
{
    double whole = (double)call->duration_ns;

    fprintf(out, "running %s", text_percent((double)slow_call_running_ns(call), whole).text);
    if (matters(call, call->blocked_ns))
        fprintf(out, "  blocked %s", text_percent((double)call->blocked_ns, whole).text);
    each (wait, call->waits) {
        if (matters(call, wait->ns))
            fprintf(out, "%s %s %s", wait == call->waits ? "" : ",", wait->lock ? "on" : "in",
                    wait->lock ?: wait->system_call ?: "a fault or trap");
    }
    if (matters(call, call->preempted_ns))
        fprintf(out, "  preempted %s", text_percent((double)call->preempted_ns, whole).text);
}

static struct short_text time_in_call(const struct slow_call *call, const struct slow_node *node,
                                      struct text_marks *marks)
{
    bool is_rough = node->depth ? call->tree_is_sampled : call->estimated;

    return marked_duration(node->total_ns, is_rough ? node->total_ns : 0, marks);
}

static struct short_text typical_time(const struct slow_node *node, const struct text_marks *marks)
{
    return node->typical_ns ? shown_duration(node->typical_ns, marks) : (struct short_text){"none"};
}

/* As much of the way to it as fits, with the start left out first. */
static void print_culprit(FILE *out, const struct slow_call *call, struct text_layout layout,
                          struct text_marks *marks)
{
    AUTO_ARRFREE const struct slow_node **path = slow_call_culprit_path(call);
    const struct slow_node *culprit = arrlast(path);
    AUTO_FREE char *way = abbreviated(culprit->function);
    AUTO_FREE char *figures =
        xasprintf("  %s, typically %s", time_in_call(call, culprit, marks).text,
                  typical_time(culprit, marks).text);
    int room = layout.columns - DETAIL_INDENT - text_width(figures) - text_width("in … ›  ");

    for (ptrdiff_t i = arrlen(path) - 2; i > 0; i--) {
        AUTO_FREE char *name = abbreviated(path[i]->function);
        bool fits = text_width(way) + text_width(name) + 3 <= room;

        way = reconcat(way, fits ? name : "…", " › ", way, nullptr);
        if (!fits)
            break;
    }
    fprintf(out, "%*sin %s%s\n", DETAIL_INDENT, "", way, figures);
}

/* A row that rests on a few samples says little. */
static bool deserves_a_row(const struct slow_call *call, const struct slow_node *node)
{
    return node->total_ns >= call->tree[call->culprit].total_ns / (call->culprit ? 1 : 2) ||
           (matters(call, node->total_ns) &&
            (!call->samples || node->total_ns > call->duration_ns / call->samples * 7 / 2));
}

static void print_slow_tree(FILE *out, const struct slow_call *call, struct text_layout layout,
                            struct text_marks *marks)
{
    int rows = 0;

    each (node, call->tree) {
        AUTO_FREE char *name = nullptr;

        if (!node->depth || (!layout.every_row && !deserves_a_row(call, node)))
            continue;
        if (rows++ == MAX_TREE_ROWS && !layout.every_row) {
            marks->hidden_rows = true;
            fprintf(out, "%*s…\n", DETAIL_INDENT, "");
            return;
        }
        name = abbreviated(node->function);
        fprintf(out, "%*s", HEADING_WIDTH, "");
        print_padded(out, time_in_call(call, node, marks).text, DURATION_WIDTH);
        fprintf(out, "  %*s└ %s", 2 * (int)(node->depth - 1), "", name);
        if (node->calls > 1)
            fprintf(out, " ×%s", text_count(node->calls).text);
        if (node == &call->tree[call->culprit])
            fprintf(out, "  ← typically %s", typical_time(node, marks).text);
        fputc('\n', out);
    }
}

static void print_slow_call(FILE *out, const struct profile *profile, const struct slow_call *call,
                            struct text_layout layout, struct text_marks *marks)
{
    AUTO_FREE char *name = abbreviated(call->tree->function);
    AUTO_FREE char *arguments = values_as_text(call->arguments);

    print_padded(out, time_in_call(call, call->tree, marks).text, DURATION_WIDTH);
    fputs("  ", out);
    if (call->arguments)
        fprintf(out, "%s(%s)\n%*s", name, arguments, DETAIL_INDENT, "");
    else if (has_several_roots(profile))
        fprintf(out, "%s  ", name);
    fprintf(out, "at %s  ", text_duration(call->start_ns).text);
    if (arrlen(profile->root_calls.threads) > 1)
        fprintf(out, "thread %u  ", call->tid);
    print_states(out, call);
    fputc('\n', out);
    if (layout.every_row ||
        (profile->root_calls.slower_ns && call - profile->root_calls.slowest < CALLS_WITH_A_TREE))
        print_slow_tree(out, call, layout, marks);
    else if (call->culprit)
        print_culprit(out, call, layout, marks);
}

/* Unasked, only calls that stand out are worth their lines. */
static ptrdiff_t calls_to_show(const struct root_calls *calls, struct text_layout layout)
{
    ptrdiff_t count = 0;

    each (call, calls->slowest) {
        if (calls->slower_ns || layout.every_row || call->arguments ||
            (call->duration_ns > MAX(OUT_OF_THE_ORDINARY * call->typical_ns, WORTH_A_LINE_NS) &&
             count < CALLS_WITH_A_TREE))
            count = call - calls->slowest + 1;
    }
    return count;
}

static bool print_slowest(FILE *out, const struct profile *profile, struct text_layout layout,
                          struct text_marks *marks)
{
    const struct root_calls *calls = &profile->root_calls;
    ptrdiff_t count = calls_to_show(calls, layout);

    if (calls->slower_ns) {
        AUTO_FREE char *heading =
            xasprintf("Slower than %s", shown_duration(calls->slower_ns, marks).text);

        print_padded(out, heading, -HEADING_WIDTH);
        fprintf(out, "%s call%s%s", text_count(calls->slower_count).text,
                calls->slower_count == 1 ? "" : "s", profile->is_sampled ? " seen" : "");
        if (calls->slower_count > (u64)count)
            fprintf(out, "; the slowest %td were kept", count);
        fputc('\n', out);
    }
    for (ptrdiff_t i = 0; i < count; i++) {
        if (!begin_list_row(out, calls->slower_ns ? "" : "Slowest calls", i, count, layout, marks))
            break;
        print_slow_call(out, profile, &calls->slowest[i], layout, marks);
    }
    return count || calls->slower_ns;
}

/* As many frames as fit from `first` on, but none of the code that calls main(). */
static void print_stack(FILE *out, const struct named_frame *frames,
                        const struct named_frame *first, int used, struct text_layout layout)
{
    const char *before = "";

    for (const struct named_frame *frame = first; frame && frame <= &arrlast(frames); frame++) {
        AUTO_FREE char *name = abbreviated(frame->function);
        AUTO_FREE char *text = site_has_line(frame->site)
                                   ? concat(before, name, " ", frame->site, nullptr)
                                   : concat(before, name, nullptr);

        used += text_width(text);
        if (*before && used + 4 > layout.columns && !layout.every_row) {
            fputs(" ← …", out);
            break;
        }
        fputs(text, out);
        before = " ← ";
        if (!strcmp(frame->function, "main"))
            break;
    }
    fputc('\n', out);
}

static void print_callers(FILE *out, const struct profile *profile, struct text_layout layout,
                          struct text_marks *marks)
{
    const struct root_caller *callers = profile->root_calls.callers;

    each (caller, callers) {
        AUTO_FREE char *calls = call_count(caller->calls, caller->estimated);
        AUTO_FREE char *root = abbreviated(has_several_roots(profile) ? caller->root : "");

        if (!begin_list_row(out, "Called from", caller - callers, arrlen(callers), layout, marks))
            break;
        marks->estimated_count |= caller->estimated;
        print_padded(out, calls, DURATION_WIDTH);
        fprintf(out, "  %s%s", root, *root ? " ← " : "");
        print_stack(out, caller->stack, caller->stack, DETAIL_INDENT + text_width(root) + 3,
                    layout);
    }
}

static bool have_the_same_origin(const struct traced_thread *a, const struct traced_thread *b)
{
    return a->created_at && arrlen(a->created_at) == arrlen(b->created_at) &&
           !memcmp(a->created_at, b->created_at, arrlen(a->created_at) * sizeof *a->created_at);
}

static const struct named_frame *past_the_library(const struct named_frame *frames)
{
    const struct named_frame *first = frames;

    for (const struct named_frame *frame = frames; frame < &arrlast(frames); frame++) {
        if (strstr(frame->function, "pthread_create") ||
            text_starts_with(frame->site, "std_thread.h:") ||
            strstr(frame->function, "::_M_start_thread"))
            first = frame + 1;
    }
    return first;
}

/* Threads of one pool are one row. */
static void print_origins(FILE *out, const struct profile *profile, struct text_layout layout,
                          struct text_marks *marks)
{
    AUTO_ARRFREE struct origin {
        const struct traced_thread *first;
        u64 threads;
    } *origins = nullptr;

    each (thread, profile->root_calls.threads) {
        ptrdiff_t i = 0;

        while (i < arrlen(origins) && !have_the_same_origin(origins[i].first, thread))
            i++;
        if (i < arrlen(origins))
            origins[i].threads++;
        else if (thread->created_at)
            arrput(origins, ((struct origin){thread, 1}));
    }
    each (origin, origins) {
        if (!begin_list_row(out, "Threads started in", origin - origins, arrlen(origins), layout,
                            marks))
            break;
        print_padded(out, text_count(origin->threads).text, DURATION_WIDTH);
        fputs("  ", out);
        print_stack(out, origin->first->created_at, past_the_library(origin->first->created_at),
                    DETAIL_INDENT, layout);
    }
}

void print_root_calls(FILE *out, const struct profile *profile, struct text_layout layout,
                      struct text_marks *marks)
{
    bool has_slow_calls = print_slowest(out, profile, layout, marks);

    print_callers(out, profile, layout, marks);
    print_origins(out, profile, layout, marks);
    if (has_slow_calls || profile->root_calls.callers)
        fputc('\n', out);
}
