#include "user/profile/locks.h"

#include "user/base/containers.h"

#include "user/base/text.h"

#include <string.h>

static void free_locks(struct lock **locks)
{
    each (lock, locks) {
        arrfree((*lock)->waiters);
        arrfree((*lock)->holders);
        free(*lock);
    }
    arrfree(locks);
}

void lock_profile_destroy(struct lock_profile *profile)
{
    each (stack, profile->stacks)
        arrfree(*stack);
    each (finding, profile->findings)
        arrfree(finding->steps);
    free_locks(profile->locks);
    free_locks(profile->groups);
    arrfree(profile->stacks);
    arrfree(profile->findings);
    arrfree(profile->order);
}

static int compare_users(const void *left, const void *right)
{
    const struct lock_user *a = left, *b = right;

    return COMPARE(b->ns, a->ns) ?: COMPARE(a->stack, b->stack);
}

int compare_locks(const void *left, const void *right)
{
    const struct lock *a = *(struct lock *const *)left, *b = *(struct lock *const *)right;

    return COMPARE(b->wait.total_ns, a->wait.total_ns) ?:
           COMPARE(b->hold.total_ns, a->hold.total_ns) ?:
           COMPARE(b->acquired, a->acquired)           ?:
           COMPARE(a->pid, b->pid)                     ?:
           COMPARE(a->address, b->address);
}

static int compare_findings(const void *left, const void *right)
{
    const struct finding *a = left, *b = right;

    return COMPARE(a->kind, b->kind) ?:
           COMPARE(b->ns, a->ns)     ?:
           COMPARE(arrlen(a->steps), arrlen(b->steps)) ?:
           COMPARE(a->steps->stack, b->steps->stack);
}

static void sort_locks(struct lock **locks)
{
    each (lock, locks) {
        arrsort((*lock)->waiters, compare_users);
        arrsort((*lock)->holders, compare_users);
    }
    arrsort(locks, compare_locks);
}

void lock_profile_sort(struct lock_profile *profile)
{
    sort_locks(profile->locks);
    sort_locks(profile->groups);
    arrsort(profile->findings, compare_findings);
}

bool lock_profile_fails_check(const struct lock_profile *profile)
{
    return profile->findings && profile->findings->kind < FINDING_POSSIBLE_INVERSION;
}

const char *lock_kind_name(enum lock_kind kind)
{
    return (const char *const[]){"mutex", "rwlock"}[kind];
}

const char *finding_kind_name(enum finding_kind kind)
{
    return (const char *const[]){"deadlock",       "inversion",      "foreign_unlock",
                                 "destroyed_held", "exited_holding", "possible_inversion",
                                 "owner_died",     "blocked_holding"}[kind];
}

const struct named_frame *own_frame(const struct named_frame *frames)
{
    each (frame, frames) {
        const char *parameters = strchrnul(frame->function, '('),
                   *library = strstr(frame->function, "std::");
        const char *name =
            memrchr(frame->function, ' ',
                    MIN(parameters, strchrnul(frame->function, '<')) - frame->function);

        if (library != (name ? name + 1 : frame->function) &&
            !text_starts_with(frame->function, "__gthread") &&
            !text_starts_with(frame->function, "__glibcxx"))
            return frame;
    }
    return frames;
}
