/* Copies the lock model's figures into a profile: scaled, named and grouped. */
#include "user/base/containers.h"
#include "user/base/memory.h"
#include "user/base/text.h"
#include "user/profile/percentiles.h"
#include "user/trace/allocations.h"
#include "user/trace/audit.h"
#include "user/trace/governing.h"
#include "user/trace/locks.h"
#include "user/trace/naming.h"

#include <math.h>
#include <string.h>

#define MAX_ORDER_EDGES 2000

struct group {
    struct group_key {
        const char *name;
        const struct process *process;
    } key;
    struct known_lock **members;
};

struct lock_collection {
    struct session *session;
    struct profile *profile;
    struct group *groups;
    struct {
        const struct lock *key;
        struct lock *value;
    } *copies;
    u32 *stack_numbers; /* in the profile, by the model's; 0 until one is used */
};

static u32 copy_stack(struct lock_collection *collection, u32 id)
{
    struct session *session = collection->session;
    struct named_frame ***stacks = &collection->profile->locks.stacks;

    if (!id || collection->stack_numbers[id])
        return id ? collection->stack_numbers[id] : 0;
    collection->stack_numbers[id] = arrlen(*stacks);
    arrput(*stacks, lock_stack_names(session, &session->locks->stacks.all[id]));
    return collection->stack_numbers[id];
}

/* What the windows saw of the locks stands for all root calls in which their sites were out. */
static double scale_of(struct session *session, const struct known_lock *known, int tally)
{
    const struct governing *governing = &session->governing;

    if (session->audit)
        return tally == TALLY_WAITS ? 1 : audit_scale(session, known->process, tally);
    if (tally != TALLY_IN_WINDOW)
        return 1;
    return governing->lock_window_roots
               ? fmax(governing->governor.roots -
                          governing->governor.gauges[LOCK_GAUGE].steady_roots,
                      0) /
                     governing->lock_window_roots
               : 0;
}

static void set_percentiles(struct duration_spread *spread, const struct latency_bucket *buckets)
{
    spread->p50_ns = percentile(buckets, 0.5, spread->max_ns);
    spread->p99_ns = percentile(buckets, 0.99, spread->max_ns);
}

static void add_users(struct lock_collection *collection, struct lock_user **sum,
                      const struct lock_user *users)
{
    each (user, users) {
        struct lock_user copy = *user;

        copy.stack = copy_stack(collection, user->stack);
        add_lock_user(sum, copy);
    }
}

/* Adds up some locks, or copies one. */
static struct lock *sum_of(struct lock_collection *collection, struct known_lock *const *members,
                           ptrdiff_t count)
{
    struct session *session = collection->session;
    const struct lock *first = members[0]->state->shown;
    AUTO_ARRFREE struct latency_bucket *waits = nullptr, *holds = nullptr;
    struct lock *sum = NEW(struct lock);

    *sum = (struct lock){.kind = first->kind,
                         .pid = first->pid,
                         .address = first->address,
                         .is_shared = first->is_shared};
    for (struct known_lock *const *known = members; known < members + count; known++) {
        const struct lock_state *state = (*known)->state;

        for (int i = 0; i < TALLIES; i++) {
            const struct lock_tally *tally = &state->tallies[i];
            double scale = scale_of(session, *known, i);

            sum->acquired += llround((double)tally->acquired * scale);
            sum->contended += llround((double)tally->contended * scale);
            sum->released += llround((double)tally->released * scale);
            sum->failed += llround((double)tally->failed * scale);
            sum->wait.total_ns += llround((double)tally->wait_ns * scale);
            sum->hold.total_ns += llround((double)tally->hold_ns * scale);
        }
        each (bucket, state->waits)
            add_durations(&waits, *bucket);
        each (bucket, state->holds)
            add_durations(&holds, *bucket);
        sum->wait.max_ns = MAX(sum->wait.max_ns, state->shown->wait.max_ns);
        sum->hold.max_ns = MAX(sum->hold.max_ns, state->shown->hold.max_ns);
        sum->address = MIN(sum->address, state->shown->address);
        sum->estimated |=
            state->shown->estimated ||
            (session->audit ? audit_is_estimated(session, (*known)->process)
                            : session->governing.epoch &&
                                  !session->governing.governor.gauges[LOCK_GAUGE].is_exact);
        add_users(collection, &sum->waiters, state->shown->waiters);
        add_users(collection, &sum->holders, state->shown->holders);
    }
    set_percentiles(&sum->wait, waits);
    set_percentiles(&sum->hold, holds);
    return sum;
}

