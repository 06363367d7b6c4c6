/* Function names for the shells. They pass the command line as it stands, unfinished. */
#include "user/base/containers.h"
#include "user/base/memory.h"
#include "user/base/text.h"
#include "user/binary/names.h"
#include "user/binary/pattern.h"
#include "user/cli/commands.h"
#include "user/target/images.h"

#include <string.h>

struct named_target {
    pid_t pid;
    const char *program;
};

static struct named_target target_in(char **words)
{
    struct named_target target = {};

    for (; *words && !target.program; words++) {
        const char *pid = text_in_list(*words, "-p --pid")     ? words[1]
                          : text_starts_with(*words, "--pid=") ? *words + strlen("--pid=")
                          : text_starts_with(*words, "-p")     ? *words + strlen("-p")
                                                               : nullptr;

        if (pid)
            target.pid = (pid_t)strtol(pid, nullptr, 10);
        if (!strcmp(*words, "--"))
            target.program = words[1];
    }
    return target;
}

/* Services are often in sbin, which is not on an ordinary user's path. */
static struct binary *open_program(const char *name)
{
    AUTO_FREE char *folders = concat(getenv("PATH") ?: "", ":/usr/local/sbin:/usr/sbin", nullptr);
    struct binary *binary = nullptr;
    struct error error;

    if (strchr(name, '/'))
        return binary_create(name, name, &error);
    for (char *rest = folders, *folder; !binary && (folder = strsep(&rest, ":"));) {
        AUTO_FREE char *path = concat(folder, "/", name, nullptr);

        binary = binary_create(path, path, &error);
    }
    return binary;
}

static void add_names(struct binary *binary, const struct pattern *typed, char ***names)
{
    if (!binary || (typed->place && !binary_is_called(binary, typed->place)))
        return;
    each (symbol, binary_functions(binary)) {
        AUTO_FREE char *name = name_without_signature(symbol->name);

        if (text_starts_with(name, typed->name) && binary_is_code(binary, symbol->address))
            arrput(*names, typed->place ? concat(typed->place, ":", name, nullptr) : TAKE(name));
    }
}

static int compare_names(const void *a, const void *b)
{
    return strcmp(*(char *const *)a, *(char *const *)b);
}

int complete_function(const char *beginning, char **words)
{
    struct named_target target = target_in(words);
    struct pattern typed = pattern_create(beginning);
    AUTO_ARRFREE struct image *images = nullptr;
    AUTO_FREE char *process = nullptr;
    struct file_cache files = {};
    struct binary *program = nullptr;
    char **names = nullptr;

    unsetenv("DEBUGINFOD_URLS"); /* a key press must not start a download */
    if (target.pid > 0)
        images = images_of_process(&files, target.pid, &(struct error){""});
    /* The shell is not root yet, so another user's process shows only its name. */
    if (target.pid > 0 && !images)
        process = process_name(target.pid);
    if ((process || target.program) && !images)
        program = open_program(process ?: target.program);
    add_names(program, &typed, &names);
    each (image, images)
        add_names(image->binary, &typed, &names);
    arrsort(names, compare_names);
    each (name, names) {
        if (name == names || strcmp(*name, name[-1]) != 0)
            puts(*name);
    }
    free_strings(names);
    binary_destroy(program);
    file_cache_destroy(&files);
    pattern_destroy(&typed);
    return EXIT_SUCCESS;
}
