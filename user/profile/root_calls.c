#include "user/profile/root_calls.h"

#include "user/base/containers.h"

void root_calls_destroy(struct root_calls *calls)
{
    each (call, calls->slowest) {
        arrfree(call->tree);
        arrfree(call->waits);
        arrfree(call->arguments);
    }
    arrfree(calls->slowest);
    each (caller, calls->callers)
        arrfree(caller->stack);
    arrfree(calls->callers);
    each (thread, calls->threads)
        arrfree(thread->created_at);
    arrfree(calls->threads);
}

static int compare_calls(const void *left, const void *right)
{
    const struct slow_call *a = left, *b = right;

    return COMPARE(b->duration_ns, a->duration_ns) ?: COMPARE(a->start_ns, b->start_ns);
}

static int compare_waits(const void *left, const void *right)
{
    return COMPARE(((const struct slow_wait *)right)->ns, ((const struct slow_wait *)left)->ns);
}

static int compare_callers(const void *left, const void *right)
{
    const struct root_caller *a = left, *b = right;

    return COMPARE(b->calls, a->calls);
}

static int compare_threads(const void *left, const void *right)
{
    const struct traced_thread *a = left, *b = right;

    return COMPARE(a->pid, b->pid) ?: COMPARE(a->tid, b->tid);
}

void root_calls_sort(struct root_calls *calls)
{
    arrsort(calls->slowest, compare_calls);
    each (call, calls->slowest)
        arrsort(call->waits, compare_waits);
    arrsort(calls->callers, compare_callers);
    arrsort(calls->threads, compare_threads);
}

u64 slow_call_running_ns(const struct slow_call *call)
{
    return call->duration_ns - MIN(call->blocked_ns + call->preempted_ns, call->duration_ns);
}

const struct slow_node **slow_call_culprit_path(const struct slow_call *call)
{
    const struct slow_node **path = nullptr;

    for (u32 i = 0; i <= call->culprit; i++) {
        while (arrlenu(path) > call->tree[i].depth)
            (void)arrpop(path);
        arrput(path, &call->tree[i]);
    }
    return path;
}

void values_destroy(struct named_value *values)
{
    each (value, values)
        free((char *)value->text);
    arrfree(values);
}
