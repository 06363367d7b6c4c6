#include "user/trace/naming.h"

#include "user/base/containers.h"
#include "user/base/memory.h"
#include "user/base/text.h"
#include "user/binary/lines.h"
#include "user/binary/names.h"
#include "user/binary/scopes.h"
#include "user/binary/unwind.h"
#include "user/trace/processes.h"
#include "user/trace/requests.h"

#include <string.h>

static const char *name_symbol(struct session *session, const char *symbol)
{
    AUTO_FREE char *name = name_for_display(symbol);

    return profile_string(session->profile, name);
}

const char *name_function_at(struct session *session, struct binary *binary, u64 address)
{
    struct region region = {.start = address};
    AUTO_FREE char *name = nullptr;

    if (!binary_region(binary, address, &region) || !region.symbol)
        return profile_format(session->profile, "%s+0x%lx", binary->name, region.start);
    name = xstrdup(region.symbol->name);
    if (symbol_is_cold_part(region.symbol))
        *strstr(name, ".cold") = '\0';
    return name_symbol(session, name);
}

/* Nobody asked about the inside of libc, and unpacking its debug information takes long. */
bool has_useful_lines(const struct session *session, const struct binary *binary)
{
    each (module, session->plan->modules) {
        if (*module && (*module)->binary == binary &&
            (!(*module)->is_runtime || (*module)->is_followed))
            return true;
    }
    return false;
}

static const char *name_line(struct session *session, struct source_line line)
{
    return profile_format(session->profile, "%s:%d", text_base_name(line.path), line.number);
}

const char *name_code_position(struct session *session, struct binary *binary, u64 address)
{
    const struct symbol *symbol = symbol_containing(binary_functions(binary), address);
    AUTO_FREE char *name = nullptr;
    struct source_line line;

    if (has_useful_lines(session, binary) && binary_source_line(binary, address, &line) &&
        line.number)
        return name_line(session, line);
    if (!symbol)
        return profile_format(session->profile, "%s+0x%lx", binary->name, address);
    name = name_without_signature(symbol->name);
    return profile_format(session->profile, "%s+0x%lx", name, address - symbol->address);
}

static struct inlined_call *inlined_calls_at(const struct session *session, struct location code)
{
    return has_useful_lines(session, code.module->binary)
               ? binary_calls_inlined_at(code.module->binary, code.address)
               : nullptr;
}

const char *name_inlined_calls(struct session *session, const struct context_details *details)
{
    u64 point = details->point;
    AUTO_ARRFREE struct inlined_call *calls = nullptr;
    AUTO_FREE char *text = nullptr;

    if (!point || hmgeti(session->inlined_names, point) >= 0)
        return point ? hmget(session->inlined_names, point) : nullptr;
    calls = inlined_calls_at(session, session->plan->points[point].location);
    each (call, calls)
        text = reconcat(text, text ?: "", text ? " › " : "", call->name, " ",
                        name_line(session, call->from), nullptr);
    hmput(session->inlined_names, point, text ? profile_string(session->profile, text) : nullptr);
    return hmget(session->inlined_names, point);
}

void name_frame(struct session *session, struct location code, struct named_frame **frames)
{
    struct binary *binary = code.module->binary;
    AUTO_ARRFREE struct inlined_call *calls = inlined_calls_at(session, code);
    struct named_frame frame = {.module = profile_string(session->profile, binary->name),
                                .site = name_code_position(session, binary, code.address)};

    while (arrlen(calls)) {
        struct inlined_call call = arrpop(calls);

        frame.function = profile_string(session->profile, call.name);
        arrput(*frames, frame);
        frame.site = name_line(session, call.from);
    }
    frame.function = name_function_at(session, binary, code.address);
    arrput(*frames, frame);
}

static const char *name_definition(struct session *session, const struct function *function)
{
    struct binary *binary = function->module->binary;

    return binary_source_line(binary, function->address, &(struct source_line){})
               ? name_code_position(session, binary, function->address)
               : profile_format(session->profile, "%s+0x%lx", binary->name, function->address);
}

const char *name_variable(struct session *session, const struct process *process, u64 address)
{
    const struct loaded_module *loaded = process_module_at(process, address);
    const struct symbol *symbol =
        loaded ? symbol_containing(binary_variables(loaded->module->binary), address - loaded->bias)
               : nullptr;
    u64 offset = symbol ? address - loaded->bias - symbol->address : 0;

    if (!symbol)
        return nullptr;
    return offset ? profile_format(session->profile, "%s+0x%lx", name_symbol(session, symbol->name),
                                   offset)
                  : name_symbol(session, symbol->name);
}

const char *name_call_site(struct session *session, u32 point)
{
    const struct location *call = &session->plan->points[point].location;

    while (arrlenu(session->point_names) <= point)
        arrput(session->point_names, nullptr);
    if (!session->point_names[point])
        session->point_names[point] =
            point ? name_code_position(session, call->module->binary, call->address)
                  : profile_string(session->profile, "");
    return session->point_names[point];
}

void describe_call(struct session *session, u32 point, const struct function *callee, bool is_root,
                   struct context_details *details)
{
    const char *used_name = session->plan->points[point].callee_name;

    if (details->function)
        return;
    details->callee = callee;
    details->function = used_name
                            ? name_symbol(session, used_name)
                            : profile_string(session->profile, callee ? callee->name : "[signal]");
    details->module = profile_string(session->profile,
                                     callee && callee->module ? callee->module->binary->name : "");
    details->point = point;
    details->is_root = is_root;
}

const char *call_site(struct session *session, const struct context_details *details)
{
    if (details->site)
        return details->site;
    return details->is_root ? name_definition(session, details->callee)
                            : name_call_site(session, details->point);
}

static void describe(struct session *session, const struct context *context,
                     struct context_details *details)
{
    u32 point = context->key.parent ? context->key.point : 0, id = context->key.callee;

    if (context->key.callee & CALLEE_IS_SIGNAL) {
        const char *abbreviation = sigabbrev_np((int)id);

        describe_call(session, 0, nullptr, false, details);
        details->site = abbreviation ? profile_format(session->profile, "SIG%s", abbreviation)
                                     : profile_format(session->profile, "signal %u", id);
        return;
    }
    if (context->key.callee & CALLEE_IS_ADDRESS)
        id = resolve_target(session, session->processes[context->process], point,
                            context->key.callee & ~CALLEE_IS_ADDRESS);
    details->tid = context_thread(context);
    details->is_label = id & TARGET_IS_LABEL;
    describe_call(session, point, session->plan->functions[id & ~TARGET_IS_LABEL],
                  !context->key.parent, details);
}

struct context_details *context_details(struct session *session, u32 context)
{
    while (arrlenu(session->contexts) <= context)
        arrput(session->contexts, (struct context_details){});
    if (!session->contexts[context].function)
        describe(session, kernel_context(&session->kernel, context), &session->contexts[context]);
    return &session->contexts[context];
}
