#include "user/trace/accesses.h"

__attribute__((weak)) void count_block(struct session *s, struct binary *b, u64 a, u64 l, u32 i,
                                       u64 c)
{
    (void)s, (void)b, (void)a, (void)l, (void)i, (void)c;
}
__attribute__((weak)) void count_unknown_access(struct session *s, u32 i, const char *r, u64 c)
{
    (void)c, (void)i;
    profile_note(s->profile, r);
}
