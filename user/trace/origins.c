#include "user/trace/origins.h"

#include "user/base/containers.h"
#include "user/base/memory.h"
#include "user/base/text.h"
#include "user/binary/lines.h"
#include "user/plan/flow.h"
#include "user/plan/runtime.h"
#include "user/trace/naming.h"
#include "user/trace/unwinder.h"

#include <string.h>
#include <sys/mman.h>

#define MAX_UNWOUND_FRAMES 24
#define MAX_ORIGIN_FRAMES 8
#define CALLERS_KEPT 4 /* that are no wrappers */
#define DIRECT_CALL_BYTES 5
#define GLIBC_SUBSTITUTE_FOR_BRK (1 << 20) /* what it maps for small blocks if brk fails */

enum frame_role {
    FRAME_OF_PROGRAM,
    FRAME_OF_WRAPPER,
    FRAME_OF_RUNTIME,
    FRAME_OF_ALLOCATOR,
};

struct origin_frame {
    struct location code;
    u64 has_jumped; /* it left by a tail call, so `code` is only its entry */
};

struct origin_key {
    struct origin_frame frames[MAX_ORIGIN_FRAMES];
    u32 count, is_mapping;
};

struct origin {
    struct origin_key key;
    struct heap_origin shown;
    struct origin *twin; /* an earlier one whose frames read the same */
    u32 wrappers;        /* frames before the first of the program proper */
};

struct origin_by_frames {
    struct origin_key key;
    u32 value;
};

struct caller {
    u64 function;
    enum frame_role role;
    struct location callee; /* if its call is direct and leads to the program's own code */
    enum frame_role callee_role;
};

struct known_caller {
    struct location key;
    struct caller value;
};

struct library_role {
    struct module *key;
    bool is_allocator, has_glibc_malloc;
};

/* How many origins begin with the frames that a name spells out, and the one that has no more. */
struct name_count {
    char *key;
    u32 origins;
    struct origin *whole;
};

static struct library_role library_role(struct origins *origins, struct module *module)
{
    if (hmgeti(origins->libraries, module) < 0)
        hmputs(
            origins->libraries,
            ((struct library_role){module,
                                   !module->is_runtime && module != module->program->modules[0] &&
                                       runtime_is_allocator_library(module->binary),
                                   runtime_has_glibc_malloc(module->binary)}));
    return hmgets(origins->libraries, module);
}

static enum frame_role role_of(struct origins *origins, struct location code)
{
    struct binary *binary = code.module->binary;
    const struct symbol *functions = binary_functions(binary);
    const struct symbol *first = symbol_containing(functions, code.address);
    bool has_runtime_name = false;

    if (library_role(origins, code.module).is_allocator)
        return FRAME_OF_ALLOCATOR;
    for (const struct symbol *symbol = first; symbol;
         symbol = symbol_next_alias(functions, symbol)) {
        if (runtime_is_part_of_allocator(symbol->name))
            return FRAME_OF_ALLOCATOR;
        has_runtime_name |= binary->is_static && (runtime_owns_name(symbol->name, true) ||
                                                  text_starts_with(symbol->name, "__"));
    }
    if (code.module->is_runtime || (first && runtime_is_standard_template(first->name)) ||
        (has_runtime_name && !binary_source_line(binary, code.address, &(struct source_line){})))
        return FRAME_OF_RUNTIME;
    return first && runtime_sounds_like_allocator(first->name) ? FRAME_OF_WRAPPER
                                                               : FRAME_OF_PROGRAM;
}

/* `code` is the last byte of a call. */
static struct location direct_callee(struct location code)
{
    struct binary *binary = code.module->binary;
    const struct relocation *slot;
    struct instruction call;

    if (!x86_decode(binary_cursor(binary, code.address + 1 - DIRECT_CALL_BYTES), &call) ||
        call.kind != INSTRUCTION_CALL || call.length != DIRECT_CALL_BYTES)
        return (struct location){};
    slot = linkage_slot(binary, &call);
    each (module, slot && slot->name ? code.module->program->modules : nullptr) {
        each (symbol, binary_exports((*module)->binary, slot->name))
            return (struct location){(*symbol)->is_ifunc ? nullptr : *module, (*symbol)->address};
    }
    return (struct location){symbol_starting_at(binary_functions(binary), call.target) ? code.module
                                                                                       : nullptr,
                             call.target};
}

