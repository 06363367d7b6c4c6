#include "user/trace/links.h"

#include "user/base/containers.h"
#include "user/base/memory.h"

#include <bpf/bpf.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/perf_event.h>
#include <sys/syscall.h>

/* The link_create part of union bpf_attr. */
struct uprobe_multi_attributes {
    u32 program, unused_target, attach_type, link_flags;
    const char *path;
    const u64 *offsets, *reference_counters, *cookies;
    u32 count, flags, pid, padding;
};

int link_create(const struct link_request *request)
{
    AUTO_FREE char *path = xasprintf("/proc/self/fd/%d", request->file);
    struct uprobe_multi_attributes attributes = {
        .program = request->program,
        .attach_type = ATTACH_UPROBE_MULTI,
        .path = path,
        .offsets = request->offsets,
        .cookies = request->cookies,
        .count = arrlen(request->offsets),
        .flags = request->on_return,
        .pid = request->pid ?: -1, /* 0 would patch every process on the machine */
    };

    return (int)syscall(SYS_bpf, BPF_LINK_CREATE, &attributes, sizeof attributes);
}

int load_empty_program()
{
    const struct bpf_insn return_zero[] = {{.code = BPF_ALU64 | BPF_MOV | BPF_K},
                                           {.code = BPF_JMP | BPF_EXIT}};
    /* NOLINTNEXTLINE(clang-analyzer-optin.core.EnumCastOutOfRange): newer than the header */
    LIBBPF_OPTS(bpf_prog_load_opts, options, .expected_attach_type = ATTACH_UPROBE_MULTI);

    return bpf_prog_load(BPF_PROG_TYPE_KPROBE, "empty", "GPL", return_zero, COUNT_OF(return_zero),
                         &options);
}

/*
 * The first multi links saw only one thread of a process. The kernels that mended that also refuse
 * a negative pid, before they look at the file.
 */
bool multi_links_work()
{
    AUTO_CLOSE int program = load_empty_program(), folder = open("/", O_PATH | O_CLOEXEC);
    AUTO_ARRFREE u64 *offsets = nullptr;
    struct link_request request = {.program = program, .file = folder, .pid = getpid()};

    arrput(offsets, 0);
    request.offsets = offsets;
    if (program < 0 || link_create(&request) >= 0 || errno != EBADF)
        return false;
    request.pid = -1;
    return link_create(&request) < 0 && errno == EINVAL;
}

int classic_link_create(const struct link_request *request)
{
    AUTO_FREE char *path = xasprintf("/proc/self/fd/%d", request->file);
    AUTO_FCLOSE FILE *type = fopen("/sys/bus/event_source/devices/uprobe/type", "re");
    LIBBPF_OPTS(bpf_link_create_opts, options, .perf_event.bpf_cookie = request->cookies[0]);
    struct perf_event_attr attributes = {
        .size = sizeof attributes, .uprobe_path = (u64)path, .probe_offset = request->offsets[0]};
    AUTO_CLOSE int event = -1;
    char number[16];

    if (!type || !fgets(number, sizeof number, type) || !request->pid)
        return -1;
    attributes.type = strtoul(number, nullptr, 10);
    event =
        (int)syscall(SYS_perf_event_open, &attributes, request->pid, -1, -1, PERF_FLAG_FD_CLOEXEC);
    return event < 0 ? -1 : bpf_link_create(request->program, event, BPF_PERF_EVENT, &options);
}