static const char *name_by_stack(struct lock_collection *collection, const char *what, u32 id)
{
    u32 number = copy_stack(collection, id);
    const struct named_frame *frame = own_frame(collection->profile->locks.stacks[number]);

    return frame ? profile_format(collection->session->profile, "%s %s%s%s", what, frame->function,
                                  *frame->site ? " " : "", frame->site)
                 : nullptr;
}

/* Returns the name that the members of its group have in common. */
static const char *name_lock(struct lock_collection *collection, const struct known_lock *known,
                             struct lock *lock)
{
    struct session *session = collection->session;
    const char *offset;

    lock->name = name_variable(session, known->process, known->address);
    if (lock->name) {
        offset = strrchr(lock->name, '+');
        return offset && text_starts_with(offset, "+0x")
                   ? profile_format(session->profile, "%.*s", (int)(offset - lock->name),
                                    lock->name)
                   : lock->name;
    }
    if (known->state->init_stack)
        lock->name = name_by_stack(collection, "initialised in", known->state->init_stack);
    else if (known->heap_origin)
        lock->name = profile_format(session->profile, "allocated in %s",
                                    heap_origin(session, known->heap_origin)->name);
    else
        lock->name = name_by_stack(collection, "first taken in", known->state->first_stack);
    return lock->name;
}

static bool is_worth_listing(const struct known_lock *known, const struct lock *lock)
{
    return lock->contended || lock->holders ||
           ((lock->acquired || lock->failed) && !known->state->is_internal);
}

static struct lock *copy_lock(struct lock_collection *collection, struct known_lock *known,
                              bool is_needed)
{
    struct lock *lock = sum_of(collection, &known, 1);
    struct group_key key = {nullptr, known->process};

    if (!is_needed && !is_worth_listing(known, lock)) {
        free(lock);
        return nullptr;
    }
    key.name = name_lock(collection, known, lock);
    arrput(collection->profile->locks.locks, lock);
    hmput(collection->copies, known->state->shown, lock);
    if (key.name && hmgeti(collection->groups, key) < 0)
        hmputs(collection->groups, (struct group){.key = key});
    if (key.name)
        arrput(hmgetp(collection->groups, key)->members, known);
    return lock;
}

static void add_groups(struct lock_collection *collection)
{
    for (ptrdiff_t i = 0; i < hmlen(collection->groups); i++) {
        struct group *group = &collection->groups[i];
        struct lock *sum;

        /* Two in one variable are more likely the fields of a struct than an array. */
        if (arrlen(group->members) < (group->members[0]->is_static ? 3 : 2))
            continue;
        sum = sum_of(collection, group->members, arrlen(group->members));
        sum->name = group->key.name;
        sum->members = arrlen(group->members);
        arrput(collection->profile->locks.groups, sum);
        each (member, group->members)
            hmget(collection->copies, (*member)->state->shown)->group = sum->name;
    }
}

static void copy_findings(struct lock_collection *collection, const struct finding *findings)
{
    each (finding, findings) {
        struct finding copy = *finding;

        copy.steps = nullptr;
        copy.doubt =
            finding->doubt ? profile_string(collection->session->profile, finding->doubt) : nullptr;
        each (step, finding->steps)
            arrput(copy.steps, ((struct finding_step){step->pid, step->tid,
                                                      hmget(collection->copies, step->held),
                                                      hmget(collection->copies, step->subject),
                                                      copy_stack(collection, step->held_stack),
                                                      copy_stack(collection, step->stack)}));
        arrput(collection->profile->locks.findings, copy);
    }
}

