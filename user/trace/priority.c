#include "user/trace/priority.h"

#include "user/base/clock.h"
#include "user/base/containers.h"
#include "user/base/memory.h"
#include "user/target/procfs.h"

#include <sched.h>
#include <sys/resource.h>
#include <sys/sysinfo.h>

#define RAISED_PRIORITY (-15)
#define LOWERED_PRIORITY 10
#define MAX_THREADS_LOOKED_AT 32
#define LOOKS_AT_LOAD 8

void set_urgency(bool urgent)
{
    /* Without the right to come back up, never go down. */
    if (!setpriority(PRIO_PROCESS, 0, RAISED_PRIORITY) && !urgent)
        setpriority(PRIO_PROCESS, 0, LOWERED_PRIORITY);
}

void set_real_time(bool on)
{
    sched_setscheduler(0, on ? SCHED_FIFO : SCHED_OTHER, &(struct sched_param){on});
}

static int other_running_threads()
{
    AUTO_FCLOSE FILE *file = fopen("/proc/loadavg", "re");
    int running = 0;

    return file && fscanf(file, "%*f %*f %*f %d", &running) == 1 ? running - 1 : 0;
}

bool machine_is_crowded()
{
    int running = 0;

    for (int look = 0; look < LOOKS_AT_LOAD; look++) {
        usleep(300);
        running += other_running_threads();
    }
    return running > (get_nprocs() - 1) * LOOKS_AT_LOAD + LOOKS_AT_LOAD / 4;
}

double own_cpu_ns()
{
    struct timespec used;

    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &used);
    return (double)used.tv_sec * SECOND + (double)used.tv_nsec;
}

void keep_off_cpus_of(pid_t pid)
{
    static cpu_set_t allowed;
    AUTO_ARRFREE pid_t *threads = process_threads(pid);
    cpu_set_t unused;

    if (!CPU_COUNT(&allowed))
        sched_getaffinity(0, sizeof allowed, &allowed);
    unused = allowed;
    each (thread, arrlen(threads) <= MAX_THREADS_LOOKED_AT ? threads : nullptr) {
        int cpu = thread_running_cpu(pid, *thread);

        if (cpu >= 0)
            CPU_CLR(cpu, &unused);
    }
    sched_setaffinity(0, sizeof unused, CPU_COUNT(&unused) ? &unused : &allowed);
}
