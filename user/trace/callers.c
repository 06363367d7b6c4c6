/* BPF counts calls by a key that several stacks may share; those that it sends divide the count. */
#include "user/trace/callers.h"

#include "user/base/containers.h"
#include "user/base/memory.h"
#include "user/trace/naming.h"

#include <bpf/bpf.h>
#include <math.h>
#include <string.h>

#define MAX_FRAMES 32
#define MAX_STACKS (1 << 14)

struct calling_stack {
    struct stack_key {
        const struct function *root; /* nullptr for a creator */
        struct location frames[MAX_FRAMES];
    } key;
    double calls;
    bool estimated;
};

struct stack_weight {
    struct weight_key {
        u64 caller, stack;
    } key;
    double value;
};

struct caller_total {
    u64 key;
    double weight;
    u64 stacks_sent;
};

struct known_thread {
    u32 key;
    u32 pid, creator;
    const char *name; /* nullptr until it calls a root */
    ptrdiff_t created_at;
};

struct callers {
    struct calling_stack *stacks;
    struct stack_weight *weights;
    struct caller_total *totals;
    struct known_thread *threads;
};

static struct callers *callers_of(struct session *session)
{
    return session->callers = session->callers ?: NEW(struct callers);
}

/* -1 if there are too many. */
static ptrdiff_t find_stack(struct callers *callers, const struct function *root,
                            const struct stack_frame *frames, ptrdiff_t first)
{
    struct calling_stack stack = {.key.root = root};
    int count = 0;

    for (ptrdiff_t i = first; i < arrlen(frames) && count < MAX_FRAMES; i++) {
        /* Past the outermost frame, or in generated code, there is nothing to name. */
        if (frames[i].code.module)
            stack.key.frames[count++] = frames[i].code;
    }
    if (hmgeti(callers->stacks, stack.key) < 0 && hmlen(callers->stacks) < MAX_STACKS)
        hmputs(callers->stacks, stack);
    return hmgeti(callers->stacks, stack.key);
}

static struct known_thread *known_thread(struct callers *callers, u32 pid, u32 tid)
{
    if (hmgeti(callers->threads, tid) < 0)
        hmputs(callers->threads, ((struct known_thread){.key = tid, .pid = pid}));
    return hmgetp(callers->threads, tid);
}

static void take_caller(struct session *session, const struct sample_event *sample,
                        const struct stack_frame *frames)
{
    struct callers *callers = callers_of(session);
    struct known_thread *thread = known_thread(callers, sample->event.pid, sample->event.tid);
    ptrdiff_t stack = find_stack(callers, session->plan->functions[sample->root], frames, 1);
    struct weight_key key = {sample->target, stack};
    struct caller_total total = hmgets(callers->totals, key.caller);
    double weight = hmget(callers->weights, key) + sample->window;

    thread->name = profile_format(session->profile, "%.15s", sample->thread_name);
    if (stack < 0)
        return;
    total = (struct caller_total){key.caller, total.weight + sample->window, total.stacks_sent + 1};
    hmputs(callers->totals, total);
    hmput(callers->weights, key, weight);
}

/* clone() has no unwind information at its system call, but in 64-bit code it has no frame. */
static void unwind_from_clone(struct session *session, const struct sample_event *sample,
                              const struct stack_copy *stack, struct stack_frame **frames)
{
    const struct process *process = session->processes[sample->event.process];
    struct call_snapshot call = {.slot = sample->registers[R_SP],
                                 .frame_pointer = sample->registers[R_BP],
                                 .bytes = stack->bytes,
                                 .address = stack->address,
                                 .size = arrlenu(stack->bytes)};

    if (process->program->modules[0]->binary->word != sizeof(u64) || call.size < sizeof(u64) ||
        call.slot - call.address > call.size - sizeof(u64))
        return;
    memcpy(&call.return_address, call.bytes + (call.slot - call.address), sizeof(u64));
    unwind_from_call(session, process, &call, MAX_FRAMES, frames);
}

void callers_take_stack(struct session *session, const struct sample_event *sample,
                        const struct stack_copy *stack, struct stack_frame **frames)
{
    struct known_thread *thread;

    if (sample->site == STACK_OF_CALLER) {
        take_caller(session, sample, *frames);
        return;
    }
    if (arrlen(*frames) == 1)
        unwind_from_clone(session, sample, stack, frames);
    thread = known_thread(callers_of(session), sample->event.pid, sample->target);
    thread->creator = sample->event.tid;
    thread->created_at = find_stack(session->callers, nullptr, *frames, 0);
}

