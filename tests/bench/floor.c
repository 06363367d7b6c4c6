/*
 * The peers' floor: what any tracer pays that puts a uprobe and a uretprobe on the first
 * instruction of each function, before it does anything with them.
 *
 * usage: floor FILE:ADDRESS... -- COMMAND [ARG...]
 */
#include "user/base/containers.h"
#include "user/base/memory.h"
#include "user/binary/binary.h"
#include "user/target/launch.h"
#include "user/trace/links.h"

#include <err.h>
#include <string.h>

/* Takes the run of arguments that name the same file as the first. Returns how many that is. */
static int probe_file(char **arguments, struct link_request request)
{
    AUTO_FREE char *path = xstrndup(arguments[0], strcspn(arguments[0], ":"));
    AUTO_ARRFREE u64 *offsets = nullptr;
    struct error error;
    struct binary *binary = binary_create(path, path, &error);
    int count = 0;

    if (!binary)
        errx(1, "%s", error.message);
    for (; !strncmp(arguments[count], arguments[0], strlen(path) + 1); count++)
        arrput(offsets, binary_file_offset(
                            binary, strtoul(arguments[count] + strlen(path) + 1, nullptr, 0)));
    request.file = binary->fd;
    request.offsets = offsets;
    for (int on_return = 0; on_return <= 1; on_return++) {
        request.on_return = on_return;
        if (link_create(&request) < 0)
            err(1, "cannot attach to %s", path);
    }
    binary_destroy(binary);
    return count;
}

int main(int argc, char **argv)
{
    struct link_request request = {.program = load_empty_program()};
    struct launch launch;
    struct error error;
    struct held held;
    sigset_t none;
    int dashes = 1;

    while (dashes < argc && strcmp(argv[dashes], "--") != 0)
        dashes++;
    if (dashes + 1 >= argc)
        errx(2, "usage: floor FILE:ADDRESS... -- COMMAND [ARG...]");
    sigemptyset(&none);
    if (!launch_prepare(&launch, argv + dashes + 1, &none, &error))
        errx(1, "%s", error.message);
    request.pid = launch.pid;
    for (int next = 1; next < dashes;)
        next += probe_file(argv + next, request);
    if (!launch_release(&launch, argv[dashes + 1], &error))
        errx(1, "%s", error.message);
    while (launch_next_held(&launch, true, &held))
        held_release(&held, false);
    return launch.exit_status;
}
