/* pprof's profile.proto, gzipped. Its fields may come in any order, so each is written when met. */
#include "user/base/memory.h"
#include "user/report/export_tree.h"
#include "user/report/exports.h"
#include "user/report/protobuf.h"

#include <zlib.h>

#define CHUNK_BYTES (1 << 16)
#define WITH_GZIP_HEADER 16
#define ZLIB_MEMORY_LEVEL 8

enum pprof_field {
    PROFILE_SAMPLE_TYPE = 1,
    PROFILE_SAMPLE = 2,
    PROFILE_MAPPING = 3,
    PROFILE_LOCATION = 4,
    PROFILE_FUNCTION = 5,
    PROFILE_STRING = 6,
    PROFILE_DURATION = 10,
    PROFILE_COMMENT = 13,
    PROFILE_DEFAULT_SAMPLE_TYPE = 14,
    TYPE_NAME = 1,
    TYPE_UNIT = 2,
    SAMPLE_LOCATIONS = 1,
    SAMPLE_VALUES = 2,
    SAMPLE_LABEL = 3,
    LABEL_KEY = 1,
    LABEL_TEXT = 2,
    OWN_ID = 1, /* of a mapping, a location or a function */
    MAPPING_FILE = 5,
    MAPPING_HAS_FUNCTIONS = 7,
    LOCATION_MAPPING = 2,
    LOCATION_LINE = 4,
    LINE_FUNCTION = 1,
    LINE_NUMBER = 2,
    FUNCTION_NAME = 2,
    FUNCTION_FILE = 4,
};

struct pprof {
    FILE *out;
    z_stream gzip;
    struct export_tree tree;
    /* Vectors. A string can be added while a message is open. */
    u8 *messages, *string_table;
    struct numbering *strings, *mappings, *locations;
};

static void compress_bytes(struct pprof *pprof, u8 *bytes, int flush)
{
    u8 packed[CHUNK_BYTES];

    pprof->gzip.next_in = bytes;
    pprof->gzip.avail_in = arrlenu(bytes);
    do {
        pprof->gzip.next_out = packed;
        pprof->gzip.avail_out = sizeof packed;
        deflate(&pprof->gzip, flush);
        fwrite(packed, 1, sizeof packed - pprof->gzip.avail_out, pprof->out);
    } while (!pprof->gzip.avail_out);
    arrclear(bytes);
}

static u32 string_index(struct pprof *pprof, const char *text)
{
    bool is_new = false;
    u32 index = *text ? number_of(&pprof->strings, (u64)text, 0, &is_new) : 0;

    if (is_new)
        proto_string(&pprof->string_table, PROFILE_STRING, text);
    return index;
}

static void put_text(struct pprof *pprof, u32 field, const char *text)
{
    proto_number(&pprof->messages, field, string_index(pprof, text));
}

static u32 mapping_of(struct pprof *pprof, const char *module)
{
    u8 **out = &pprof->messages;
    bool is_new;
    u32 id = number_of(&pprof->mappings, (u64)module, 0, &is_new);

    if (is_new) {
        size_t mapping = proto_begin(out, PROFILE_MAPPING);

        proto_number(out, OWN_ID, id);
        put_text(pprof, MAPPING_FILE, module);
        proto_number(out, MAPPING_HAS_FUNCTIONS, true); /* or pprof looks for the file */
        proto_end(out, mapping);
    }
    return id;
}

/* Each has a function of its own, because that is where the format keeps the site's file. */
static u32 location_of(struct pprof *pprof, u32 function_id, u32 site_id)
{
    const struct export_function *function = &pprof->tree.functions[function_id];
    const struct export_site *site = &pprof->tree.sites[site_id];
    u8 **out = &pprof->messages;
    bool is_new;
    u32 id = number_of(&pprof->locations, function_id, site->line ? site_id : 0, &is_new), mapping;
    size_t message, line;

    if (!is_new)
        return id;
    mapping = mapping_of(pprof, function->module);
    message = proto_begin(out, PROFILE_FUNCTION);
    proto_number(out, OWN_ID, id);
    put_text(pprof, FUNCTION_NAME, function->name);
    put_text(pprof, FUNCTION_FILE, site->line ? site->file : "");
    proto_end(out, message);

    message = proto_begin(out, PROFILE_LOCATION);
    proto_number(out, OWN_ID, id);
    proto_number(out, LOCATION_MAPPING, mapping);
    line = proto_begin(out, LOCATION_LINE);
    proto_number(out, LINE_FUNCTION, id);
    proto_number(out, LINE_NUMBER, site->line);
    proto_end(out, line);
    proto_end(out, message);
    return id;
}

