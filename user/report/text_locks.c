/* Locks for people: what is wrong first, then what hurts, each with the stacks that show it. */
#include "user/report/text_locks.h"

#include "user/base/containers.h"
#include "user/base/memory.h"
#include "user/base/text.h"

#include <string.h>

#define MAX_FINDINGS 6
#define MAX_STEPS 8
#define MAX_ROWS 12
#define MAX_EXPLAINED 3
#define MAX_USERS 2
#define MAX_FRAMES 4

/* How many of `count` rows to show. */
static ptrdiff_t shown_of(const struct text_page *page, ptrdiff_t count, ptrdiff_t limit)
{
    page->marks->hidden_rows |= !page->layout.every_row && count > limit;
    return page->layout.every_row ? count : MIN(count, limit);
}

static void print_name(const struct text_page *page, const struct lock *lock)
{
    const struct profile *profile = page->profile;

    if (lock->members)
        fprintf(page->out, "%s (%s locks)", lock->name, text_count(lock->members).text);
    else if (lock->name && strchr(lock->name, ' '))
        fprintf(page->out, "0x%lx (%s)", lock->address, lock->name);
    else if (lock->name)
        fputs(lock->name, page->out);
    else
        fprintf(page->out, "0x%lx", lock->address);
    if (lock->is_shared)
        fputs(" (shared)", page->out);
    else if (lock->pid != profile->pid || arrlen(profile->processes) > 1)
        fprintf(page->out, " in %u", lock->pid);
    each (process, lock->is_shared ? nullptr : profile->processes) {
        if (process->pid == lock->pid && process->inner_pid != process->pid) {
            fprintf(page->out, " (%s, %u inside)", process->name, process->inner_pid);
            break;
        }
    }
}

static void print_stack(const struct text_page *page, u32 stack, ptrdiff_t limit)
{
    const struct named_frame *frames = page->profile->locks.stacks[stack],
                             *first = own_frame(frames);
    ptrdiff_t count = first ? frames + arrlen(frames) - first : 0;

    if (!first)
        fputs("an unknown place", page->out);
    for (ptrdiff_t i = 0; i < (page->layout.every_row ? count : MIN(count, limit)); i++) {
        AUTO_FREE char *function = abbreviated(first[i].function);
        bool has_line = site_has_line(first[i].site);

        fprintf(page->out, "%s%s%s%s", i ? " ← " : "", function, has_line ? " " : "",
                has_line ? first[i].site : "");
    }
}

/* Groups, and the locks that are in none, longest wait first. */
static const struct lock **rows_of(const struct lock_profile *locks)
{
    const struct lock **rows = nullptr;
    ptrdiff_t next_group = 0;

    each (lock, locks->locks) {
        while (next_group < arrlen(locks->groups) &&
               compare_locks(&locks->groups[next_group], lock) <= 0)
            arrput(rows, locks->groups[next_group++]);
        if (!(*lock)->group)
            arrput(rows, *lock);
    }
    return rows;
}

static struct short_text hold_time(const struct text_page *page, const struct lock *lock)
{
    return marked_duration(lock->hold.total_ns,
                           lock->estimated ? lock->hold.total_ns
                                           : lock_hold_error_ns(lock, page->profile->probes.hit_ns),
                           page->marks);
}

