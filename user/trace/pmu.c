/*
 * The events are opened like the timer: on each thread, for any CPU, and inherited. BPF sends their
 * samples through the event ring with the context or the stack, so they need no ring of their own.
 */
#include "user/trace/pmu.h"

#include "user/base/clock.h"
#include "user/base/containers.h"
#include "user/base/memory.h"
#include "user/trace/pmu_events.h"
#include "user/trace/priority.h"
#include "user/trace/sampler.h"

#include <errno.h>
#include <math.h>
#include <sys/ioctl.h>
#include <sys/mman.h>

#define PMU_FOLDER "/sys/bus/event_source/devices"
#define HIGHEST_RATE 2003       /* a prime, so as not to beat with the program */
#define LEAST_INTERRUPT_NS 3000 /* an NMI that reads and writes several MSRs */
/* Of the budget. Copies of stacks and context switches come on top of the interrupts. */
#define INTERRUPTS_SHARE 0.08
#define TOTAL_SHARE 0.12
#define SAVINGS_NS                                                                                 \
    (200 * MILLISECOND) /* so that pauses are few: each is a call for each thread                  \
                         */
#define LONGEST_PAUSE_NS SECOND
#define TRIAL_INTERRUPTS 100 /* IBS picks a load only about one time in four */
#define SWITCH_TRIALS 5

struct pmu_sampler {
    struct load_events events;
    int *fds;
    u64 unsampled_threads;
    bool is_paused;
    u32 switch_ns;
    double credit_ns;
    u64 spent_ns, settled_at;
};

/* Returns the name of the PMU that refused, with errno set, or nullptr. */
static const char *open_events(struct session *session, pid_t tid)
{
    struct pmu_sampler *pmu = session->pmu;

    for (size_t i = 0; i < pmu->events.count; i++) {
        const struct load_event *kind = &pmu->events.kinds[i];
        int leader =
            kind->leader.size ? open_perf_event(&kind->leader, tid, -1, -1, &pmu->fds) : -1;

        if ((kind->leader.size && leader < 0) ||
            open_perf_event(&kind->loads, tid, leader, session->kernel.load_program, &pmu->fds) < 0)
            return kind->pmu;
    }
    return nullptr;
}

static void close_events(struct session *session)
{
    each (fd, session->pmu->fds)
        link_close_later(&session->closer, *fd);
    arrfree(session->pmu->fds);
}

/* This reaches the events that were inherited too. */
static void run_events(const struct pmu_sampler *pmu, bool run)
{
    each (fd, pmu->fds)
        ioctl(*fd, run ? PERF_EVENT_IOC_ENABLE : PERF_EVENT_IOC_DISABLE, 0);
}

/* The kernel lowers its limit when interrupts are slow, and refuses events that ask for more. */
static u64 highest_rate()
{
    AUTO_FCLOSE FILE *file = fopen("/proc/sys/kernel/perf_event_max_sample_rate", "re");
    char number[32];
    u64 limit = file && fgets(number, sizeof number, file) ? strtoul(number, nullptr, 10) : 0;

    return MIN(limit ?: HIGHEST_RATE, HIGHEST_RATE);
}

static void lower_rate_to_budget(struct session *session)
{
    struct load_events *events = &session->pmu->events;
    u64 rate = (u64)fmax(
        session->options->budget * INTERRUPTS_SHARE * SECOND / session->kernel.pmu->sample_ns, 1);

    for (size_t i = 0; session->options->budget && i < events->count; i++)
        events->kinds[i].loads.sample_freq = MIN(events->kinds[i].loads.sample_freq, rate);
}

