#include "user/trace/meter.h"

#include "user/base/clock.h"
#include "user/base/containers.h"
#include "user/trace/priority.h"

#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <math.h>
#include <unistd.h>

#define BUSY_INTERVAL_NS (20 * MILLISECOND)

/* A thread is on one CPU at a time, so the dearest CPU bounds what any thread paid. */
static double read_probe_cost(struct session *session, bool keep)
{
    struct meter *meter = &session->meter;
    double most = 0;
    u32 only_key = 0;

    while (arrlen(meter->costs) < libbpf_num_possible_cpus()) {
        arrput(meter->costs, (struct cost){});
        arrput(meter->costs_now, (struct cost){});
    }
    bpf_map_lookup_elem(session->kernel.costs, &only_key, meter->costs_now);
    for (ptrdiff_t cpu = 0; cpu < arrlen(meter->costs); cpu++) {
        struct cost now = meter->costs_now[cpu], before = meter->costs[cpu];

        /* On a crowded machine all of fnbpf's CPU time is counted anyway. */
        u64 displaced_ns = meter->crowded_cpus ? 0 : now.displaced_ns - before.displaced_ns;

        most = fmax(most, (double)(now.running_ns - before.running_ns + displaced_ns));
        if (keep)
            meter->costs[cpu] = meter->costs_now[cpu];
    }
    return most;
}

static double target_cpu_ns(const struct session *session)
{
    u64 total = 0, count;

    each (sampler, session->samplers)
        total += read(*sampler, &count, sizeof count) == sizeof count ? count : 0;
    return (double)total;
}

double meter_peek(struct session *session)
{
    return read_probe_cost(session, false);
}

double target_own_cpu_ns(struct session *session, double *probe_ns)
{
    double cpu_ns = target_cpu_ns(session);

    read_probe_cost(session, false);
    *probe_ns = 0;
    each (cost, session->meter.costs_now)
        *probe_ns += (double)cost->running_ns;
    return cpu_ns - *probe_ns;
}

double process_cpu_ns(pid_t pid)
{
    struct timespec used;
    clockid_t clock;

    return clock_getcpuclockid(pid, &clock) || clock_gettime(clock, &used)
               ? 0
               : (double)used.tv_sec * SECOND + (double)used.tv_nsec;
}

static double coarse_cpu_ns(const struct session *session)
{
    double total = 0;

    each (process, session->live)
        total += process_cpu_ns((*process)->pid);
    return total;
}

void meter_look_at_target(struct session *session)
{
    struct meter *meter = &session->meter;
    double cpu_ns = coarse_cpu_ns(session);
    u64 now = now_ns();

    meter->busy =
        meter->cpu_ns ? fmax(cpu_ns - meter->cpu_ns, 0) / (double)(now - meter->cpu_read_at) : 0;
    meter->cpu_ns = cpu_ns;
    meter->cpu_read_at = now;
}

struct meter_reading meter_read(struct session *session)
{
    struct meter *meter = &session->meter;
    u64 now = now_ns();
    struct meter_reading reading = {(double)(now - (meter->read_at ?: now)),
                                    read_probe_cost(session, true) + meter->patch_ns};

    if (meter->crowded_cpus) {
        double used_ns = own_cpu_ns();

        reading.cost_ns += (used_ns - meter->own_cpu_ns) / meter->crowded_cpus / TRUE_COST_FACTOR;
        meter->own_cpu_ns = used_ns;
    }
    meter->total_ns += reading.cost_ns;
    meter->patch_ns = 0;
    meter->read_at = now;
    if (session->options->budget && now - meter->cpu_read_at >= BUSY_INTERVAL_NS)
        meter_look_at_target(session);
    return reading;
}

/* Each rewrite interrupts the CPUs that run the target, which costs about as much as a step. */
void meter_charge_patches(struct session *session, size_t count)
{
    session->meter.patch_ns +=
        (double)count * session->kernel.settings->stepped_hit_ns * fmin(session->meter.busy, 1);
}

void meter_destroy(struct meter *meter)
{
    arrfree(meter->costs);
    arrfree(meter->costs_now);
}