static void print_step(const struct text_page *page, enum finding_kind kind,
                       const struct finding_step *step, u64 ns)
{
    static const char *const verbs[FINDING_KINDS] = {[FINDING_DEADLOCK] = "waits for",
                                                     [FINDING_INVERSION] = "then took",
                                                     [FINDING_POSSIBLE_INVERSION] = "then took",
                                                     [FINDING_FOREIGN_UNLOCK] = "unlocked",
                                                     [FINDING_DESTROYED_HELD] = "destroyed"};
    FILE *out = page->out;

    fprintf(out, "  thread %-7u ", step->tid);
    if (step->held) {
        fputs(is_inversion(kind) ? "took " : "holds ", out);
        print_name(page, step->held);
        fputs(step->held_stack ? " at " : ", taken while it was not watched", out);
        if (step->held_stack)
            print_stack(page, step->held_stack, MAX_FRAMES);
        fputs(step->subject || kind == FINDING_BLOCKED_HOLDING ? "\n                 " : "\n", out);
    }
    if (step->subject) {
        fprintf(out, "%s ", verbs[kind]);
        print_name(page, step->subject);
    } else if (kind == FINDING_BLOCKED_HOLDING) {
        fprintf(out, "and slept for %s while others waited", shown_duration(ns, page->marks).text);
    } else {
        return;
    }
    if (step->stack) {
        fputs(" at ", out);
        print_stack(page, step->stack, MAX_FRAMES);
    }
    fputc('\n', out);
}

static bool has_same_stacks(const struct finding *a, const struct finding *b)
{
    return a->kind == b->kind && arrlen(a->steps) == arrlen(b->steps) &&
           a->steps->stack == b->steps->stack && a->steps->held_stack == b->steps->held_stack &&
           arrlast(a->steps).stack == arrlast(b->steps).stack;
}

const char *finding_title(enum finding_kind kind)
{
    static const char *const titles[FINDING_KINDS] = {
        "DEADLOCK",
        "Lock order inversion, which can deadlock",
        "Unlock by a thread that does not hold the lock",
        "A lock was destroyed while it was held",
        "A thread ended while it held a lock",
        "Possible lock order inversion",
        "The owner of a robust mutex died",
        "Blocking while holding a lock"};

    return titles[kind];
}

static void print_findings(const struct text_page *page)
{
    const struct finding *findings = page->profile->locks.findings,
                         *end = findings + arrlen(findings);
    int printed = 0;

    for (const struct finding *finding = findings, *next; finding < end; finding = next) {
        u64 count = 0;

        if (!page->layout.every_row && ++printed > MAX_FINDINGS) {
            page->marks->hidden_rows = true;
            fprintf(page->out, "… %s more findings\n\n", text_count(end - finding).text);
            return;
        }
        for (next = finding; next < end && (next == finding || (!page->layout.every_row &&
                                                                has_same_stacks(finding, next)));
             next++)
            count += next->count;
        fputs(finding_title(finding->kind), page->out);
        if (count > 1)
            fprintf(page->out, " (%s×)", text_count(count).text);
        fprintf(page->out, "%s%s\n", finding->doubt ? ": " : "", finding->doubt ?: "");
        for (ptrdiff_t i = 0; i < shown_of(page, arrlen(finding->steps), MAX_STEPS); i++)
            print_step(page, finding->kind, &finding->steps[i], finding->ns);
        fputc('\n', page->out);
    }
}

void print_lock_list(FILE *out, const struct profile *profile, struct text_layout layout,
                     struct text_marks *marks)
{
    struct text_page page = {out, profile, layout, marks};
    AUTO_ARRFREE const struct lock **rows = rows_of(&profile->locks);

    each (row, rows) {
        const struct lock *lock = *row;

        if (!begin_list_row(out, "Locks", row - rows, arrlen(rows), layout, marks))
            break;
        print_name(&page, lock);
        fprintf(out, "  taken %s%s×", lock->estimated ? "~" : "", text_count(lock->acquired).text);
        if (lock->released)
            fprintf(out, ", held %s", hold_time(&page, lock).text);
        if (lock->contended)
            fprintf(out, ", waited %s%s in %s wait%s", lock->estimated ? "~" : "",
                    shown_duration(lock->wait.total_ns, marks).text,
                    text_count(lock->contended).text, lock->contended == 1 ? "" : "s");
        if (lock->holders) {
            fputs("; held by ", out);
            print_stack(&page, lock->holders->stack, 1);
        }
        fputc('\n', out);
    }
    if (profile->locks.findings) {
        fputc('\n', out);
        print_findings(&page);
    }
}

static void print_count(const struct text_page *page, u64 count, bool estimated)
{
    AUTO_FREE char *text = call_count(count, estimated);

    page->marks->estimated_count |= estimated;
    print_padded(page->out, estimated && !count ? "?" : text, 12);
}

