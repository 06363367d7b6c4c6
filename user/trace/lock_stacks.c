#include "user/trace/lock_stacks.h"

#include "user/base/containers.h"
#include "user/base/memory.h"
#include "user/base/text.h"
#include "user/plan/functions.h"
#include "user/plan/lock_sites.h"
#include "user/trace/naming.h"
#include "user/trace/processes.h"

#include <sys/user.h>

#define MAX_FRAMES 32
#define FRAMES_OF_A_LOCK_FUNCTION 8
#define SLEEPER_STACK_PAGES 16

struct stack_by_hash {
    u64 key;
    u32 value;
};

struct keyed_stack {
    u64 key;
    u32 stack;
};

struct thread_pieces {
    u32 key;
    struct stack_copy value;
};

void lock_stacks_destroy(struct lock_stacks *stacks)
{
    each (stack, stacks->all)
        arrfree(stack->frames);
    for (ptrdiff_t i = 0; i < hmlen(stacks->pieces); i++)
        arrfree(stacks->pieces[i].value.bytes);
    arrfree(stacks->all);
    hmfree(stacks->by_raw_frames);
    hmfree(stacks->by_frames);
    hmfree(stacks->pieces);
    free(stacks->by_slot);
}

/* Takes over its frames. */
static u32 keep(struct lock_stacks *stacks, struct lock_stack stack)
{
    u64 hash =
        stbds_hash_bytes(stack.frames, arrlenu(stack.frames) * sizeof *stack.frames,
                         stack.context_and_point + (u64)stack.has_root * 256 + stack.operation);
    u32 id = hmget(stacks->by_frames, hash);

    if (id) {
        arrfree(stack.frames);
        return id;
    }
    if (!stacks->all)
        arrput(stacks->all, (struct lock_stack){});
    id = arrlen(stacks->all);
    arrput(stacks->all, stack);
    hmput(stacks->by_frames, hash, id);
    return id;
}

static bool starts_a_thread(struct location code)
{
    const struct function *function = function_containing(code);

    return !function || code.module->is_runtime ||
           text_in_list(function->name,
                        "_start start start_thread clone clone3 __clone __clone3 __libc_start_main "
                        "__libc_start_call_main libc_start_main_stage2");
}

/* Returns the first frame that is not the library's own business. */
static ptrdiff_t skip_library(const struct location *frames, u8 *operation)
{
    ptrdiff_t first = 0;

    for (ptrdiff_t i = 0; i < MIN(arrlen(frames), FRAMES_OF_A_LOCK_FUNCTION) && i <= first + 4;
         i++) {
        struct function *function = function_containing(frames[i]);
        /* The lock function itself may have left by a tail call. */
        struct function *callee =
            function && i ? function_called_at(function, frames[i].address) : nullptr;
        u8 own = function ? lock_operation_of(function) : LOCK_NONE,
           called = callee ? lock_operation_of(callee) : LOCK_NONE;

        *operation = *operation ?: called ?: own;
        if (own || called)
            first = i + !!own;
    }
    while (!*operation && first + 1 < arrlen(frames) &&
           (!frames[first].module || frames[first].module->is_runtime)) {
        const struct symbol *symbol =
            frames[first].module ? symbol_containing(binary_functions(frames[first].module->binary),
                                                     frames[first].address)
                                 : nullptr;

        if (symbol && symbol->is_exported && frames[first + 1].module &&
            !frames[first + 1].module->is_runtime)
            break;
        first++;
    }
    return first;
}

static struct lock_stack describe(const struct location *frames)
{
    struct lock_stack stack = {};
    ptrdiff_t first = skip_library(frames, &stack.operation), end = arrlen(frames);
    struct function *caller = first && first < end ? function_containing(frames[first]) : nullptr;
    struct function *jumped = caller ? function_called_at(caller, frames[first].address) : nullptr;

    each (frame, frames) {
        const struct function *function = function_containing(*frame);

        stack.has_root |= function && function->flags & FUNCTION_ROOT;
    }
    /* A function that ends by jumping to the library has no frame. */
    if (jumped && jumped->module && !function_is_runtime(jumped) && !jumped->is_dispatcher &&
        !lock_operation_of(jumped)) {
        arrput(stack.frames, ((struct location){jumped->module, jumped->address}));
        stack.has_root |= jumped->flags & FUNCTION_ROOT;
    }
    while (end > first + 1 && starts_a_thread(frames[end - 1]))
        end--;
    for (ptrdiff_t i = first; i < MIN(end, first + MAX_FRAMES); i++)
        arrput(stack.frames, frames[i]);
    return stack;
}