static const char *name_in_order(struct lock_collection *collection, const struct lock *lock)
{
    if (lock->group)
        return lock->group;
    return lock->name ?: profile_format(collection->session->profile, "0x%lx", lock->address);
}

static void add_order(struct lock_collection *collection)
{
    const struct lock_model *model = &collection->session->locks->model;
    struct lock_profile *locks = &collection->profile->locks;
    AUTO_ARRFREE struct order_step *steps = lock_order_steps(&model->order);
    struct {
        struct edge_key {
            const char *from, *to;
        } key;
    } *listed = nullptr;

    each (finding, locks->findings) {
        each (step, is_inversion(finding->kind) ? finding->steps : nullptr) {
            struct edge_key key = {name_in_order(collection, step->held),
                                   name_in_order(collection, step->subject)};

            if (hmgeti(listed, key) < 0)
                arrput(locks->order, ((struct order_edge){key.from, key.to, step->stack, true}));
            hmputs(listed, (typeof(*listed)){key});
        }
    }
    each (step, steps) {
        const struct lock *from =
            hmget(collection->copies, model->by_order_id[step->held.lock]->shown);
        const struct lock *to =
            hmget(collection->copies, model->by_order_id[step->wanted.lock]->shown);
        struct edge_key key = {from ? name_in_order(collection, from) : nullptr,
                               to ? name_in_order(collection, to) : nullptr};

        if (!from || !to || hmgeti(listed, key) >= 0 || arrlen(locks->order) >= MAX_ORDER_EDGES)
            continue;
        arrput(locks->order,
               ((struct order_edge){key.from, key.to, copy_stack(collection, step->wanted.stack),
                                    false}));
        hmputs(listed, (typeof(*listed)){key});
    }
    hmfree(listed);
}

static void note_limits(const struct locks *locks, struct profile *profile)
{
    profile_note_count(profile, locks->left_out,
                       "operations left out because there are too many locks");
    profile_note_count(profile, locks->model.order.left_out,
                       "nested acquisitions left out of the lock order, which is full");
    if (locks->model.order.gave_up)
        profile_note(
            profile,
            "the lock order is too tangled to search in full, so there may be more inversions");
}

void collect_locks(struct session *session, struct profile *profile)
{
    struct locks *locks = session->locks;
    struct lock_collection collection = {.session = session, .profile = profile};
    struct lock_profile found = {};
    struct {
        const struct lock *key;
    } *needed = nullptr;

    if (!locks)
        return;
    collection.stack_numbers = NEW_ARRAY(u32, arrlen(locks->stacks.all) + 1);
    arrput(profile->locks.stacks, nullptr);
    found.findings = lock_model_find_inversions(&locks->model);
    for (int i = 0; i < 2; i++) {
        each (finding, i ? found.findings : locks->seen.findings) {
            each (step, finding->steps) {
                hmputs(needed, (typeof(*needed)){step->held});
                hmputs(needed, (typeof(*needed)){step->subject});
            }
        }
    }
    each (known, locks->known)
        copy_lock(&collection, *known, hmgeti(needed, (*known)->state->shown) >= 0);
    add_groups(&collection);
    copy_findings(&collection, locks->seen.findings);
    copy_findings(&collection, found.findings);
    add_order(&collection);
    note_limits(locks, profile);
    for (ptrdiff_t i = 0; i < hmlen(collection.groups); i++)
        arrfree(collection.groups[i].members);
    lock_profile_destroy(&found);
    hmfree(needed);
    hmfree(collection.groups);
    hmfree(collection.copies);
    free(collection.stack_numbers);
}
