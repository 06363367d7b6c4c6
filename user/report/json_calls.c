#include "user/report/json_calls.h"

#include "user/base/containers.h"
#include "user/base/memory.h"
#include "user/report/values.h"

static void write_slow_tree(struct json *json, const struct slow_call *call)
{
    each (node, call->tree) {
        u32 next_depth = node == &arrlast(call->tree) ? 0 : node[1].depth;

        fprintf(
            json->out,
            "{\"function\":%s,\"module\":%s,\"site\":%s,\"calls\":%lu,\"counted\":%s,"
            "\"estimated\":%s,\"total_ns\":%lu,\"self_ns\":%lu,\"typical_ns\":%lu,\"children\":[",
            quoted(json, node->function), quoted(json, node->module), quoted(json, node->site),
            node->calls, boolean(node->calls), boolean(call->tree_is_sampled), node->total_ns,
            node->self_ns, node->typical_ns);
        for (u32 open = node->depth + 1; open > next_depth; open--)
            fputs(open == next_depth + 1 && next_depth ? "]}," : "]}", json->out);
    }
}

static void write_slow_call(struct json *json, const struct slow_call *call)
{
    AUTO_FREE char *arguments = values_as_json(call->arguments);
    AUTO_ARRFREE const struct slow_node **path = slow_call_culprit_path(call);

    fprintf(json->out,
            "{\"duration_ns\":%lu,\"estimated\":%s,\"typical_ns\":%lu,\"pid\":%u,\"tid\":%u,"
            "\"start_ns\":%lu,\"running_ns\":%lu,\"blocked_ns\":%lu,\"preempted_ns\":%lu,"
            "\"samples\":%lu,\"args\":%s,\"culprit\":[",
            call->duration_ns, boolean(call->estimated), call->typical_ns, call->pid, call->tid,
            call->start_ns, slow_call_running_ns(call), call->blocked_ns, call->preempted_ns,
            call->samples, arguments);
    each (node, path)
        fprintf(json->out, "%s%s", node == path ? "" : ",", quoted(json, (*node)->function));
    fputs("],\"waits\":[", json->out);
    each (wait, call->waits)
        fprintf(json->out, "%s{\"system_call\":%s,\"lock\":%s,\"count\":%lu,\"wait_ns\":%lu}",
                wait == call->waits ? "" : ",", quoted(json, wait->system_call),
                quoted(json, wait->lock), wait->count, wait->ns);
    fputs("],\"tree\":", json->out);
    write_slow_tree(json, call);
    fputc('}', json->out);
}

void write_frames(struct json *json, const struct named_frame *frames)
{
    fputc('[', json->out);
    each (frame, frames)
        fprintf(json->out, "%s{\"function\":%s,\"module\":%s,\"site\":%s}",
                frame == frames ? "" : ",", quoted(json, frame->function),
                quoted(json, frame->module), quoted(json, frame->site));
    fputc(']', json->out);
}

void write_root_calls(struct json *json)
{
    const struct root_calls *calls = &json->profile->root_calls;

    if (calls->slower_ns)
        fprintf(json->out, ",\n\"slower\":{\"than_ns\":%lu,\"calls\":%lu}", calls->slower_ns,
                calls->slower_count);
    fputs(",\n\"slowest\":[", json->out);
    each (call, calls->slowest) {
        fputs(separator(call, calls->slowest), json->out);
        write_slow_call(json, call);
    }
    fputs("],\n\"callers\":[", json->out);
    each (caller, calls->callers) {
        fprintf(json->out, "%s{\"root\":%s,\"calls\":%lu,\"estimated\":%s,\"stack\":",
                separator(caller, calls->callers), quoted(json, caller->root), caller->calls,
                boolean(caller->estimated));
        write_frames(json, caller->stack);
        fputc('}', json->out);
    }
    fputs("],\n\"threads\":[", json->out);
    each (thread, calls->threads) {
        fprintf(json->out, "%s{\"pid\":%u,\"tid\":%u,\"name\":%s,",
                separator(thread, calls->threads), thread->pid, thread->tid,
                quoted(json, thread->name));
        if (thread->creator)
            fprintf(json->out, "\"creator\":%u,\"created_at\":", thread->creator);
        else
            fputs("\"creator\":null,\"created_at\":", json->out);
        write_frames(json, thread->created_at);
        fputc('}', json->out);
    }
    fputc(']', json->out);
}
