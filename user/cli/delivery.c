#include "user/cli/delivery.h"

#include "user/base/containers.h"
#include "user/base/memory.h"
#include "user/capture/capture.h"
#include "user/cli/commands.h"
#include "user/cli/spool.h"
#include "user/report/flat.h"

static enum output_kind output_kind(const struct options *options)
{
    return options->format->is_collected                         ? OUTPUT_PUBLIC
           : options->format->is_capture || options->interval_ns ? OUTPUT_PRIVATE
                                                                 : OUTPUT_IN_PLACE;
}

static bool open_capture(struct delivery *delivery, struct error *error)
{
    FILE *file = delivery->output.file;

    if (!delivery->output.replacement.path)
        file = delivery->scratch = scratch_open(error);
    if (!file)
        return false;
    delivery->output.must_last = true;
    delivery->capture = capture_writer_create(fileno(file));
    if (delivery->options->events)
        delivery->events = capture_writer_sink(delivery->capture);
    return true;
}

static bool open_events(struct delivery *delivery, struct error *error)
{
    const struct options *options = delivery->options;
    FILE *stream = options->trace.reads == WANT_EXACT_READS
                       ? output_without_delay(&delivery->output, error)
                       : delivery->output.file;

    if (stream && options->format->open_timeline) {
        delivery->events = options->format->open_timeline(stream);
        delivery->timeline_is_open = true;
    } else if (stream) {
        delivery->lines = event_writer_create(stream, wants_json(options));
        delivery->events = event_writer_sink(delivery->lines);
    }
    return stream;
}

bool delivery_open(struct delivery *delivery, const struct options *options, struct error *error)
{
    const struct format *format = options->format;
    bool is_open = true;

    *delivery = (struct delivery){.options = options};
    if (!output_open(&delivery->output, format->write_folder ? NULL : options->output,
                     output_kind(options), error))
        return false;
    if (format->is_capture)
        is_open = open_capture(delivery, error);
    else if (options->events || format->open_timeline)
        is_open = open_events(delivery, error);
    if (!is_open)
        delivery_close(delivery, &(struct error){""});
    return is_open;
}

void delivery_begin_events(struct delivery *delivery)
{
    if (delivery->events.write && !delivery->capture)
        output_begin(&delivery->output);
}

static struct text_layout layout_of(const struct delivery *delivery)
{
    struct text_layout layout = delivery->options->layout;

    layout.columns = output_columns(delivery->output.file);
    return layout;
}

static bool write_capture(struct delivery *delivery, const struct profile *profile)
{
    const char *name = delivery->output.path ?: "the output";
    char piece[BUFSIZ];
    struct error reason;

    if (!capture_writer_finish(delivery->capture, profile, &reason))
        return fail(&delivery->error, "cannot write %s: %s", name, reason.message);
    output_begin(&delivery->output);
    if (!delivery->scratch)
        return true;
    for (size_t size; (size = fread(piece, 1, sizeof piece, delivery->scratch));)
        fwrite(piece, 1, size, delivery->output.file);
    return !ferror(delivery->scratch) || fail_errno(&delivery->error, "cannot write %s", name);
}

void delivery_write(struct delivery *delivery, const struct profile *profile)
{
    const struct options *options = delivery->options;
    const struct format *format = options->format;
    FILE *out = delivery->output.file;

    if (delivery->capture) {
        delivery->failed = !write_capture(delivery, profile);
        return;
    }
    output_begin(&delivery->output);
    if (delivery->timeline_is_open) {
        format->close_timeline(delivery->events, profile);
        delivery->timeline_is_open = false;
    } else if (delivery->lines) {
        each (note, profile->notes)
            say(*note);
    } else if (format->write_folder) {
        delivery->failed = !format->write_folder(options->output, profile, &delivery->error);
    } else if (format->write_text) {
        (options->flat ? report_flat_text : format->write_text)(out, profile, layout_of(delivery));
    } else {
        (options->flat ? report_flat_json : format->write)(out, profile);
    }
}

void delivery_write_diff(struct delivery *delivery, const struct profile *const *profiles)
{
    output_begin(&delivery->output);
    if (wants_json(delivery->options))
        report_diff_json(delivery->output.file, profiles);
    else
        report_diff_text(delivery->output.file, profiles, layout_of(delivery));
}

bool delivery_close(struct delivery *delivery, struct error *error)
{
    bool is_closed;

    if (delivery->timeline_is_open)
        delivery->options->format->close_timeline(delivery->events, NULL);
    event_writer_destroy(delivery->lines);
    capture_writer_destroy(delivery->capture);
    release_file(&delivery->scratch);
    is_closed = output_close(&delivery->output, error);
    if (delivery->failed)
        *error = delivery->error;
    return is_closed && !delivery->failed;
}

bool deliver_snapshot(const struct options *options, const struct profile *profile,
                      struct error *error)
{
    struct delivery delivery;

    if (!delivery_open(&delivery, options, error))
        return false;
    delivery.output.must_last = false;
    delivery_write(&delivery, profile);
    return delivery_close(&delivery, error);
}
