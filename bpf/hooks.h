/* Sites that tell user space of a change in the process, and make a launched command wait for it.
 */
#pragma once

#include "requests.h"

#define MREMAP_FIXED 2
#define SIG_IGN 1
#define SIGNAL_BIT(signal) (1UL << ((signal) & 63))
/*
 * HUP, INT, QUIT, ILL, ABRT, BUS, FPE, KILL, SEGV and TERM come once, if at all. A signal that is
 * not handled and ends the process is delivered as KILL.
 */
#define FINAL_SIGNALS                                                                              \
    (SIGNAL_BIT(1) | SIGNAL_BIT(2) | SIGNAL_BIT(3) | SIGNAL_BIT(4) | SIGNAL_BIT(6) |               \
     SIGNAL_BIT(7) | SIGNAL_BIT(8) | SIGNAL_BIT(9) | SIGNAL_BIT(11) | SIGNAL_BIT(15))

/* The first member of struct sigaction, if it is a function. */
static __always_inline u64 handler_being_set(const struct site *site, const struct pt_regs *regs)
{
    u32 word = site->flags & SITE_32_BIT ? sizeof(u32) : sizeof(u64);
    u64 signal = regs->di, action = regs->si, handler = 0;

    if (word == sizeof(u32)) {
        recipe_read_memory(regs->sp + site->frame_offset + word, word, &signal);
        recipe_read_memory(regs->sp + site->frame_offset + 2 * word, word, &action);
    }
    if (!action || !recipe_read_memory(action, word, &handler) || handler <= SIG_IGN)
        return 0;
    settings.has_company |= !(SIGNAL_BIT(signal) & FINAL_SIGNALS);
    return handler;
}

static __always_inline bool overlaps_program_code(const struct task_struct *task, u64 start,
                                                  u64 size)
{
    return start < task->mm->end_code && start + size > task->mm->start_code;
}

/* False if there is nothing to ask. */
static __always_inline bool fill_request(struct request *request, const struct site *site,
                                         const struct pt_regs *regs)
{
    struct task_struct *task = bpf_get_current_task_btf();

    if (site->hook == HOOK_SIGACTION) {
        request->kind = REQUEST_HANDLER;
        request->subject = handler_being_set(site, regs);
        return request->subject;
    }
    request->point = bpf_get_prandom_u32(); /* makes it unlike the last one */
    if (site->hook <= HOOK_FORK) {
        request->kind = site->hook == HOOK_FORK ? REQUEST_FORK : REQUEST_LIBRARIES;
        request->subject = visible_id(task);
        return true;
    }
    request->kind = REQUEST_CODE_COPY;
    if (site->hook == HOOK_MPROTECT)
        return overlaps_program_code(task, regs->di, regs->si);
    request->subject = regs->di - regs->r8;
    return regs->cx & MREMAP_FIXED &&
           overlaps_program_code(task, regs->di - request->subject, regs->si);
}

/* Not inlined, to keep its stack out of the deepest chain of calls, which 6.1 holds to 512 bytes.
 */
[[gnu::noinline]] static void run_hook(const struct pt_regs *regs, u64 cookie)
{
    const struct site *site = entry_at(&sites, cookie_site(cookie));
    struct request request = {.process = cookie_process(cookie)};
    struct thread *thread = thread_of(bpf_get_current_task_btf());
    u64 began = bpf_ktime_get_ns();

    if (!site || !fill_request(&request, site, regs))
        return;
    if (thread)
        thread->in_probe = true;
    ask(&request);
    if (thread) {
        thread->in_probe = false;
        thread->running_since += thread->running_since ? bpf_ktime_get_ns() - began : 0;
    }
}
