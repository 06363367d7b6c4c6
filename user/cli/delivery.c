#include "user/cli/delivery.h"

#include "user/base/containers.h"
#include "user/cli/commands.h"
#include "user/cli/outlet.h"

#include <unistd.h>

static void write_event(void *context, const struct trace_event *event)
{
    each (outlet, ((struct delivery *)context)->outlets) {
        if (outlet->events.write)
            outlet->events.write(outlet->events.context, event);
    }
}

static bool flush_events(void *context)
{
    bool is_read = false;

    each (outlet, ((struct delivery *)context)->outlets)
        is_read |= outlet->events.write && outlet->events.flush(outlet->events.context);
    return is_read;
}

bool delivery_open(struct delivery *delivery, const struct options *options, struct error *error)
{
    *delivery = (struct delivery){};
    each (destination, options->destinations) {
        struct outlet outlet;

        if (!outlet_open(&outlet, options, destination, error)) {
            delivery_close(delivery, &(struct error){""});
            return false;
        }
        arrput(delivery->outlets, outlet);
        if (outlet.events.write)
            delivery->events = delivery->events.write ? (struct event_sink){.write = write_event,
                                                                            .flush = flush_events,
                                                                            .context = delivery}
                                                      : outlet.events;
    }
    return true;
}

void delivery_begin_events(struct delivery *delivery)
{
    each (outlet, delivery->outlets)
        outlet_begin_events(outlet);
}

void delivery_write(struct delivery *delivery, const struct profile *profile)
{
    bool has_only_events = true;

    each (outlet, delivery->outlets) {
        outlet_write(outlet, profile);
        has_only_events &= outlet->lines != nullptr;
    }
    each (note, has_only_events ? profile->notes : nullptr)
        say(*note);
}

void delivery_write_diff(struct delivery *delivery, const struct profile *const *profiles)
{
    each (outlet, delivery->outlets)
        outlet_write_diff(outlet, profiles);
}

bool delivery_close(struct delivery *delivery, struct error *error)
{
    bool is_whole = true;

    each (outlet, delivery->outlets)
        is_whole &= outlet_close(outlet, is_whole ? error : &(struct error){""});
    arrfree(delivery->outlets);
    return is_whole;
}

bool delivery_has_terminal(const struct delivery *delivery)
{
    each (outlet, delivery->outlets) {
        if (isatty(fileno(outlet->output.file)))
            return true;
    }
    return false;
}

bool deliver_snapshot(const struct options *options, const struct profile *profile,
                      struct error *error)
{
    struct delivery delivery;

    if (!delivery_open(&delivery, options, error))
        return false;
    each (outlet, delivery.outlets)
        outlet->output.must_last = false;
    delivery_write(&delivery, profile);
    return delivery_close(&delivery, error);
}
