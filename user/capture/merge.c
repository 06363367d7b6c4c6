#include "user/capture/merge.h"

#include "user/base/containers.h"
#include "user/capture/capture.h"
#include "user/capture/merger.h"
#include "user/capture/omissions.h"
#include "user/profile/percentiles.h"

/* What has to be said about the sum. */
struct survey {
    struct {
        const char *key;
        size_t value;
    } *notes; /* with the number of captures that have each */
    bool had_reads, targets_differ;
};

static void take_stock(struct survey *survey, struct profile *sum, const struct profile *part)
{
    each (note, part->notes) {
        const char *text = profile_string(sum, *note);
        size_t count = hmget(survey->notes, text);

        hmput(survey->notes, text, count + 1);
    }
    survey->had_reads |= part->accesses.reads || part->objects;
    survey->targets_differ |= profile_string(sum, part->target_name) != sum->target_name;
}

static void omit_and_explain(struct profile *sum, const struct survey *survey, size_t count)
{
    arrfree(sum->notes);
    profile_notef(sum,
                  "merged from %lu captures%s: durations are added up, and the "
                  "overhead is the highest of any",
                  count, survey->targets_differ ? " of different programs" : "");
    for (ptrdiff_t i = 0; i < hmlen(survey->notes); i++)
        profile_notef(sum, "%s (in %lu of %lu captures)", survey->notes[i].key,
                      survey->notes[i].value, count);
    if (sum->has_footprints)
        profile_note(sum, "footprints and writes are left out, because distinct bytes cannot be "
                          "added up over captures");
    omit_footprints(sum);
    omit_touched_offsets(sum);
    if (!sum->read_source && survey->had_reads) {
        profile_note(sum, "reads are left out, because the captures have them from different "
                          "sources");
        omit_reads(sum);
    }
    if (!sum->root_calls.slower_ns)
        sum->root_calls.slower_count = 0;
    if (sum->locks.locks)
        profile_note(sum, "a merged lock's percentiles are upper bounds: the highest of any part");
}

bool capture_merge(const char *const *paths, size_t count, struct profile *sum, struct error *error)
{
    struct merger *merger = merger_create(sum);
    struct survey survey = {};
    bool was_read = true;

    for (size_t i = 0; i < count && was_read; i++) {
        struct profile *part = profile_create();

        was_read = capture_read(paths[i], part, error);
        if (was_read) {
            each (root, part->roots)
                (*root)->pid = (*root)->tid = 0;
            merger_add_profile(merger, part);
            take_stock(&survey, sum, part);
        }
        profile_destroy(part);
    }
    merger_destroy(merger);
    if (count > 1)
        omit_and_explain(sum, &survey, count);
    hmfree(survey.notes);
    each (root, sum->roots)
        find_percentiles(*root);
    profile_sort(sum);
    root_calls_sort(&sum->root_calls);
    return was_read;
}
