/* Sites that give a function's arguments and result in any thread, with no shadow stack. */
#pragma once

#include "tables.h"

#define WATCHED_ARGUMENTS 4

/* Not for an exact trace, which uses every site. */
SHARED_INLINE bool site_is_only_watched(const struct site *site)
{
    u16 descriptive = SITE_STEPPED | SITE_BRANCH | SITE_SLOW_AFTER | SITE_IN_RUNTIME |
                      SITE_ROUGH_FRAME | SITE_32_BIT | SITE_IN_ITS_STRETCH;

    return (site->flags & ~descriptive) == SITE_IS_WATCHED && !site->enters &&
           !(site->role & ROLE_ENTRY) && !site->stretch[0] && !site->stretch[1];
}

enum watched_exit_kind {
    EXIT_NONE,
    EXIT_RETURNS,
    EXIT_RETURNS_ARGUMENT, /* a jump to memset or the like, which returns its first */
    EXIT_UNSEEN,           /* a jump to code that has no sites */
};

struct watched_exit {
    u32 first_op; /* of the recipe that runs up to it */
    u8 length;
    u8 kind;
    /* Most need no recipe: they only free the frame, and leave the result or set it to 0. */
    bool is_simple, returns_zero;
    s32 freed_bytes;
};

struct watched_site {
    struct watched_exit exits[2]; /* [1] is for a branch that is taken */
    /* If it announces an entry: */
    s32 slot_offset; /* from the stack pointer to the return address */
    u8 argument_registers[WATCHED_ARGUMENTS];
    u8 operation;

    u8 tracking; /* of allocations: the least that needs it */
};
