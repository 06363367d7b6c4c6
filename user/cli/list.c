#include "user/base/containers.h"
#include "user/base/memory.h"
#include "user/binary/names.h"
#include "user/cli/commands.h"
#include "user/cli/output.h"
#include "user/report/json_strings.h"
#include "user/target/images.h"

#include <string.h>

struct listed {
    char *name;
    const char *module;
    u64 address, size;
};

static void list_binary(struct binary *binary, const struct pattern *pattern, struct listed **list)
{
    each (symbol, binary_functions(binary)) {
        if (binary_is_code(binary, symbol->address) && pattern_matches(pattern, binary, symbol))
            arrput(*list, ((struct listed){name_for_display(symbol->name), binary->name,
                                           symbol->address, symbol->size}));
    }
}

/* A plain word finds every name that contains it. */
static struct pattern listing_pattern(const char *text)
{
    struct pattern pattern = pattern_create(text ?: "*");

    if (!pattern.is_glob) {
        pattern.name = reconcat(pattern.name, "*", pattern.name, "*", nullptr);
        pattern.is_glob = true;
    }
    return pattern;
}

static int compare_listed(const void *left, const void *right)
{
    const struct listed *a = left, *b = right;

    return strcmp(a->module, b->module) ?: strcmp(a->name, b->name) ?: COMPARE(a->address, b->address);
}

static void print_list(FILE *out, const struct listed *list, bool json)
{
    struct json_strings *strings = nullptr;

    each (function, list) {
        if (json)
            fprintf(out, "{\"function\":%s,\"module\":%s,\"offset\":\"0x%lx\",\"size\":%lu}\n",
                    json_quoted(&strings, function->name), json_quoted(&strings, function->module),
                    function->address, function->size);
        else
            fprintf(out, "%-40s  %s:0x%lx\n", function->name, function->module, function->address);
    }
    json_strings_destroy(strings);
}

static bool write_list(const struct options *options, const struct image *images,
                       struct error *error)
{
    struct pattern pattern = listing_pattern(options->list_pattern);
    AUTO_ARRFREE struct listed *list = nullptr;
    struct output output;
    bool written = false;

    each (image, images)
        list_binary(image->binary, &pattern, &list);
    pattern_destroy(&pattern);
    arrsort(list, compare_listed);
    if (!list && options->list_pattern)
        return fail(error, "no function matches %s", options->list_pattern);
    if (!list)
        return fail(error, "%s has no function names; install its debug symbols",
                    images->binary->name);
    if (output_open(&output, options->destinations->path, OUTPUT_IN_PLACE, error)) {
        output_begin(&output);
        print_list(output.file, list, format_is_json(options->destinations->format));
        written = output_close(&output, error);
    }
    each (function, list)
        free(function->name);
    return written;
}

int command_list(const struct options *options, struct error *error)
{
    AUTO_ARRFREE struct image *images = nullptr;
    struct file_cache files = {};
    struct binary *file = nullptr;
    bool listed;

    if (options->trace.pid)
        images = images_of_process(&files, options->trace.pid, error);
    else
        file = binary_create(options->list_file, options->list_file, error);
    if (file)
        arrput(images, ((struct image){.binary = file}));
    listed = images && write_list(options, images, error);
    binary_destroy(file);
    file_cache_destroy(&files);
    return listed ? EXIT_SUCCESS : EXIT_FAILURE;
}
