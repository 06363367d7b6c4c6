#include "user/trace/sampler.h"

#include "user/base/containers.h"

#include <errno.h>
#include <linux/perf_event.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

bool sample_process(struct session *session, pid_t pid)
{
    AUTO_ARRFREE pid_t *threads = process_threads(pid);
    struct perf_event_attr attributes = {
        .size = sizeof attributes,
        .type = PERF_TYPE_SOFTWARE,
        .config = PERF_COUNT_SW_CPU_CLOCK,
        .sample_period = session->sample_period_ns,
        .inherit = true,
        .exclude_kernel = !session->plan->settings.is_governed,
        .exclude_hv = true,
    };
    struct error error;

    each (tid, threads) {
        int fd = (int)syscall(SYS_perf_event_open, &attributes, *tid, -1, -1, PERF_FLAG_FD_CLOEXEC);

        if (fd >= 0)
            arrput(session->samplers, fd);
        if (fd >= 0 ? ioctl(fd, PERF_EVENT_IOC_SET_BPF, session->kernel.timer_program)
                    : errno != ESRCH) {
            fail_errno(&error, "cannot start the sampling timer on thread %d", *tid);
            return session_fail(session, &error);
        }
    }
    return true;
}

void stop_sampling(struct session *session)
{
    each (fd, session->samplers)
        link_close_later(&session->closer, *fd);
    arrfree(session->samplers);
}
