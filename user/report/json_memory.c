#include "user/base/containers.h"
#include "user/report/json_output.h"

static void write_cache_counts(struct json *json, const struct access_counts *counts)
{
    u64 leveled = access_counts_leveled(counts);

    if (access_counts_leveled(&json->profile->accesses)) {
        fprintf(json->out, ",\"levels\":{\"unknown\":%lu", counts->reads - leveled);
        for (int level = LEVEL_L1; level < CACHE_LEVELS; level++)
            fprintf(json->out, ",\"%s\":%lu", cache_level_name(level), counts->levels[level]);
        fputc('}', json->out);
    }
    if (json->profile->accesses.timed_reads)
        fprintf(json->out, ",\"timed_reads\":%lu,\"latency_cycles\":%lu", counts->timed_reads,
                counts->latency_cycles);
}

static void write_counts(struct json *json, const char *reads, const struct access_counts *counts)
{
    fprintf(json->out, ",\"%s\":%lu,\"read_bytes\":%lu", reads, counts->reads, counts->read_bytes);
    if (json->profile->has_footprints)
        fprintf(json->out, ",\"writes\":%lu,\"write_bytes\":%lu", counts->writes,
                counts->write_bytes);
    write_cache_counts(json, counts);
}

static void write_footprint(struct json *json, const struct call_node *node,
                            const struct footprint *footprint)
{
    fprintf(json->out,
            ",\"footprint_bytes\":%lu,\"footprint_lines\":%lu,\"footprint_pages\":%lu,"
            "\"accessed_bytes\":%lu,\"reuse_bytes\":%lu,\"read_after_write_bytes\":%lu",
            footprint->bytes, footprint->lines, footprint->pages, footprint->accessed_bytes,
            footprint->accessed_bytes - footprint->bytes, footprint->read_after_write_bytes);
    if (!node->parent)
        fprintf(json->out, ",\"stack_bytes\":%lu", footprint->stack_bytes);
}

void write_node_memory(struct json *json, const struct call_node *node)
{
    write_counts(json, "reads", &node->accesses);
    if (!json->profile->has_footprints)
        return;
    fprintf(json->out, ",\"id\":%u", node->id);
    write_footprint(json, node, &node->footprint);
}

static void write_object(struct json *json, const struct data_object *object)
{
    const struct touched_offsets *touched = &object->touched;

    fprintf(json->out, "{\"kind\":\"%s\",\"name\":%s,\"module\":%s,\"size\":%lu",
            object_kind_name(object->kind), quoted(json, object->name),
            quoted(json, object->module), object->size);
    write_counts(json, "reads", &object->accesses);
    if (json->profile->has_footprints)
        fprintf(json->out, ",\"footprint_bytes\":%lu", object->footprint_bytes);
    if (object->blocks) {
        fprintf(json->out, ",\"blocks\":%lu,\"allocated_bytes\":%lu,\"allocated_at\":[",
                object->blocks, object->allocated_bytes);
        each (frame, object->allocated_at)
            fprintf(json->out, "%s%s", frame == object->allocated_at ? "" : ",",
                    quoted(json, *frame));
        fputc(']', json->out);
    }
    if (touched->ranges) {
        fprintf(json->out, ",\"touched\":{\"bytes\":%lu,\"closed_gap\":%lu,\"ranges\":[",
                touched->bytes, touched->closed_gap);
        each (range, touched->ranges)
            fprintf(json->out, "%s[%lu,%lu]", range == touched->ranges ? "" : ",", range->start,
                    range->end);
        fputs("]}", json->out);
    }
    fputs(",\"fields\":[", json->out);
    each (field, object->fields) {
        fprintf(json->out, "%s{\"name\":%s,\"offset\":%lu,\"size\":%lu",
                separator(field, object->fields), quoted(json, field->name), field->offset,
                field->size);
        write_counts(json, "reads", &field->accesses);
        fputc('}', json->out);
    }
    fputs("]}", json->out);
}

static void begin_code(struct json *json, const char *before, const char *function,
                       const char *module, u64 offset, const char *site)
{
    fprintf(json->out, "%s{\"function\":%s,\"module\":%s,\"offset\":\"0x%lx\",\"site\":%s", before,
            quoted(json, function), quoted(json, module), offset, quoted(json, site));
}

static void write_reads(struct json *json, const struct profile *profile)
{
    fprintf(json->out, ",\n\"reads\":{\"source\":\"%s\"", read_source_name(profile->read_source));
    write_counts(json, "count", &profile->accesses);
    fputs(",\"objects\":[", json->out);
    each (object, profile->objects) {
        fputs(separator(object, profile->objects), json->out);
        write_object(json, object);
    }
    fputs("],\"instructions\":[", json->out);
    each (code, profile->instructions) {
        begin_code(json, separator(code, profile->instructions), code->function, code->module,
                   code->offset, code->site);
        write_counts(json, "reads", &code->accesses);
        fputc('}', json->out);
    }
    fputs("],\"unknown\":[", json->out);
    each (code, profile->unknown_accesses) {
        begin_code(json, separator(code, profile->unknown_accesses), code->function, code->module,
                   code->offset, code->site);
        fprintf(json->out, ",\"reason\":%s,\"count\":%lu}", quoted(json, code->reason),
                code->count);
    }
    fputs("]}", json->out);
}

static void write_lines(struct json *json, const struct profile *profile)
{
    fputs(",\n\"lines\":[", json->out);
    each (line, profile->lines) {
        fprintf(json->out, "%s{\"file\":%s,\"line\":%u,\"function\":%s,\"module\":%s",
                separator(line, profile->lines), quoted(json, line->file), line->number,
                quoted(json, line->function), quoted(json, line->module));
        if (profile->read_source == READS_EXACT)
            fprintf(json->out, ",\"count\":%lu,\"instructions\":%lu", line->count,
                    line->instructions);
        write_counts(json, "reads", &line->accesses);
        fputc('}', json->out);
    }
    fputc(']', json->out);
}

static void write_blocks(struct json *json, const struct profile *profile)
{
    fputs(",\n\"blocks\":[", json->out);
    each (block, profile->blocks) {
        begin_code(json, separator(block, profile->blocks), block->function, block->module,
                   block->offset, block->site);
        fprintf(json->out, ",\"last_offset\":\"0x%lx\",\"instructions\":%lu,\"count\":%lu}",
                block->last_offset, block->instructions, block->count);
    }
    fputc(']', json->out);
}

static void write_ranking(struct json *json, const struct profile *profile)
{
    fputs(",\n\"footprints\":[", json->out);
    each (rank, profile->footprints) {
        begin_code(json, separator(rank, profile->footprints), rank->node->function,
                   rank->node->module, rank->node->offset, rank->node->site);
        fprintf(json->out, ",\"id\":%u", rank->node->id);
        if (rank->tid)
            fprintf(json->out, ",\"pid\":%u,\"tid\":%u", rank->pid, rank->tid);
        write_footprint(json, rank->node, &rank->footprint);
        fputc('}', json->out);
    }
    fputc(']', json->out);
}

void write_memory(struct json *json)
{
    write_reads(json, json->profile);
    write_lines(json, json->profile);
    if (json->profile->read_source == READS_EXACT)
        write_blocks(json, json->profile);
    if (json->profile->has_footprints)
        write_ranking(json, json->profile);
}
