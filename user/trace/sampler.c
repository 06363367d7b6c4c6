#include "user/trace/sampler.h"

#include "user/base/containers.h"
#include "user/trace/pmu.h"

#include <errno.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

int open_perf_event(const struct perf_event_attr *attributes, pid_t tid, int leader, int program,
                    int **fds)
{
    int fd = (int)syscall(SYS_perf_event_open, attributes, tid, -1, leader, PERF_FLAG_FD_CLOEXEC);

    if (fd < 0)
        return -1;
    arrput(*fds, fd);
    return program >= 0 && ioctl(fd, PERF_EVENT_IOC_SET_BPF, program) ? -1 : fd;
}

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
        if (open_perf_event(&attributes, *tid, -1, session->kernel.timer_program,
                            &session->samplers) < 0 &&
            errno != ESRCH) {
            fail_errno(&error, "cannot start the sampling timer on thread %d", *tid);
            return session_fail(session, &error);
        }
        pmu_sample_thread(session, *tid);
    }
    return true;
}

void stop_sampling(struct session *session)
{
    each (fd, session->samplers)
        link_close_later(&session->closer, *fd);
    arrfree(session->samplers);
    pmu_stop(session);
}