static void print_table(const struct text_page *page, const struct lock **rows)
{
    FILE *out = page->out;

    fputs("    waited       waits  wait p50       p99       taken       held   hold p99  lock\n",
          out);
    for (ptrdiff_t i = 0; i < shown_of(page, arrlen(rows), MAX_ROWS); i++) {
        const struct lock *lock = rows[i];

        print_padded(
            out, lock->contended ? shown_duration(lock->wait.total_ns, page->marks).text : "", 10);
        print_count(page, lock->contended, lock->estimated && lock->contended);
        print_padded(
            out, lock->contended ? shown_duration(lock->wait.p50_ns, page->marks).text : "", 10);
        print_padded(
            out, lock->contended ? shown_duration(lock->wait.p99_ns, page->marks).text : "", 10);
        print_count(page, lock->acquired, lock->estimated);
        print_padded(out, lock->released ? hold_time(page, lock).text : "", 11);
        print_padded(out,
                     lock->released ? marked_duration(lock->hold.p99_ns,
                                                      page->profile->probes.hit_ns / 4, page->marks)
                                          .text
                                    : "",
                     11);
        fputs("  ", out);
        print_name(page, lock);
        fputs(lock->kind == LOCK_RWLOCK ? " (rwlock)\n" : "\n", out);
    }
    if (shown_of(page, arrlen(rows), MAX_ROWS) < arrlen(rows))
        fprintf(out, "%*s… %s more\n", 80, "", text_count(arrlen(rows) - MAX_ROWS).text);
    fputc('\n', out);
}

static void print_users(const struct text_page *page, const char *heading,
                        const struct lock_user *users, bool are_holders)
{
    double all_ns = 0;

    each (user, users)
        all_ns += (double)user->ns;
    for (ptrdiff_t i = 0; i < shown_of(page, arrlen(users), MAX_USERS); i++) {
        const struct lock_user *user = &users[i];
        u64 off_ns = MAX(user->blocked_ns, user->preempted_ns);

        fprintf(page->out, "  %-8s%5s  ", i ? "" : heading,
                text_percent((double)user->ns, all_ns).text);
        print_stack(page, user->stack, MAX_FRAMES);
        if (are_holders)
            fprintf(page->out, "  (%s%s)",
                    off_ns * 3 < user->ns        ? "running"
                    : off_ns == user->blocked_ns ? "asleep"
                                                 : "preempted",
                    user->is_release ? "; at its unlock" : "");
        fputc('\n', page->out);
    }
}

void print_lock_audit(FILE *out, const struct profile *profile, struct text_layout layout,
                      struct text_marks *marks)
{
    struct text_page page = {out, profile, layout, marks};
    AUTO_ARRFREE const struct lock **rows = rows_of(&profile->locks);
    u64 count = arrlen(profile->locks.locks);

    fprintf(out, "%s lock%s  in %s (%u)   %s   overhead %s%.1f%%%s\n\n", text_count(count).text,
            count == 1 ? "" : "s", profile->target_name, profile->pid,
            text_duration(profile->duration_ns).text, profile->is_sampled ? "~" : "",
            profile->overhead * 100,
            profile->locks.findings ? "" : "   no deadlock, inversion or misuse");
    print_findings(&page);
    if (rows)
        print_table(&page, rows);
    for (ptrdiff_t i = 0;
         i < (layout.every_row ? arrlen(rows) : MIN(arrlen(rows), MAX_EXPLAINED)) &&
         rows[i]->contended;
         i++) {
        print_name(&page, rows[i]);
        fputc('\n', out);
        print_users(&page, "waiters", rows[i]->waiters, false);
        print_users(&page, "holders", rows[i]->holders, true);
        fputc('\n', out);
    }
}

void print_lock_name(FILE *out, const struct profile *profile, const struct lock *lock)
{
    print_name(&(struct text_page){.out = out, .profile = profile}, lock);
}
