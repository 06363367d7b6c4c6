#include "user/base/containers.h"
#include "user/capture/capture.h"
#include "user/capture/filter.h"
#include "user/capture/merge.h"
#include "user/cli/commands.h"
#include "user/cli/delivery.h"
#include "user/report/flat.h"
#include "user/tui/tui.h"

static bool narrow(const struct options *options, struct profile *profile, struct error *error)
{
    const struct trace_options *trace = &options->trace;

    return filter_profile(profile, &(struct filter){trace->roots, trace->leaves, trace->max_depth},
                          error);
}

static bool is_one_whole_capture(const struct options *options)
{
    const struct trace_options *trace = &options->trace;

    return arrlen(options->captures) == 1 && !trace->roots && !trace->leaves &&
           trace->max_depth == UNLIMITED_DEPTH;
}

static bool load(const struct options *options, struct profile *profile, struct error *error)
{
    const char *path = options->captures[0];
    size_t count = arrlenu(options->captures);

    if (!(count == 1 ? capture_read(path, profile, error)
                     : capture_merge(options->captures, count, profile, error)))
        return false;
    if (options->trace.by_thread && profile->roots && !profile->roots[0]->tid &&
        profile->roots[0]->calls)
        return fail(error, "%s is not split by thread; trace with --threads for that", path);
    if (options->events && !capture_has_events(path))
        return fail(error, "%s has no events; trace with --events to keep them", path);
    return narrow(options, profile, error);
}

static bool show(const struct options *options, struct profile *profile, struct error *error)
{
    const char *path = options->captures[0];
    struct delivery delivery;
    bool is_whole = true;

    if (options->tui && !tui_browse(profile, options->layout, error))
        return false;
    if (options->tui && arrlen(options->destinations) == 1 && !options->destinations->path)
        return true;
    if (!delivery_open(&delivery, options, error))
        return false;
    delivery_begin_events(&delivery);
    if (delivery.events.write && is_one_whole_capture(options))
        is_whole = capture_replay(path, profile, &delivery.events, error);
    if (is_whole)
        delivery_write(&delivery, profile);
    return delivery_close(&delivery, is_whole ? error : &(struct error){""}) && is_whole;
}

static bool compare(const struct options *options, struct profile **profiles, struct error *error)
{
    struct delivery delivery;

    for (enum side side = BEFORE; side < SIDES; side++) {
        if (!capture_merge(&options->captures[side], 1, profiles[side], error) ||
            !narrow(options, profiles[side], error))
            return false;
    }
    if (!delivery_open(&delivery, options, error))
        return false;
    delivery_write_diff(&delivery, (const struct profile *const *)profiles);
    return delivery_close(&delivery, error);
}

int command_report(const struct options *options, struct error *error)
{
    struct profile *profiles[SIDES] = {profile_create(), profile_create()};
    int status = EXIT_FAILURE;

    if (options->diff ? compare(options, profiles, error)
                      : load(options, profiles[0], error) && show(options, profiles[0], error))
        status = options->check && lock_profile_fails_check(&profiles[0]->locks) ? EXIT_FINDING
                                                                                 : EXIT_SUCCESS;
    profile_destroy(profiles[BEFORE]);
    profile_destroy(profiles[AFTER]);
    return status;
}
