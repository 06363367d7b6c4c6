#include "user/trace/loading.h"

#include "user/base/containers.h"
#include "user/trace/audit.h"
#include "user/trace/calibration.h"
#include "user/trace/events.h"
#include "user/trace/pmu.h"
#include "user/trace/processes.h"
#include "user/trace/requests.h"
#include "user/trace/sampler.h"
#include "user/trace/slow_calls.h"
#include "user/trace/turns.h"

#include <bpf/libbpf.h>
#include <sys/epoll.h>
#include <sys/signalfd.h>

#define SHORTEST_SAMPLE_PERIOD_NS                                                                  \
    1'009'000               /* off the millisecond, not to beat with the program                   \
                             */
#define SAMPLING_SHARE 0.12 /* of the budget */

bool session_load(struct session *session, bool use_classic_uprobes)
{
    const struct trace_options *options = session->options;
    struct kernel *kernel = &session->kernel;
    struct epoll_event readable = {.events = EPOLLIN, .data.u64 = NOT_A_PROCESS};
    bool is_exact = session_is_exact(session);

    if (!kernel_load(kernel,
                     (struct kernel_needs){session->observer->events.write, is_exact,
                                           options->audits_locks, use_classic_uprobes},
                     session->error))
        return false;
    *(struct settings *)kernel->settings = (struct settings){
        .max_roots = options->max_roots ?: ~0UL,
        .max_depth = options->max_depth,
        .ring_high_water = kernel->ring_bytes / 4 * 3,
        .lock_epoch = session->epoch,
        .hold = options->command || is_exact,
        .is_exact = is_exact,
        .has_company = !options->command,
        .events = session->observer->events.write,
        .reads = options->reads && !is_exact,
    };
    slow_calls_start(session);
    session->plan = plan_create(
        (struct plan_settings){
            .max_depth = options->max_depth,
            .audits_locks = options->audits_locks,
            .is_governed =
                !session_needs_every_site(session) && (options->budget || !kernel->has_multi_links),
            .is_short_of_cpu = session->meter.crowded_cpus,
            .is_exact = is_exact,
            .with_writes = options->footprint,
            .predicts_branches = options->command,
            .sites_ahead_if_exact = kernel->has_multi_links ? MAX_SITES / 2 : 0,
            .target_waits = options->command && !options->budget && kernel->has_multi_links,
            .leaves = options->leaves,
            .followed_libraries = options->followed_libraries,
            .read_slot = process_read_slot,
            .context = session,
        },
        kernel->tables);
    session->request_ring = ring_buffer__new(kernel->requests, queue_request, session, nullptr);
    session->event_ring = ring_buffer__new(kernel->events, handle_event, session, nullptr);
    session->poller = epoll_create1(EPOLL_CLOEXEC);
    if (!session->request_ring || !session->event_ring ||
        epoll_ctl(session->poller, EPOLL_CTL_ADD, kernel->requests, &readable) ||
        epoll_ctl(session->poller, EPOLL_CTL_ADD, session->signals, &readable))
        return fail_errno(session->error, "cannot wait for events");
    if (!calibrate(session))
        return false;
    if (options->audits_locks)
        audit_create(session);
    session->sample_period_ns = SHORTEST_SAMPLE_PERIOD_NS;
    if (options->budget)
        session->sample_period_ns =
            MAX(SHORTEST_SAMPLE_PERIOD_NS,
                kernel->settings->sample_ns / (options->budget * SAMPLING_SHARE));
    return true;
}

void trace_examine(struct trace_abilities *abilities)
{
    struct session *session = session_create(&(struct trace_options){}, &(struct trace_observer){});

    session->error = &abilities->why_not;
    session->signals = signalfd(-1, &(sigset_t){}, SFD_CLOEXEC);
    abilities->probes = session_load(session, false);
    abilities->loads = session->kernel.settings;
    abilities->has_multi_links = session->kernel.has_multi_links;
    if (abilities->probes) {
        abilities->hit_ns = session->kernel.settings->cheap_hit_ns;
        abilities->stepped_hit_ns = session->kernel.settings->stepped_hit_ns;
        abilities->samples = sample_process(session, getpid());
        abilities->read_source = pmu_try(session, &abilities->why_no_pmu);
    }
    session_destroy(session);
}
