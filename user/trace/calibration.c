#include "user/trace/calibration.h"

#include "user/base/containers.h"
#include "user/base/memory.h"

#include <errno.h>
#include <fcntl.h>
#include <link.h>

#define CHEAP_HITS 1001
#define STEPPED_HITS 101

void fnbpf_cheap_site();
void fnbpf_stepped_site();
__asm__(".pushsection .text\n"
        "fnbpf_cheap_site: call 1f\n"
        "1: add $8, %rsp\n"
        "ret\n"
        "fnbpf_stepped_site: xor %eax, %eax\n"
        "ret\n"
        ".popsection");

static u64 own_file_offset(const struct mapping *mappings, void (*function)())
{
    const struct mapping *mapping = mapping_at(mappings, (u64)function);

    return mapping ? (u64)function - mapping->start + mapping->offset : 0;
}

static bool attach_to_self(struct session *session, void (*function)(), u32 site)
{
    AUTO_CLOSE int self = open("/proc/self/exe", O_RDONLY | O_CLOEXEC);
    AUTO_ARRFREE u64 *offsets = nullptr, *cookies = nullptr;
    struct mapping *mappings = mappings_read(getpid());
    struct error error;
    int link;

    arrput(offsets, own_file_offset(mappings, function));
    arrput(cookies, cookie_make(site, 0, 0));
    mappings_free(mappings);
    if (!offsets[0]) {
        fail(&error, "/proc is not mounted for this pid namespace; fnbpf needs it");
        return session_fail(session, &error);
    }
    link = kernel_link(&session->kernel, self, getpid(), offsets, cookies);
    if (link < 0) {
        fail_errno(&error, "cannot attach a uprobe, which takes CONFIG_UPROBE_EVENTS and, without "
                           "multi links, root");
        return session_fail(session, &error);
    }
    arrput(session->calibration_links, link);
    return true;
}

/* The mean, less the slowest tenth, which interrupts have hit. */
static u32 typical_hit_ns(const struct kernel *kernel, void (*site)(), size_t hits)
{
    AUTO_ARRFREE u64 *gaps = nullptr;
    size_t kept = hits - hits / 10;
    u64 sum = 0;

    arrsetlen(gaps, hits);
    site();
    each (gap, gaps) {
        site();
        *gap = kernel->counters->calibration_ns;
    }
    arrsort(gaps, compare_keys);
    for (size_t i = 0; i < kept; i++)
        sum += gaps[i];
    return sum / MAX(kept, 1);
}

bool calibrate(struct session *session)
{
    struct kernel *kernel = &session->kernel;
    u32 site = plan_add_bare_site(session->plan, SITE_CALIBRATION);

    if (!attach_to_self(session, fnbpf_cheap_site, site) ||
        !attach_to_self(session, fnbpf_stepped_site, site))
        return false;
    kernel->settings->cheap_hit_ns = typical_hit_ns(kernel, fnbpf_cheap_site, CHEAP_HITS);
    kernel->settings->stepped_hit_ns = typical_hit_ns(kernel, fnbpf_stepped_site, STEPPED_HITS);
    /* Both are an exception that a virtual machine's host must handle. */
    kernel->settings->sample_ns = kernel->settings->stepped_hit_ns * 3 / 2;
    return true;
}
