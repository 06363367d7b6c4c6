/* A frame of the shadow stack, and how a site tells whether the frame is its own. */
#pragma once

#include "types.h"

enum frame_flag {
    FRAME_TAIL = 1 << 0,       /* shares its return address with the frame below */
    FRAME_ENTERED = 1 << 1,    /* its entry site has fired */
    FRAME_SLOW = 1 << 2,       /* may run for long before its next site */
    FRAME_WANTS_EXIT = 1 << 3, /* something waits for its return */
    FRAME_OPAQUE = 1 << 4,     /* its callees are not shown */
    FRAME_SILENT = 1 << 5,     /* not shown itself */
    FRAME_RUNTIME = 1 << 6,
    FRAME_CALLS_BACK = 1 << 7,
    FRAME_LOCK = 1 << 8,
    FRAME_SIGNAL = 1 << 9,
};

struct frame {
    u64 slot; /* where the return address is */
    u64 return_address;
    s64 began;   /* on the thread's clock */
    u32 edge;    /* the context that counted the call */
    u32 context; /* the one that gets its time and callees; differs in a recursive call */
    u32 point;   /* the call that it returns to */
    u32 function;
    u32 level; /* the depth of `context` */
    u32 flags;
};

/* What a site knows of the frame that it runs in. */
struct frame_sighting {
    u64 slot; /* if rough, the stack pointer */
    u64 return_address;
    bool rough;
};

enum frame_verdict {
    FRAME_IS_GONE, /* provided that an older frame turns out to be the site's */
    FRAME_IS_OURS,
    FRAME_IS_OUTSIDE /* the site runs in a deeper frame that is not on the shadow stack */
};

SHARED_INLINE enum frame_verdict frame_judge(const struct frame *frame,
                                             const struct frame_sighting *sighting)
{
    if (frame->slot < sighting->slot)
        return FRAME_IS_GONE;
    if (sighting->rough)
        return FRAME_IS_OURS;
    if (frame->slot > sighting->slot)
        return FRAME_IS_OUTSIDE;
    return frame->return_address == sighting->return_address ? FRAME_IS_OURS : FRAME_IS_GONE;
}
