#include "user/cli/outlet.h"

#include "user/base/memory.h"
#include "user/capture/capture.h"
#include "user/cli/spool.h"
#include "user/report/flat.h"

static enum output_kind output_kind(const struct options *options, const struct format *format)
{
    return format->is_collected                         ? OUTPUT_PUBLIC
           : format->is_capture || options->interval_ns ? OUTPUT_PRIVATE
                                                        : OUTPUT_IN_PLACE;
}

static bool open_capture(struct outlet *outlet, struct error *error)
{
    FILE *file = outlet->output.file;

    if (!outlet->output.replacement.path)
        file = outlet->scratch = scratch_open(error);
    if (!file)
        return false;
    outlet->output.must_last = true;
    outlet->capture = capture_writer_create(fileno(file));
    if (outlet->options->events)
        outlet->events = capture_writer_sink(outlet->capture);
    return true;
}

static bool open_events(struct outlet *outlet, struct error *error)
{
    const struct options *options = outlet->options;
    FILE *stream = options->trace.reads == WANT_EXACT_READS
                       ? output_without_delay(&outlet->output, error)
                       : outlet->output.file;

    if (stream && outlet->format->open_timeline) {
        outlet->events = outlet->format->open_timeline(stream);
        outlet->timeline_is_open = true;
    } else if (stream) {
        outlet->lines = event_writer_create(stream, format_is_json(outlet->format));
        outlet->events = event_writer_sink(outlet->lines);
    }
    return stream;
}

bool outlet_open(struct outlet *outlet, const struct options *options,
                 const struct destination *destination, struct error *error)
{
    const struct format *format = destination->format;
    bool is_open = true;

    *outlet = (struct outlet){.options = options, .format = format, .path = destination->path};
    if (!output_open(&outlet->output, format->write_folder ? nullptr : outlet->path,
                     output_kind(options, format), error))
        return false;
    if (format->is_capture)
        is_open = open_capture(outlet, error);
    else if ((options->events && format_is_plain(format)) || format->open_timeline)
        is_open = open_events(outlet, error);
    if (!is_open)
        outlet_close(outlet, &(struct error){""});
    return is_open;
}

void outlet_begin_events(struct outlet *outlet)
{
    if (outlet->events.write && !outlet->capture)
        output_begin(&outlet->output);
}

static struct text_layout layout_of(const struct outlet *outlet)
{
    struct text_layout layout = outlet->options->layout;

    layout.columns = output_columns(outlet->output.file);
    return layout;
}

static bool write_capture(struct outlet *outlet, const struct profile *profile)
{
    const char *name = outlet->output.path ?: "the output";
    char piece[BUFSIZ];
    struct error reason;

    if (!capture_writer_finish(outlet->capture, profile, &reason))
        return fail(&outlet->error, "cannot write %s: %s", name, reason.message);
    output_begin(&outlet->output);
    if (!outlet->scratch)
        return true;
    for (size_t size; (size = fread(piece, 1, sizeof piece, outlet->scratch));)
        fwrite(piece, 1, size, outlet->output.file);
    return !ferror(outlet->scratch) || fail_errno(&outlet->error, "cannot write %s", name);
}

void outlet_write(struct outlet *outlet, const struct profile *profile)
{
    const struct options *options = outlet->options;
    const struct format *format = outlet->format;
    FILE *out = outlet->output.file;

    if (outlet->capture) {
        outlet->failed = !write_capture(outlet, profile);
        return;
    }
    output_begin(&outlet->output);
    if (outlet->lines)
        return;
    if (outlet->timeline_is_open) {
        format->close_timeline(outlet->events, profile);
        outlet->timeline_is_open = false;
    } else if (format->write_folder) {
        outlet->failed = !format->write_folder(outlet->path, profile, &outlet->error);
    } else if (format->write_text) {
        (options->flat ? report_flat_text : format->write_text)(out, profile, layout_of(outlet));
    } else {
        (options->flat && format_is_json(format) ? report_flat_json : format->write)(out, profile);
    }
}

void outlet_write_diff(struct outlet *outlet, const struct profile *const *profiles)
{
    output_begin(&outlet->output);
    if (format_is_json(outlet->format))
        report_diff_json(outlet->output.file, profiles);
    else
        report_diff_text(outlet->output.file, profiles, layout_of(outlet));
}

bool outlet_close(struct outlet *outlet, struct error *error)
{
    bool is_closed;

    if (outlet->timeline_is_open)
        outlet->format->close_timeline(outlet->events, nullptr);
    event_writer_destroy(outlet->lines);
    capture_writer_destroy(outlet->capture);
    release_file(&outlet->scratch);
    is_closed = output_close(&outlet->output, error);
    if (outlet->failed)
        *error = outlet->error;
    return is_closed && !outlet->failed;
}