static struct caller caller_at(struct origins *origins, struct location code)
{
    ptrdiff_t known = hmgeti(origins->callers, code);
    const struct symbol *symbol;
    struct caller caller;

    if (known >= 0)
        return origins->callers[known].value;
    symbol = symbol_containing(binary_functions(code.module->binary), code.address);
    caller =
        (struct caller){.function = symbol && !symbol_is_cold_part(symbol) ? symbol->address : 0,
                        .role = role_of(origins, code),
                        .callee = direct_callee(code)};
    if (caller.callee.module)
        caller.callee_role = role_of(origins, caller.callee);
    if (caller.callee_role >= FRAME_OF_RUNTIME)
        caller.callee.module = nullptr;
    hmput(origins->callers, code, caller);
    return caller;
}

struct reading {
    struct origin_key key;
    u32 wrappers, callers;
    struct location last_skipped;
    struct module *allocator; /* that of the innermost frame, if the stack runs through one */
    bool begins_in_runtime;
};

static void keep_frame(struct reading *reading, struct origin_frame frame, enum frame_role role)
{
    if (reading->key.count == MAX_ORIGIN_FRAMES || reading->callers == CALLERS_KEPT)
        return;
    reading->key.frames[reading->key.count++] = frame;
    if (role == FRAME_OF_WRAPPER && !reading->callers)
        reading->wrappers++;
    else
        reading->callers++;
}

static void read_frames(struct origins *origins, const struct stack_frame *frames,
                        struct reading *reading)
{
    /* The function of the frame before. Its address is 0 if that is not known. */
    struct location inner = {};

    each (frame, frames) {
        struct caller caller;

        if (!frame->code.module || frame->is_signal)
            return;
        caller = caller_at(origins, frame->code);
        /* `return malloc(size)` is a jump, and leaves only its caller's call to tell of it. */
        if (caller.callee.module && (caller.callee.module != inner.module ||
                                     (inner.address && caller.callee.address != inner.address)))
            keep_frame(reading, (struct origin_frame){caller.callee, true}, caller.callee_role);
        inner = (struct location){frame->code.module, caller.function};
        reading->begins_in_runtime |= frame == frames && caller.role >= FRAME_OF_RUNTIME;
        /* What came before is the inside of the allocator, whatever its names. */
        if (caller.role == FRAME_OF_ALLOCATOR && frames->code.module == frame->code.module)
            *reading = (struct reading){.allocator = frame->code.module, .begins_in_runtime = true};
        if (caller.role >= FRAME_OF_RUNTIME)
            reading->last_skipped = frame->code;
        else
            keep_frame(reading, (struct origin_frame){frame->code, false}, caller.role);
    }
}

static u32 intern(struct origins *origins, const struct reading *reading)
{
    u32 id = hmget(origins->by_frames, reading->key);
    struct origin *origin;

    if (id)
        return id;
    origin = NEW(struct origin);
    *origin = (struct origin){.key = reading->key, .wrappers = reading->wrappers};
    arrput(origins->all, origin);
    id = arrlen(origins->all);
    hmput(origins->by_frames, reading->key, id);
    return id;
}

/* glibc maps its arenas without access, and other allocators share their mappings out. */
static bool maps_one_block(struct origins *origins, const struct allocation_record *record,
                           struct module *allocator)
{
    return allocator && library_role(origins, allocator).has_glibc_malloc &&
           (record->operation == ALLOCATOR_MREMAP ||
            (record->protection && record->size != GLIBC_SUBSTITUTE_FOR_BRK));
}

struct allocation_source source_of(struct session *session, struct origins *origins,
                                   const struct allocation_record *record, size_t stack_bytes)
{
    AUTO_ARRFREE struct stack_frame *frames = nullptr;
    struct allocation_source source = {};
    struct reading reading = {};

    unwind_from_call(session, session->processes[record->process],
                     &(struct call_snapshot){
                         record->slot, record->return_address, record->frame_pointer, record->stack,
                         record->slot & -(u64)ALLOCATION_STACK_PIECE, stack_bytes},
                     MAX_UNWOUND_FRAMES, &frames);
    read_frames(origins, frames, &reading);
    if (tracking_for(record->operation) == TRACK_MAPPINGS) {
        source.is_for_one_block = maps_one_block(origins, record, reading.allocator);
        if (!source.is_for_one_block && (reading.begins_in_runtime || record->is_nested))
            return source;
        reading.key.is_mapping = !source.is_for_one_block;
    }
    if (!reading.key.count && reading.last_skipped.module)
        keep_frame(&reading, (struct origin_frame){reading.last_skipped, false}, FRAME_OF_RUNTIME);
    source.origin = intern(origins, &reading);
    return source;
}