/* Reads some memory until BPF reports one of those reads. */
static bool gives_true_samples(volatile struct pmu_state *state, u64 rate)
{
    char *memory = mmap(nullptr, TRIAL_BYTES, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    double until = own_cpu_ns() + (double)(TRIAL_INTERRUPTS * SECOND) / (double)rate;

    if (memory == MAP_FAILED)
        return false;
    state->trial_address = (u64)memory;
    while (!state->passed_trial && own_cpu_ns() < until) {
        for (size_t offset = 0; offset < TRIAL_BYTES; offset += sizeof(u64))
            (void)*(volatile char *)&memory[offset];
        /* The only loads that software sees are those that fault. */
        if (state->is_synchronous)
            madvise(memory, TRIAL_BYTES, MADV_DONTNEED);
    }
    munmap(memory, TRIAL_BYTES);
    return state->passed_trial;
}

/* A context switch stops the events and later starts them, which is dear in a virtual machine. */
static u32 measure_switch_ns(const struct pmu_sampler *pmu)
{
    u64 least = SECOND;

    for (int i = 0; i < SWITCH_TRIALS; i++) {
        u64 began = now_ns(), took;

        run_events(pmu, false);
        run_events(pmu, true);
        took = now_ns() - began;
        least = MIN(least, took);
    }
    return least / arrlenu(pmu->fds);
}

static bool passes_trial(struct session *session, struct error *why_not)
{
    volatile struct pmu_state *state = session->kernel.pmu;
    struct pmu_sampler *pmu = session->pmu;
    u64 rate = highest_rate();
    const char *refuser;

    state->sample_ns = MAX(session->kernel.settings->sample_ns, LEAST_INTERRUPT_NS);
    if (!find_load_events(secure_getenv("FNBPF_TEST_PMUS") ?: PMU_FOLDER, rate, &pmu->events,
                          why_not))
        return false;
    state->is_synchronous = pmu->events.kinds[0].loads.type == PERF_TYPE_SOFTWARE;
    refuser = open_events(session, gettid());
    if (refuser && errno == EINVAL && pmu->events.source == READS_IBS)
        return fail(why_not, "the kernel refuses IBS for a single thread, which takes Linux 6.2");
    if (refuser)
        return fail_errno(why_not, "the PMU `%s` refuses to sample loads", refuser);
    if (!gives_true_samples(state, rate))
        return fail(why_not, "the PMU accepts the event but gives no sample with an address; "
                             "another profiler may be using it");
    pmu->switch_ns = measure_switch_ns(pmu);
    return true;
}

enum read_source pmu_try(struct session *session, struct error *why_not)
{
    volatile struct pmu_state *state = session->kernel.pmu;
    struct pmu_sampler *pmu = session->pmu = NEW(struct pmu_sampler);
    bool works = passes_trial(session, why_not);

    run_events(pmu, false);
    state->trial_address = 0;
    if (!works) {
        pmu_stop(session);
        return READS_TIMER;
    }
    close_events(session);
    lower_rate_to_budget(session);
    state->switch_ns = pmu->switch_ns;
    pmu->spent_ns = state->spent_ns;
    pmu->settled_at = now_ns();
    return pmu->events.source;
}

bool choose_sampled_reads(struct session *session)
{
    enum wanted_reads wanted = session->options->reads;
    struct error why_not;

    if (wanted != WANT_BEST_SAMPLES && wanted != WANT_PMU_SAMPLES)
        return true;
    session->profile->read_source = pmu_try(session, &why_not);
    session->kernel.settings->reads = !session->pmu;
    return session->pmu || wanted == WANT_BEST_SAMPLES ||
           fail(session->error, "cannot sample reads with the PMU: %s; --reads=timer needs none",
                why_not.message);
}

void pmu_sample_thread(struct session *session, pid_t tid)
{
    if (session->pmu && open_events(session, tid) && errno != ESRCH)
        session->pmu->unsampled_threads++;
}

void pmu_keep_to_budget(struct session *session)
{
    volatile struct pmu_state *state = session->kernel.pmu;
    struct pmu_sampler *pmu = session->pmu;
    double share = session->options->budget * TOTAL_SHARE * fmax(session->meter.busy, 1);
    double savings_ns = share * SAVINGS_NS;
    u64 now = now_ns(), spent_ns = state->spent_ns;

    if (!pmu || !share)
        return;
    pmu->credit_ns += share * (double)(now - pmu->settled_at) - (double)(spent_ns - pmu->spent_ns);
    pmu->credit_ns = fmax(fmin(pmu->credit_ns, savings_ns), -share * LONGEST_PAUSE_NS);
    pmu->settled_at = now;
    pmu->spent_ns = spent_ns;
    if (pmu->is_paused ? pmu->credit_ns < 0 : pmu->credit_ns > -savings_ns)
        return;
    pmu->is_paused = !pmu->is_paused;
    state->switch_ns = pmu->is_paused ? 0 : pmu->switch_ns;
    run_events(pmu, !pmu->is_paused);
}

void pmu_stop(struct session *session)
{
    struct pmu_sampler *pmu = session->pmu;

    if (!pmu)
        return;
    if (pmu->unsampled_threads && session->profile)
        profile_notef(session->profile, "threads whose reads the PMU refused to sample: %lu",
                      pmu->unsampled_threads);
    session->kernel.pmu->switch_ns = 0;
    close_events(session);
    free(TAKE(session->pmu));
}
