#include "user/report/html_parts.h"

#include "user/base/containers.h"
#include "user/base/memory.h"
#include "user/report/text_locks.h"
#include "user/report/values.h"

#define MAX_LISTED 200
#define MAX_FINDINGS 20
#define MAX_USERS 5

/* {"count": how many there are, "shown": the first few}. `description` may use `item`. */
#define LIST(item, vector, limit, description)                                                     \
    ({                                                                                             \
        json_t *item##_list = json_array();                                                        \
                                                                                                   \
        for (typeof(*(vector)) *item = (vector);                                                   \
             item && item < (vector) + MIN(arrlen(vector), limit); item++)                         \
            json_array_append_new(item##_list, description);                                       \
        json_pack("{sI so}", "count", (json_int_t)arrlen(vector), "shown", item##_list);           \
    })

static json_t *describe_stack(const struct profile *profile, u32 index)
{
    struct named_frame *const *stacks = profile->locks.stacks;
    json_t *frames = json_array();

    each (frame, index < arrlenu(stacks) ? stacks[index] : nullptr)
        json_array_append_new(frames, json_pack("[s?s?]", frame->function, frame->site));
    return frames;
}

static json_t *name_of(const struct profile *profile, const struct lock *lock)
{
    AUTO_FREE char *name = nullptr;
    size_t size;
    FILE *out = lock ? open_memstream(&name, &size) : nullptr;

    if (!out)
        return json_null();
    print_lock_name(out, profile, lock);
    fclose(out);
    return json_string(name);
}

static json_t *describe_users(const struct profile *profile, const struct lock_user *users)
{
    return LIST(user, users, MAX_USERS,
                json_pack("{so sb sI sI}", "stack", describe_stack(profile, user->stack),
                          "isRelease", user->is_release, "count", user->count, "time", user->ns));
}

static json_t *describe_lock(const struct profile *profile, const struct lock *lock)
{
    return json_pack("{so ss sb sI sI sI sI sI sI so so}", "name", name_of(profile, lock), "kind",
                     lock_kind_name(lock->kind), "estimated", lock->estimated, "acquired",
                     lock->acquired, "contended", lock->contended, "wait", lock->wait.total_ns,
                     "longestWait", lock->wait.max_ns, "hold", lock->hold.total_ns, "holdError",
                     lock_hold_error_ns(lock, profile->probes.hit_ns), "waiters",
                     describe_users(profile, lock->waiters), "holders",
                     describe_users(profile, lock->holders));
}

static json_t *describe_step(const struct profile *profile, const struct finding_step *step)
{
    return json_pack("{sI so so so so}", "tid", (json_int_t)step->tid, "held",
                     name_of(profile, step->held), "subject", name_of(profile, step->subject),
                     "heldStack", describe_stack(profile, step->held_stack), "stack",
                     describe_stack(profile, step->stack));
}

static json_t *describe_finding(const struct profile *profile, const struct finding *finding)
{
    return json_pack("{ss ss sb sI sI ss? so}", "title", finding_title(finding->kind), "kind",
                     finding_kind_name(finding->kind), "isSerious",
                     finding->kind < FINDING_POSSIBLE_INVERSION, "count", finding->count, "time",
                     finding->ns, "doubt", finding->doubt, "steps",
                     LIST(step, finding->steps, MAX_LISTED, describe_step(profile, step)));
}

static json_t *describe_order(const struct profile *profile)
{
    AUTO_ARRFREE struct order_edge *inverted_first = nullptr;

    for (int is_inverted = 1; is_inverted >= 0; is_inverted--) {
        each (edge, profile->locks.order) {
            if (edge->is_inverted == is_inverted)
                arrput(inverted_first, *edge);
        }
    }
    return LIST(edge, inverted_first, MAX_LISTED,
                json_pack("{ss ss sb so}", "from", edge->from, "to", edge->to, "isInverted",
                          edge->is_inverted, "stack", describe_stack(profile, edge->stack)));
}

json_t *describe_locks_for_page(const struct profile *profile)
{
    const struct lock_profile *locks = &profile->locks;

    return json_pack(
        "{so so so so}", "locks",
        LIST(lock, locks->locks, MAX_LISTED, describe_lock(profile, *lock)), "groups",
        LIST(group, locks->groups, MAX_LISTED, describe_lock(profile, *group)), "findings",
        LIST(finding, locks->findings, MAX_FINDINGS, describe_finding(profile, finding)), "order",
        describe_order(profile));
}

static json_t *describe_slow_node(const struct slow_node *node)
{
    AUTO_FREE char *name = abbreviated(node->function);

    return json_pack("{ss ss? si sI sI sI}", "name", name, "site", node->site, "depth", node->depth,
                     "calls", node->calls, "total", node->total_ns, "typical", node->typical_ns);
}

static json_t *describe_value(const struct named_value *value)
{
    AUTO_FREE char *text = value_as_text(value);

    return json_string(text);
}

static json_t *describe_slow_call(const struct slow_call *call)
{
    return json_pack("{sI sI sI sI sI sI sb sb si so so so so}", "tid", (json_int_t)call->tid,
                     "start", call->start_ns, "duration", call->duration_ns, "blocked",
                     call->blocked_ns, "preempted", call->preempted_ns, "typical", call->typical_ns,
                     "estimated", call->estimated, "treeIsSampled", call->tree_is_sampled,
                     "culpritRow", call->culprit, "culprit",
                     describe_slow_node(&call->tree[call->culprit]), "tree",
                     LIST(node, call->tree, MAX_LISTED, describe_slow_node(node)), "waits",
                     LIST(wait, call->waits, MAX_USERS,
                          json_pack("{ss? ss? sI}", "systemCall", wait->system_call, "lock",
                                    wait->lock, "time", wait->ns)),
                     "values", LIST(value, call->arguments, MAX_LISTED, describe_value(value)));
}

json_t *describe_slowest_for_page(const struct root_calls *calls)
{
    return LIST(call, calls->slowest, MAX_LISTED, describe_slow_call(call));
}