static struct origin *origin_at(struct origins *origins, u32 id)
{
    return origins->all[id - 1]->twin ?: origins->all[id - 1];
}

static void add_blocks(struct heap_origin *to, u64 blocks, u64 bytes, u64 largest)
{
    to->blocks += blocks;
    to->bytes += bytes;
    to->largest = MAX(to->largest, largest);
}

void origin_count_block(struct origins *origins, u32 origin, u64 bytes)
{
    add_blocks(&origin_at(origins, origin)->shown, 1, bytes, bytes);
}

/* The function's tail call if it has only one, else its entry. */
static u64 place_of_jump(struct location function)
{
    struct flow *flow = flow_create(function.module->binary, function.address, nullptr);
    u64 address = 0, jumps = 0;

    each (node, flow->nodes) {
        if (node->flags & NODE_LEAVES) {
            address = node->instruction.address;
            jumps++;
        }
    }
    flow_destroy(flow);
    return jumps == 1 ? address : function.address;
}

static const char *describe_frame(struct session *session, struct origin_frame frame)
{
    struct binary *binary = frame.code.module->binary;
    u64 address = frame.has_jumped ? place_of_jump(frame.code) : frame.code.address;
    const char *position = name_code_position(session, binary, address);

    /* Without a line, the position is the function and an offset. */
    if (strstr(position, "+0x"))
        return position;
    return profile_format(session->profile, "%s %s", name_function_at(session, binary, address),
                          position);
}

static char *spell_out(const struct origin *origin, u32 frames)
{
    char *name = xstrdup(frames ? origin->shown.stack[0] : GENERATED_CODE);

    for (u32 i = 1; i < frames; i++)
        name = reconcat(name, name, " from ", origin->shown.stack[i], nullptr);
    return name;
}

static struct name_count *name_count(struct origins *origins, const struct origin *origin,
                                     u32 frames)
{
    AUTO_FREE char *name = spell_out(origin, frames);

    if (!origins->name_counts)
        sh_new_arena(origins->name_counts);
    if (shgeti(origins->name_counts, name) < 0)
        shputs(origins->name_counts, (struct name_count){.key = name});
    return shgetp(origins->name_counts, name);
}

/* An unrolled loop, or the same code in another process, makes twins. */
static void describe(struct session *session, struct origins *origins, struct origin *origin)
{
    struct name_count *all_frames;

    for (u32 i = 0; i < origin->key.count; i++)
        arrput(origin->shown.stack, describe_frame(session, origin->key.frames[i]));
    all_frames = name_count(origins, origin, origin->key.count);
    origin->twin = all_frames->whole;
    if (origin->twin) {
        add_blocks(&origin->twin->shown, origin->shown.blocks, origin->shown.bytes,
                   origin->shown.largest);
        return;
    }
    all_frames->whole = origin;
    for (u32 frames = 1; frames <= origin->key.count; frames++)
        name_count(origins, origin, frames)->origins++;
}

const struct heap_origin *origin_named(struct session *session, struct origins *origins, u32 id)
{
    AUTO_FREE char *name = nullptr;
    struct origin *origin;
    u32 frames;

    while (origins->described < arrlenu(origins->all))
        describe(session, origins, origins->all[origins->described++]);
    origin = origin_at(origins, id);
    if (origin->shown.name)
        return &origin->shown;
    frames = MIN(origin->wrappers + 1, origin->key.count);
    while (frames < origin->key.count && name_count(origins, origin, frames)->origins > 1)
        frames++;
    name = spell_out(origin, frames);
    origin->shown.name = profile_string(session->profile, name);
    return &origin->shown;
}

void origins_destroy(struct origins *origins)
{
    each (origin, origins->all) {
        arrfree((*origin)->shown.stack);
        free(*origin);
    }
    arrfree(origins->all);
    hmfree(origins->by_frames);
    hmfree(origins->callers);
    hmfree(origins->libraries);
    shfree(origins->name_counts);
}