/* `callers` has the location of each call that led here, outermost first. */
static void put_sample(struct pprof *pprof, const struct export_node *node, const u32 *callers)
{
    const struct export_figures *figures = &node->figures;
    u8 **out = &pprof->messages;
    u32 leaf = location_of(pprof, node->function, 0);
    u32 omitted = node->depth > MAX_EXPORTED_FRAMES ? location_of(pprof, 0, 0) : 0;
    size_t sample = proto_begin(out, PROFILE_SAMPLE), part = proto_begin(out, SAMPLE_LOCATIONS);

    proto_varint(out, leaf);
    if (omitted)
        proto_varint(out, omitted);
    for (u32 i = MIN(node->depth, MAX_EXPORTED_FRAMES) - 1; i--;)
        proto_varint(out, callers[i]);
    proto_end(out, part);
    part = proto_begin(out, SAMPLE_VALUES);
    for (int metric = 0; metric < pprof->tree.metric_count; metric++)
        proto_varint(out, figures->own[metric]);
    proto_end(out, part);
    if (figures->estimated) {
        part = proto_begin(out, SAMPLE_LABEL);
        put_text(pprof, LABEL_KEY, "count");
        put_text(pprof, LABEL_TEXT, figures->is_uncounted ? "unknown" : "estimated");
        proto_end(out, part);
    }
    proto_end(out, sample);
}

static void put_samples(struct pprof *pprof)
{
    static const u64 nothing[EXPORT_METRICS];
    const struct export_tree *tree = &pprof->tree;
    u32 callers[MAX_EXPORTED_FRAMES] = {};

    for (u32 id = 0; (id = export_tree_next(tree, id));) {
        const struct export_node *node = &tree->nodes[id];

        if (node->parent && node->depth <= MAX_EXPORTED_FRAMES)
            callers[node->depth - 2] =
                location_of(pprof, tree->nodes[node->parent].function, node->site);
        if (memcmp(node->figures.own, nothing, sizeof nothing) != 0)
            put_sample(pprof, node, callers);
        if (arrlen(pprof->messages) >= CHUNK_BYTES)
            compress_bytes(pprof, pprof->messages, Z_NO_FLUSH);
    }
}

void report_pprof(FILE *out, const struct profile *profile)
{
    struct pprof pprof = {.out = out, .tree = export_tree_create(profile, BY_SITE)};
    const struct metric_name *metrics = pprof.tree.metrics;
    char **remarks = export_remarks(profile);

    if (deflateInit2(&pprof.gzip, Z_BEST_SPEED, Z_DEFLATED, MAX_WBITS + WITH_GZIP_HEADER,
                     ZLIB_MEMORY_LEVEL, Z_DEFAULT_STRATEGY) != Z_OK)
        xmalloc_failed(CHUNK_BYTES);
    proto_string(&pprof.string_table, PROFILE_STRING, "");
    for (int metric = 0; metric < pprof.tree.metric_count; metric++) {
        size_t type = proto_begin(&pprof.messages, PROFILE_SAMPLE_TYPE);

        put_text(&pprof, TYPE_NAME, metrics[metric].name);
        put_text(&pprof, TYPE_UNIT, metrics[metric].is_time ? "nanoseconds" : "count");
        proto_end(&pprof.messages, type);
    }
    put_text(&pprof, PROFILE_DEFAULT_SAMPLE_TYPE, metrics[METRIC_TIME].name);
    proto_number(&pprof.messages, PROFILE_DURATION, profile->duration_ns);
    each (remark, remarks)
        put_text(&pprof, PROFILE_COMMENT, *remark);
    put_samples(&pprof);
    compress_bytes(&pprof, pprof.messages, Z_NO_FLUSH);
    compress_bytes(&pprof, pprof.string_table, Z_FINISH);

    deflateEnd(&pprof.gzip);
    arrfree(pprof.messages);
    arrfree(pprof.string_table);
    hmfree(pprof.strings);
    hmfree(pprof.mappings);
    hmfree(pprof.locations);
    free_strings(remarks);
    export_tree_destroy(&pprof.tree);
}
