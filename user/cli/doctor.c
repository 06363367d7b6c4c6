/* What this kernel, CPU and user can do, and how to mend the rest. */
#include "user/base/memory.h"
#include "user/base/text.h"
#include "user/cli/commands.h"

#include <linux/capability.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <sys/utsname.h>
#include <unistd.h>

enum verdict {
    FINE,
    LIMITED,
    BROKEN
};

static void print_check(enum verdict verdict, const char *subject, const char *detail)
{
    printf("%-8s %-23s %s\n", (const char *const[]){"ok", "limited", "FAILED"}[verdict], subject,
           detail);
}

static bool has_capability(int capability)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3] = {};

    return !syscall(SYS_capget, &header, sets) &&
           sets[CAP_TO_INDEX(capability)].effective & CAP_TO_MASK(capability);
}

static void check_capabilities()
{
    static const struct {
        int capability;
        bool is_part_of_sys_admin;
        enum verdict without;
        const char *name, *use;
    } capabilities[] = {
        {CAP_BPF, true, BROKEN, "CAP_BPF", "loads the BPF programs"},
        {CAP_PERFMON, true, BROKEN, "CAP_PERFMON", "attaches probes and samples"},
        {CAP_SYS_PTRACE, false, LIMITED, "CAP_SYS_PTRACE", "looks into other users' processes"},
        {CAP_CHECKPOINT_RESTORE, true, LIMITED, "CAP_CHECKPOINT_RESTORE",
         "opens libraries that were deleted or replaced"},
        {CAP_SYS_NICE, false, LIMITED, "CAP_SYS_NICE",
         "removes hot probes promptly on a busy machine"},
    };

    for (size_t i = 0; i < sizeof capabilities / sizeof *capabilities; i++) {
        bool has = has_capability(capabilities[i].capability) ||
                   (capabilities[i].is_part_of_sys_admin && has_capability(CAP_SYS_ADMIN));
        char detail[128];

        snprintf(detail, sizeof detail, "%s%s", capabilities[i].use,
                 has ? "" : "; missing, so use sudo or setcap");
        print_check(has ? FINE : capabilities[i].without, capabilities[i].name, detail);
    }
}

static void check_reads(const struct trace_abilities *abilities)
{
    bool has_pmu = abilities->read_source != READS_TIMER;
    AUTO_FREE char *detail =
        xasprintf("from %s samples, with%s cache levels and latencies%s%s",
                  read_source_name(abilities->read_source), has_pmu ? "" : "out",
                  has_pmu ? "" : ": ", has_pmu ? "" : abilities->why_no_pmu.message);

    print_check(has_pmu ? FINE : LIMITED, "memory reads", detail);
}

int command_doctor(const struct options *, struct error *)
{
    struct trace_abilities abilities = {};
    struct utsname system;
    char detail[256];

    uname(&system);
    print_check(FINE, "kernel", system.release);
    check_capabilities();
    trace_examine(&abilities);
    print_check(abilities.loads ? FINE : BROKEN, "BPF programs",
                abilities.loads ? "accepted by the kernel" : abilities.why_not.message);
    if (!abilities.loads)
        return EXIT_FAILURE;
    print_check(abilities.has_multi_links ? FINE : LIMITED, "uprobe multi links",
                abilities.has_multi_links
                    ? "thousands of probes go in and out quickly"
                    : "only about 100 probes, and they take root; Linux 6.6.35 or 6.10 has them");
    snprintf(detail, sizeof detail, "a hit costs %s, or %s if single-stepped",
             text_duration(abilities.hit_ns).text, text_duration(abilities.stepped_hit_ns).text);
    print_check(abilities.probes ? FINE : BROKEN, "uprobes",
                abilities.probes ? detail : abilities.why_not.message);
    if (abilities.probes)
        print_check(abilities.samples ? FINE : BROKEN, "timer samples",
                    abilities.samples ? "divide the time between calls"
                                      : abilities.why_not.message);
    if (abilities.samples)
        check_reads(&abilities);
    return abilities.samples ? EXIT_SUCCESS : EXIT_FAILURE;
}
