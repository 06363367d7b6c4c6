/* Written as it goes: a tree of a million nodes would take gigabytes as Jansson objects. */
#include "user/base/containers.h"
#include "user/report/json_calls.h"

static void write_root_figures(struct json *json, const struct call_node *root)
{
    fprintf(json->out, ",\"calls_min\":%lu,", root->calls_min);
    if (root->calls_max == UNBOUNDED)
        fputs("\"calls_max\":null,", json->out);
    else
        fprintf(json->out, "\"calls_max\":%lu,", root->calls_max);
    fprintf(json->out,
            "\"timed_calls\":%lu,\"p50_ns\":%lu,\"p99_ns\":%lu,\"max_ns\":%lu,\"latency_error_ns\":"
            "%lu",
            root->timed_calls, root->p50_ns, root->p99_ns, root->max_ns, root->latency_error_ns);
}

static void write_nodes(struct json *json, struct call_node *const *nodes)
{
    fputc('[', json->out);
    each (entry, nodes) {
        const struct call_node *node = *entry;

        fprintf(json->out,
                "%s{\"function\":%s,\"module\":%s,\"offset\":\"0x%lx\",\"site\":%s,\"calls\":%lu,"
                "\"estimated\":%s,"
                "\"recursive\":%s,\"unwound\":%lu,\"total_ns\":%lu,\"self_ns\":%lu,"
                "\"total_error_ns\":%lu,\"self_error_ns\":%lu,",
                separator(entry, nodes), quoted(json, node->function), quoted(json, node->module),
                node->offset, quoted(json, node->site), node->calls, boolean(node->estimated),
                boolean(node->recursive), node->unwound, node->total_ns, node->self_ns,
                node->total_error_ns, node->self_error_ns);
        fprintf(json->out, "\"counted\":%s,\"blocked_ns\":%lu,\"preempted_ns\":%lu",
                boolean(node->counted), node->blocked_ns, node->preempted_ns);
        if (node->inlined)
            fprintf(json->out, ",\"inlined\":%s", quoted(json, node->inlined));
        if (node->tid)
            fprintf(json->out, ",\"pid\":%u,\"tid\":%u", node->pid, node->tid);
        if (!node->parent)
            write_root_figures(json, node);
        write_node_memory(json, node);
        fputs(",\"children\":", json->out);
        write_nodes(json, node->children);
        fputc('}', json->out);
    }
    fputc(']', json->out);
}

void report_json(FILE *out, const struct profile *profile)
{
    const struct probe_statistics *probes = &profile->probes;
    struct json json = {.out = out, .profile = profile};
    char budget[32] = "null";

    if (profile->budget)
        snprintf(budget, sizeof budget, "%g", profile->budget);
    fprintf(
        out,
        "{\"schema\":1,\"target\":{\"name\":%s,\"pid\":%u,\"launched\":%s},\"duration_ns\":%lu,\n"
        "\"complete\":%s,\"lost_events\":%lu,\"overhead\":{\"budget\":%s,\"measured\":%.4f},\n"
        "\"probes\":{\"sites\":%lu,\"hits\":%lu,\"stepped_hits\":%lu,\"hit_ns\":%lu,"
        "\"stepped_hit_ns\":%lu,\"held_ns\":%lu,\"startup_ns\":%lu},\n\"notes\":[",
        quoted(&json, profile->target_name), profile->pid, boolean(profile->launched),
        profile->duration_ns, boolean(profile->complete), profile->lost_events, budget,
        profile->overhead, probes->sites, probes->hits, probes->stepped_hits, probes->hit_ns,
        probes->stepped_hit_ns, probes->held_ns, probes->startup_ns);
    each (note, profile->notes)
        fprintf(out, "%s%s", separator(note, profile->notes), quoted(&json, *note));
    fputs("],\n\"processes\":[", out);
    each (process, profile->processes)
        fprintf(out, "%s{\"pid\":%u,\"inner_pid\":%u,\"name\":%s}",
                separator(process, profile->processes), process->pid, process->inner_pid,
                quoted(&json, process->name));
    fprintf(out, "],\n\"cycles_per_second\":%lu,\"roots\":", profile->cycles_per_second);
    write_nodes(&json, profile->roots);
    write_root_calls(&json);
    write_memory(&json);
    write_locks(&json);
    fputs("}\n", out);
    json_strings_destroy(json.strings);
}
