/* Takes out of a profile what merging or filtering has made untrue. */
#pragma once

#include "user/profile/profile.h"

/* With the writes, which only come with them. */
void omit_footprints(struct profile *profile);
/* The offsets and addresses within objects. */
void omit_touched_offsets(struct profile *profile);
/* Objects, instructions, blocks and lines. The contexts keep their counts. */
void omit_read_details(struct profile *profile);
void omit_reads(struct profile *profile);
/* Everything that is known only of the roots' extents as a whole. */
void omit_all_but_the_tree(struct profile *profile);
