/* What is left out is moved to a profile of its own, which knows how to free it. */
#include "user/capture/omissions.h"

#include "user/base/containers.h"
#include "user/base/memory.h"

/* Returns whether anything is left. */
static bool omit_writes(struct access_counts *counts)
{
    counts->writes = counts->write_bytes = 0;
    return counts->reads;
}

#define KEEP_THOSE_READ(vector, others)                                                            \
    do {                                                                                           \
        AUTO_ARRFREE typeof(vector) all = TAKE(vector);                                            \
                                                                                                   \
        each (item, all)                                                                           \
            arrput(*(omit_writes(&item->accesses) ? &(vector) : &(others)), *item);                \
    } while (0)

void omit_footprints(struct profile *profile)
{
    struct profile *omitted = profile_create();
    AUTO_ARRFREE struct object_field *omitted_fields = nullptr;

    profile->has_footprints = profile->footprints_are_by_thread = false;
    arrfree(profile->footprints);
    omit_writes(&profile->accesses);
    each (node, profile->nodes) {
        (*node)->footprint = (struct footprint){};
        omit_writes(&(*node)->accesses);
    }
    each (line, profile->lines)
        omit_writes(&line->accesses);
    KEEP_THOSE_READ(profile->instructions, omitted->instructions);
    KEEP_THOSE_READ(profile->objects, omitted->objects);
    each (object, profile->objects) {
        object->footprint_bytes = 0;
        KEEP_THOSE_READ(object->fields, omitted_fields);
    }
    profile_destroy(omitted);
}

void omit_touched_offsets(struct profile *profile)
{
    arrfree(profile->read_samples);
    each (object, profile->objects) {
        arrfree(object->touched.ranges);
        object->touched = (struct touched_offsets){};
    }
}

void omit_read_details(struct profile *profile)
{
    struct profile *omitted = profile_create();

    omitted->objects = TAKE(profile->objects);
    omitted->instructions = TAKE(profile->instructions);
    omitted->blocks = TAKE(profile->blocks);
    omitted->lines = TAKE(profile->lines);
    omitted->unknown_accesses = TAKE(profile->unknown_accesses);
    profile_destroy(omitted);
    omit_touched_offsets(profile);
}

void omit_reads(struct profile *profile)
{
    omit_read_details(profile);
    profile->read_source = READS_OFF;
    profile->accesses = (struct access_counts){};
    each (node, profile->nodes)
        (*node)->accesses = (struct access_counts){};
}

void omit_all_but_the_tree(struct profile *profile)
{
    struct root_calls calls = profile->root_calls;

    profile->root_calls = (struct root_calls){.threads = TAKE(calls.threads)};
    root_calls_destroy(&calls);
    omit_footprints(profile);
    omit_read_details(profile);
    lock_profile_destroy(&profile->locks);
    profile->locks = (struct lock_profile){};
    profile->is_lock_audit = false;
}
