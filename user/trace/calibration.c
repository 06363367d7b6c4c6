#include "user/trace/calibration.h"

#include "user/base/containers.h"
#include "user/base/memory.h"

#include <errno.h>
#include <fcntl.h>
#include <link.h>

#define CHEAP_HITS 1001
#define STEPPED_HITS 101

void fnbpf_cheap_site(void);
void fnbpf_stepped_site(void);
__asm__(".pushsection .text\n"
        "fnbpf_cheap_site: call 1f\n"
        "1: add $8, %rsp\n"
        "ret\n"
        "fnbpf_stepped_site: xor %eax, %eax\n"
        "ret\n"
        ".popsection");

static u64 own_file_offset(const struct mapping *mappings, void (*function)(void))
{
    const struct mapping *mapping = mapping_at(mappings, (u64)function);

    return mapping ? (u64)function - mapping->start + mapping->offset : 0;
}

bool calibration_attach(struct session *session)
{
    AUTO_CLOSE int self = open("/proc/self/exe", O_RDONLY | O_CLOEXEC);
    AUTO_ARRFREE u64 *offsets = NULL, *cookies = NULL;
    struct mapping *mappings = mappings_read(getpid());
    u64 cookie = cookie_make(plan_add_bare_site(session->plan, SITE_CALIBRATION), 0, 0);
    struct error error;

    arrput(offsets, own_file_offset(mappings, fnbpf_cheap_site));
    arrput(offsets, own_file_offset(mappings, fnbpf_stepped_site));
    arrput(cookies, cookie);
    arrput(cookies, cookie);
    mappings_free(mappings);
    if (!offsets[0]) {
        fail(&error, "/proc is not mounted for this pid namespace; fnbpf needs it");
        return session_fail(session, &error);
    }
    session->calibration_link = link_create(&(struct link_request){
        session->kernel.site_program, self, getpid(), offsets, cookies, false});
    if (session->calibration_link >= 0)
        return true;
    if (errno == EINVAL)
        fail(&error, "this kernel has no uprobe multi links; fnbpf needs Linux 6.6 or later");
    else
        fail_errno(&error, "cannot attach a uprobe");
    return session_fail(session, &error);
}

/* The mean, less the slowest tenth, which interrupts have hit. */
static u32 typical_hit_ns(const struct kernel *kernel, void (*site)(void), size_t hits)
{
    AUTO_ARRFREE u64 *gaps = NULL;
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
    return sum / kept;
}

void calibrate(struct session *session)
{
    struct kernel *kernel = &session->kernel;

    kernel->settings->cheap_hit_ns = typical_hit_ns(kernel, fnbpf_cheap_site, CHEAP_HITS);
    kernel->settings->stepped_hit_ns = typical_hit_ns(kernel, fnbpf_stepped_site, STEPPED_HITS);
}
