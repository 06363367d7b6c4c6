#include "user/base/containers.h"
#include "user/base/memory.h"
#include "user/base/text.h"
#include "user/cli/commands.h"
#include "user/cli/delivery.h"
#include "user/cli/output.h"
#include "user/tui/tui.h"

#include <string.h>

struct run {
    const struct options *options;
    struct delivery delivery;
    struct profile *profile;
    struct session *session;
    struct tui *tui;
    bool shows_status, status_is_drawn, last_rewrite_failed;
};

/* At the right edge, with the cursor put back, so that a launched command can go on printing. */
static void draw_status(struct run *run, const char *text)
{
    int column = MAX(output_columns(stderr) - text_width(text), 1);

    if (run->options->trace.command)
        fprintf(stderr, "\0337\033[K\033[%dG%s\0338", column, text);
    else
        fprintf(stderr, "\r\033[K%s\r", text);
    run->status_is_drawn = *text;
}

static void clear_status(struct run *run)
{
    if (run->status_is_drawn)
        draw_status(run, "");
}

static void on_warning(void *context, const char *message)
{
    clear_status(context);
    say(message);
}

static void on_start(void *context, const struct profile *profile)
{
    struct run *run = context;
    AUTO_FREE char *message =
        xasprintf("tracing %s%s in %s (%u); Ctrl-C stops",
                  run->options->trace.roots ? run->options->trace.roots[0].text : "locks",
                  arrlen(run->options->trace.roots) > 1 ? " and more" : "", profile->target_name,
                  profile->pid);

    delivery_begin_events(&run->delivery);
    if (!profile->launched && !run->tui)
        say(message);
}

static void on_progress(void *context, const struct trace_progress *progress)
{
    struct run *run = context;
    AUTO_FREE char *status =
        xasprintf("%.1f s   %s calls   %s probes%s", (double)progress->elapsed_ns / 1e9,
                  text_count(progress->root_calls).text, text_count(progress->sites).text,
                  progress->lost_events  ? "   losing events"
                  : progress->is_sampled ? "   sampling to stay in budget"
                                         : "");

    if (run->shows_status)
        draw_status(run, status);
    if (run->tui && tui_has_quit(run->tui))
        session_stop(run->session);
}

static void explain_silence(const struct run *run)
{
    const struct profile *profile = run->profile;
    AUTO_FREE char *message = nullptr;

    if (profile_call_count(profile) || profile->is_lock_audit)
        return;
    message = xasprintf("%s was never called in %s; %s, or trace its caller if it may be inlined",
                        run->options->trace.roots[0].text, text_duration(profile->duration_ns).text,
                        profile->launched ? "check that the command reaches it"
                                          : "send it some work or trace for longer");
    say(message);
}

/* A file that cannot be rewritten now may be next time, so the trace goes on. */
static bool on_snapshot(void *context, const struct profile *profile)
{
    struct run *run = context;
    struct error error;
    bool failed = !deliver_snapshot(run->options, profile, &error);

    if (failed && !run->last_rewrite_failed)
        on_warning(run, error.message);
    run->last_rewrite_failed = failed;
    return true;
}

static bool on_snapshot_for_tui(void *context, const struct profile *profile)
{
    return tui_show(((struct run *)context)->tui, profile);
}

static bool has_something_to_show(const struct run *run)
{
    const struct destination *destinations = run->options->destinations;
    const struct profile *profile = run->profile;

    return profile_call_count(profile) || profile->is_lock_audit || profile->notes ||
           arrlen(destinations) > 1 || destinations->path || !destinations->format->write_text;
}

int command_trace(const struct options *options, struct error *error)
{
    struct run run = {.options = options};
    struct trace_observer observer = {.started = on_start,
                                      .progress = on_progress,
                                      .warn = on_warning,
                                      .snapshot = options->interval_ns ? on_snapshot : nullptr,
                                      .snapshot_interval_ns = options->interval_ns,
                                      .context = &run};
    struct session *session;
    bool traced;
    int status;

    if (!delivery_open(&run.delivery, options, error))
        return EXIT_FAILURE;
    observer.events = run.delivery.events;
    if (options->tui) {
        run.tui = tui_create(options->layout, error);
        if (!run.tui) {
            delivery_close(&run.delivery, &(struct error){""});
            return EXIT_FAILURE;
        }
        observer.snapshot = on_snapshot_for_tui;
        observer.snapshot_interval_ns = TUI_INTERVAL_NS;
    }
    run.shows_status =
        isatty(STDERR_FILENO) && !(options->events && delivery_has_terminal(&run.delivery));
    run.profile = profile_create();
    session = run.session = session_create(&options->trace, &observer);
    traced = session_run(session, run.profile, error);
    tui_end(run.tui);
    clear_status(&run);
    if (traced && has_something_to_show(&run))
        delivery_write(&run.delivery, run.profile);
    traced &= delivery_close(&run.delivery, traced ? error : &(struct error){""});
    if (traced)
        explain_silence(&run);
    if (options->check && run.profile->locks.findings &&
        run.profile->locks.findings->kind == FINDING_DEADLOCK && session_command_runs(session)) {
        say("ending the command, which is deadlocked");
        session_kill_command(session);
    } else if (session_command_runs(session)) {
        if (!traced)
            say(error->message);
        error->message[0] = '\0';
        say("tracing has stopped; waiting for the command to end");
    }
    status = session_finish(session);
    if (traced && options->check && lock_profile_fails_check(&run.profile->locks))
        status = EXIT_FINDING;
    tui_destroy(run.tui);
    session_destroy(session);
    profile_destroy(run.profile);
    return traced ? status : EXIT_FAILURE;
}
