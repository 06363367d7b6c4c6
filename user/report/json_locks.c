#include "user/base/containers.h"
#include "user/report/json_calls.h"

static void write_stack(struct json *json, const char *key, u32 stack)
{
    fprintf(json->out, "\"%s\":", key);
    write_frames(json, json->profile->locks.stacks[stack]);
}

static void write_users(struct json *json, const char *key, const struct lock_user *users,
                        bool are_holders)
{
    fprintf(json->out, ",\"%s\":[", key);
    each (user, users) {
        fprintf(json->out, "%s{\"count\":%lu,\"wait_ns\":%lu,", separator(user, users), user->count,
                user->ns);
        if (are_holders)
            fprintf(json->out,
                    "\"running_ns\":%lu,\"preempted_ns\":%lu,\"blocked_ns\":%lu,\"at\":\"%s\",",
                    user->ns - MIN(user->preempted_ns + user->blocked_ns, user->ns),
                    user->preempted_ns, user->blocked_ns, user->is_release ? "unlock" : "lock");
        write_stack(json, "stack", user->stack);
        fputc('}', json->out);
    }
    fputc(']', json->out);
}

static void write_spread(struct json *json, const char *name, const struct duration_spread *spread)
{
    fprintf(json->out, ",\"%s_ns\":%lu,\"%s_p50_ns\":%lu,\"%s_p99_ns\":%lu,\"%s_max_ns\":%lu", name,
            spread->total_ns, name, spread->p50_ns, name, spread->p99_ns, name, spread->max_ns);
}

static void write_lock_list(struct json *json, const char *key, struct lock *const *locks)
{
    fprintf(json->out, "\"%s\":[", key);
    each (entry, locks) {
        const struct lock *lock = *entry;

        fprintf(json->out,
                "%s{\"pid\":%u,\"address\":\"0x%lx\",\"name\":%s,\"kind\":\"%s\",\"shared\":%s,",
                separator(entry, locks), lock->pid, lock->address, quoted(json, lock->name),
                lock_kind_name(lock->kind), boolean(lock->is_shared));
        if (lock->members)
            fprintf(json->out, "\"locks\":%lu", lock->members);
        else
            fprintf(json->out, "\"group\":%s", quoted(json, lock->group));
        fprintf(
            json->out,
            ",\"acquired\":%lu,\"released\":%lu,\"contended\":%lu,\"failed\":%lu,\"estimated\":%s",
            lock->acquired, lock->released, lock->contended, lock->failed,
            boolean(lock->estimated));
        write_spread(json, "wait", &lock->wait);
        write_spread(json, "hold", &lock->hold);
        write_users(json, "waiters", lock->waiters, false);
        write_users(json, "holders", lock->holders, true);
        fputc('}', json->out);
    }
    fputc(']', json->out);
}

static void write_step(struct json *json, const struct finding_step *step)
{
    fprintf(json->out, "{\"pid\":%u,\"tid\":%u,", step->pid, step->tid);
    if (step->held) {
        fprintf(json->out, "\"held\":%s,\"held_address\":\"0x%lx\",",
                quoted(json, step->held->name), step->held->address);
        write_stack(json, "held_stack", step->held_stack);
        fputc(',', json->out);
    }
    if (step->subject)
        fprintf(json->out, "\"lock\":%s,\"address\":\"0x%lx\",", quoted(json, step->subject->name),
                step->subject->address);
    write_stack(json, "stack", step->stack);
    fputc('}', json->out);
}

static void write_finding(struct json *json, const struct finding *finding)
{
    bool is_cycle = finding->steps->held && finding->steps->subject;

    fprintf(json->out, "{\"kind\":\"%s\",\"count\":%lu,\"locks\":[",
            finding_kind_name(finding->kind), finding->count);
    for (ptrdiff_t i = 0; i < (is_cycle ? arrlen(finding->steps) : 1); i++)
        fprintf(json->out, "%s%s", i ? "," : "",
                quoted(json, (finding->steps[i].held ?: finding->steps[i].subject)->name));
    fputs("],\"threads\":[", json->out);
    each (step, finding->steps)
        fprintf(json->out, "%s%u", step == finding->steps ? "" : ",", step->tid);
    fputs("],", json->out);
    if (finding->doubt)
        fprintf(json->out, "\"doubt\":%s,", quoted(json, finding->doubt));
    if (finding->kind == FINDING_BLOCKED_HOLDING)
        fprintf(json->out, "\"blocked_ns\":%lu,", finding->ns);
    fputs("\"steps\":[", json->out);
    each (step, finding->steps) {
        fputs(separator(step, finding->steps), json->out);
        write_step(json, step);
    }
    fputs("]}", json->out);
}

static void write_findings(struct json *json, const char *key, enum finding_kind first,
                           enum finding_kind last)
{
    const char *before = "\n";

    fprintf(json->out, ",\n\"%s\":[", key);
    each (finding, json->profile->locks.findings) {
        if (finding->kind < first || finding->kind > last)
            continue;
        fputs(before, json->out);
        write_finding(json, finding);
        before = ",\n";
    }
    fputc(']', json->out);
}

void write_locks(struct json *json)
{
    fputs(",\n\"locks\":{", json->out);
    write_lock_list(json, "mutexes", json->profile->locks.locks);
    fputs(",\n", json->out);
    write_lock_list(json, "groups", json->profile->locks.groups);
    write_findings(json, "deadlocks", FINDING_DEADLOCK, FINDING_DEADLOCK);
    write_findings(json, "inversions", FINDING_INVERSION, FINDING_INVERSION);
    write_findings(json, "misuses", FINDING_FOREIGN_UNLOCK, FINDING_EXITED_HOLDING);
    write_findings(json, "possible_inversions", FINDING_POSSIBLE_INVERSION,
                   FINDING_POSSIBLE_INVERSION);
    write_findings(json, "warnings", FINDING_OWNER_DIED, FINDING_BLOCKED_HOLDING);
    fputc('}', json->out);
}
