/*
 * When the list is full, half of it goes and reads are kept half as often. Both choices are random,
 * because a fixed stride would see only one of the reads of a loop whose length divides it.
 */
#include "user/trace/kept_reads.h"

#include "user/base/containers.h"

static void halve(struct kept_reads *kept)
{
    for (ptrdiff_t i = 0; i < MAX_READ_SAMPLES / 2; i++)
        kept->reads[i] = kept->reads[2 * i + (erand48(kept->random) < 0.5)];
    arrsetlen(kept->reads, MAX_READ_SAMPLES / 2);
    kept->halvings++;
}

void keep_read(struct kept_reads *kept, struct kept_read read)
{
    arrput(kept->reads, read);
    if (arrlen(kept->reads) == MAX_READ_SAMPLES)
        halve(kept);
    kept->to_skip = (u64)(erand48(kept->random) * (double)((2UL << kept->halvings) - 1));
}

void kept_reads_collect(struct session *session, const struct kept_reads *kept)
{
    each (read, kept->reads) {
        /* A launched command may read before the clock is started. */
        u64 time_ns = read->time_ns - MIN(read->time_ns, session->started_at);

        arrput(session->profile->read_samples,
               ((struct read_sample){time_ns, read->address, object_name(session, read->object)}));
    }
}

void kept_reads_clear(struct kept_reads *kept)
{
    arrfree(kept->reads);
    *kept = (struct kept_reads){};
}
