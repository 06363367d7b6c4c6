#include "user/trace/unwinder.h"

#include "user/base/containers.h"
#include "user/plan/plan.h"
#include "user/trace/processes.h"

#include <string.h>

/* Where the kernel saves these three, counted in words from the handler's return address. */
static const struct {
    int ip, sp, bp;
} signal_frame_64 = {22, 21, 16};

struct known_step {
    struct location key;
    struct unwind_step value;
};

struct walker {
    const u8 *bytes;
    u64 address;
    size_t size;
    u64 ip, sp, bp;
    size_t word;
    bool is_in_system_call;
};

void stack_copy_add(struct stack_copy *copy, const struct stack_piece *piece)
{
    if (piece->address != copy->address + arrlenu(copy->bytes)) {
        arrclear(copy->bytes);
        copy->address = piece->address;
    }
    memcpy(arraddnptr(copy->bytes, sizeof piece->bytes), piece->bytes, sizeof piece->bytes);
}

static bool read_word(const struct walker *walker, u64 address, u64 *value)
{
    u64 offset = address - walker->address;

    if (offset > walker->size || walker->word > walker->size - offset)
        return false;
    *value = 0;
    memcpy(value, walker->bytes + offset, walker->word);
    return true;
}

static struct unwind_step step_at(struct session *session, struct location code, size_t word)
{
    /* The vDSO and most generated code keep a frame pointer. */
    struct unwind_step step = {
        .kind = STEP_FROM_BP, .offset = 2 * (s64)word, .saved_bp = -2 * (s64)word};
    ptrdiff_t known;

    if (!code.module)
        return step;
    known = hmgeti(session->unwind_steps, code);
    if (known >= 0)
        return session->unwind_steps[known].value;
    step = plan_unwind_step(code);
    hmput(session->unwind_steps, code, step);
    return step;
}

static bool leave_signal_frame(struct walker *walker)
{
    u64 slot = walker->sp - walker->word;

    return walker->word == sizeof(u64) &&
           read_word(walker, slot + signal_frame_64.ip * walker->word, &walker->ip) &&
           read_word(walker, slot + signal_frame_64.bp * walker->word, &walker->bp) &&
           read_word(walker, slot + signal_frame_64.sp * walker->word, &walker->sp);
}

static bool leave_frame(struct walker *walker, struct unwind_step step, u64 *slot)
{
    u64 frame_address = (step.kind == STEP_FROM_SP ? walker->sp : walker->bp) + step.offset;

    if (step.kind == STEP_NONE || frame_address <= walker->sp ||
        !read_word(walker, frame_address - walker->word, &walker->ip))
        return false;
    /* In an epilogue the rule may still name a place that has been popped. */
    if (step.saved_bp && frame_address + step.saved_bp >= walker->sp)
        read_word(walker, frame_address + step.saved_bp, &walker->bp);
    walker->sp = frame_address;
    *slot = frame_address - walker->word;
    return true;
}

static void walk(struct session *session, const struct process *process, struct walker walker,
                 bool was_called, size_t max_frames, struct stack_frame **frames)
{
    bool goes_on = true;

    while (goes_on && arrlenu(*frames) < max_frames) {
        struct stack_frame frame = {.code = process_locate(process, walker.ip - was_called)};
        struct unwind_step step = step_at(session, frame.code, walker.word);

        /* 32-bit programs enter the kernel through the vDSO, which has pushed three registers. */
        if (!*frames && !frame.code.module && walker.word == sizeof(u32) &&
            walker.is_in_system_call)
            step = (struct unwind_step){.kind = STEP_FROM_SP, .offset = 16, .saved_bp = -16};
        frame.is_signal = step.kind == STEP_SIGNAL;
        goes_on =
            frame.is_signal ? leave_signal_frame(&walker) : leave_frame(&walker, step, &frame.slot);
        was_called = !frame.is_signal;
        arrput(*frames, frame);
    }
}

void unwind_stack(struct session *session, const struct process *process,
                  const struct sample_event *sample, const struct stack_copy *stack,
                  struct stack_frame **frames)
{
    struct walker walker = {.bytes = stack->bytes,
                            .address = stack->address,
                            .size = arrlenu(stack->bytes),
                            .ip = sample->ip,
                            .sp = sample->registers[R_SP],
                            .bp = sample->registers[R_BP],
                            .is_in_system_call =
                                sample->in_kernel || sample->event.kind != EVENT_SAMPLE,
                            .word = process->program->modules[0]->binary->word};

    walk(session, process, walker, false, walker.size / walker.word + 1, frames);
}

void unwind_from_call(struct session *session, const struct process *process,
                      const struct call_snapshot *call, size_t max_frames,
                      struct stack_frame **frames)
{
    size_t word = process->program->modules[0]->binary->word;
    struct walker walker = {.bytes = call->bytes,
                            .address = call->address,
                            .size = call->size,
                            .ip = call->return_address,
                            .sp = call->slot + word,
                            .bp = call->frame_pointer,
                            .word = word};

    walk(session, process, walker, true, max_frames, frames);
}

void unwinder_destroy(struct session *session)
{
    hmfree(session->unwind_steps);
}