u32 callers_pid_of(struct session *session, u32 tid)
{
    return hmgets(callers_of(session)->threads, tid).pid;
}

void callers_reset(struct session *session)
{
    hmfree(callers_of(session)->weights);
    hmfree(session->callers->totals);
}

static struct named_frame *name_frames(struct session *session, const struct stack_key *stack)
{
    struct named_frame *named = nullptr;

    for (int i = 0; i < MAX_FRAMES && stack->frames[i].module; i++)
        name_frame(session, stack->frames[i], &named);
    return named;
}

static void count_stacks(struct session *session)
{
    struct callers *callers = session->callers;

    for (ptrdiff_t i = 0; i < hmlen(callers->weights); i++) {
        struct weight_key key = callers->weights[i].key;
        struct caller_total total = hmgets(callers->totals, key.caller);
        struct calling_stack *stack = &callers->stacks[key.stack];
        u64 calls = 0;

        bpf_map_lookup_elem(session->kernel.callers, &key.caller, &calls);
        stack->calls += (double)calls * callers->weights[i].value / total.weight;
        stack->estimated |= calls != total.stacks_sent || (double)calls != total.weight;
    }
}

/* Calls that BPF did not see, or had no room for, are taken to be like the rest. */
static double scale_of_root(struct session *session, const char *root,
                            const struct root_caller *all)
{
    double calls = 0, seen = 0;

    each (node, session->profile->roots)
        calls += (*node)->function == root ? (double)(*node)->calls : 0;
    each (caller, all)
        seen += caller->root == root ? (double)caller->calls : 0;
    return seen ? calls / seen : 1;
}

/* Names are interned, so their addresses tell them apart. */
static int compare_names(const void *left, const void *right)
{
    const struct root_caller *a = left, *b = right;
    int order = COMPARE(a->root, b->root) ?: COMPARE(arrlen(a->stack), arrlen(b->stack));

    return order || !a->stack ? order
                              : memcmp(a->stack, b->stack, arrlenu(a->stack) * sizeof *a->stack);
}

/* An unrolled loop has many calls on one line. */
static void merge_stacks_that_read_alike(struct root_caller *all)
{
    ptrdiff_t kept = 0;

    arrsort(all, compare_names);
    each (caller, all) {
        if (kept && !compare_names(&all[kept - 1], caller)) {
            all[kept - 1].calls += caller->calls;
            all[kept - 1].estimated |= caller->estimated;
            arrfree(caller->stack);
        } else {
            all[kept++] = *caller;
        }
    }
    while (arrlen(all) > kept)
        (void)arrpop(all);
}

static void collect_stacks(struct session *session)
{
    struct root_caller **all = &session->profile->root_calls.callers;
    struct {
        const char *key;
        double value;
    } *scales = nullptr;

    count_stacks(session);
    for (ptrdiff_t i = 0; i < hmlen(session->callers->stacks); i++) {
        const struct calling_stack *stack = &session->callers->stacks[i];
        struct context_details details = {};

        if (stack->calls < 0.5)
            continue;
        describe_call(session, 0, stack->key.root, true, &details);
        arrput(*all, ((struct root_caller){details.function, name_frames(session, &stack->key),
                                           llround(stack->calls), stack->estimated}));
    }
    merge_stacks_that_read_alike(*all);
    each (caller, *all) {
        if (hmgeti(scales, caller->root) < 0) {
            double scale = scale_of_root(session, caller->root, *all);

            hmput(scales, caller->root, scale);
        }
        caller->calls = llround((double)caller->calls * hmget(scales, caller->root));
        caller->estimated |= hmget(scales, caller->root) != 1 || session->governing.root_was_hot;
    }
    hmfree(scales);
}

void callers_collect(struct session *session)
{
    struct callers *callers = callers_of(session);

    collect_stacks(session);
    for (ptrdiff_t i = 0; i < hmlen(callers->threads); i++) {
        const struct known_thread *known = &callers->threads[i];
        struct traced_thread thread = {known->pid, known->key, known->name, known->creator,
                                       nullptr};

        if (!known->name)
            continue;
        if (known->creator && known->created_at >= 0)
            thread.created_at = name_frames(session, &callers->stacks[known->created_at].key);
        arrput(session->profile->root_calls.threads, thread);
    }
}

void callers_destroy(struct session *session)
{
    if (!session->callers)
        return;
    callers_reset(session);
    hmfree(session->callers->stacks);
    hmfree(session->callers->threads);
    free(session->callers);
}
