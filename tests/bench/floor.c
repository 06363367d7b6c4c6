/*
 * The peers' floor: what any tracer pays that puts a uprobe and a uretprobe on the first instruction
 * of each function, before it does anything with them.
 *
 * usage: floor FILE OFFSET... -- COMMAND [ARG...]
 */
#include "user/base/containers.h"
#include "user/base/memory.h"
#include "user/target/launch.h"
#include "user/trace/links.h"

#include <bpf/bpf.h>
#include <err.h>
#include <fcntl.h>
#include <string.h>

static int load_empty_program(void)
{
    const struct bpf_insn return_zero[] = {{.code = BPF_ALU64 | BPF_MOV | BPF_K},
                                           {.code = BPF_JMP | BPF_EXIT}};
    LIBBPF_OPTS(bpf_prog_load_opts, options, .expected_attach_type = ATTACH_UPROBE_MULTI);

    return bpf_prog_load(BPF_PROG_TYPE_KPROBE, "empty", "GPL", return_zero, COUNT_OF(return_zero),
                         &options);
}

int main(int argc, char **argv)
{
    struct link_request request = {.program = load_empty_program()};
    AUTO_ARRFREE u64 *offsets = NULL;
    struct launch launch;
    struct error error;
    struct held held;
    sigset_t none;
    int next = 2;

    for (; next < argc && strcmp(argv[next], "--") != 0; next++)
        arrput(offsets, strtoul(argv[next], NULL, 0));
    if (++next >= argc)
        errx(2, "usage: floor FILE OFFSET... -- COMMAND [ARG...]");
    sigemptyset(&none);
    if (!launch_prepare(&launch, argv + next, &none, &error))
        errx(1, "%s", error.message);
    request.file = open(argv[1], O_RDONLY | O_CLOEXEC);
    request.pid = launch.pid;
    request.offsets = offsets;
    for (int on_return = 0; on_return <= 1; on_return++) {
        request.on_return = on_return;
        if (link_create(&request) < 0)
            err(1, "cannot attach to %s", argv[1]);
    }
    if (!launch_release(&launch, argv[next], &error))
        errx(1, "%s", error.message);
    while (launch_next_held(&launch, true, &held))
        held_release(&held, false);
    return launch.exit_status;
}