static u32 unwind(struct session *session, struct lock_stacks *stacks,
                  const struct sample_event *sample, const struct stack_copy *copy)
{
    struct process *process = session->processes[sample->event.process];
    AUTO_ARRFREE struct stack_frame *frames = nullptr;
    AUTO_ARRFREE struct location *places = nullptr;
    u64 hash;
    u32 id;

    if (!process->program)
        return 0;
    unwind_stack(session, process, sample, copy, &frames);
    each (frame, frames)
        arrput(places, ((struct location){frame->code.module,
                                          frame->code.module ? frame->code.address : 0}));
    hash = stbds_hash_bytes(places, arrlenu(places) * sizeof *places, 0);
    id = hmget(stacks->by_raw_frames, hash);
    if (!id) {
        id = keep(stacks, describe(places));
        hmput(stacks->by_raw_frames, hash, id);
    }
    return id;
}

void lock_stacks_take_piece(struct lock_stacks *stacks, const struct stack_piece *piece)
{
    if (hmgeti(stacks->pieces, piece->tid) < 0)
        hmput(stacks->pieces, piece->tid, (struct stack_copy){});
    stack_copy_add(&hmgetp(stacks->pieces, piece->tid)->value, piece);
}

void lock_stacks_take(struct session *session, struct lock_stacks *stacks,
                      const struct sample_event *sample)
{
    struct stack_copy copy = hmget(stacks->pieces, sample->event.tid);

    if (!stacks->by_slot)
        stacks->by_slot = NEW_ARRAY(struct keyed_stack, LOCK_STACK_SLOTS);
    stacks->by_slot[lock_stack_slot(sample->target)] =
        (struct keyed_stack){sample->target, unwind(session, stacks, sample, &copy)};
    arrfree(copy.bytes);
    (void)hmdel(stacks->pieces, sample->event.tid);
}

u32 lock_stack_with_key(const struct lock_stacks *stacks, u64 key)
{
    const struct keyed_stack *known =
        stacks->by_slot ? &stacks->by_slot[lock_stack_slot(key)] : nullptr;

    return known && known->key == key ? known->stack : 0;
}

u32 lock_stack_of_context(struct lock_stacks *stacks, u64 context_and_point)
{
    return keep(stacks, (struct lock_stack){.context_and_point = context_and_point});
}

u32 lock_stack_of_sleeper(struct session *session, struct lock_stacks *stacks,
                          const struct lock_record *record)
{
    struct sample_event sample = {.event.process = record->process,
                                  .ip = record->ip,
                                  .registers = {[R_SP] = record->sp, [R_BP] = record->stack_key}};
    struct stack_copy copy = {.address = record->sp & PAGE_MASK};
    u32 id;

    while (arrlenu(copy.bytes) < SLEEPER_STACK_PAGES * PAGE_SIZE) {
        u64 address = copy.address + arrlenu(copy.bytes);

        if (!process_read(session->processes[record->process]->live_thread, address,
                          arraddnptr(copy.bytes, PAGE_SIZE), PAGE_SIZE)) {
            arrsetlen(copy.bytes, address - copy.address);
            break;
        }
    }
    id = unwind(session, stacks, &sample, &copy);
    arrfree(copy.bytes);
    return id;
}

struct named_frame *lock_stack_names(struct session *session, const struct lock_stack *stack)
{
    struct profile *profile = session->profile;
    struct named_frame *names = nullptr;
    const char *site =
        stack->context_and_point ? name_call_site(session, (u32)stack->context_and_point) : nullptr;

    for (u32 id = stack->context_and_point >> 32; id && arrlen(names) < MAX_FRAMES;
         id = kernel_context(&session->kernel, id)->key.parent) {
        const struct context_details *details = context_details(session, id);

        arrput(names, ((struct named_frame){details->function, details->module, site}));
        site = call_site(session, details);
    }
    each (frame, stack->frames) {
        struct binary *binary = frame->module ? frame->module->binary : nullptr;

        if (binary)
            arrput(names,
                   ((struct named_frame){name_function_at(session, binary, frame->address),
                                         profile_string(profile, binary->name),
                                         name_code_position(session, binary, frame->address)}));
        else
            arrput(names, ((struct named_frame){profile_string(profile, "[unknown]"),
                                                profile_string(profile, ""),
                                                profile_string(profile, "")}));
    }
    return names;
}
