#include "user/target/launch.h"

#include "user/base/memory.h"
#include "user/target/invoker.h"

#include <errno.h>
#include <string.h>
#include <sys/ptrace.h>
#include <sys/socket.h>
#include <sys/wait.h>

enum {
    EXIT_CANNOT_RUN = 127,
    EXIT_BY_SIGNAL = 128
};

static void run_child(int gate, char *const *command, const sigset_t *signal_mask)
{
    char go;

    if (read(gate, &go, 1) == 1 && become_invoker() &&
        !sigprocmask(SIG_SETMASK, signal_mask, nullptr))
        execvp(command[0], command);
    send(gate, &errno, sizeof errno, MSG_NOSIGNAL);
    _exit(EXIT_CANNOT_RUN);
}

bool launch_prepare(struct launch *launch, char *const *command, const sigset_t *signal_mask,
                    struct error *error)
{
    int gates[2];

    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, gates))
        return fail_errno(error, "cannot start %s", command[0]);
    *launch = (struct launch){.pid = fork(), .gate = gates[0]};
    if (!launch->pid) {
        close(gates[0]);
        run_child(gates[1], command, signal_mask);
    }
    close(gates[1]);
    return launch->pid > 0 || fail_errno(error, "cannot start %s", command[0]);
}

bool launch_release(struct launch *launch, const char *command, struct error *error)
{
    AUTO_CLOSE int gate = launch->gate;
    int cause;

    launch->gate = -1;
    hold_at_next_fork(launch->pid);
    if (send(gate, "", 1, MSG_NOSIGNAL) != 1)
        return fail_errno(error, "cannot start %s", command);
    if (read(gate, &cause, sizeof cause) == sizeof cause)
        return fail(error, "cannot run %s: %s%s", command, strerror(cause),
                    cause == ENOENT && !strchr(command, '/') ? "; for a file here, write ./NAME"
                                                             : "");
    return true;
}

void hold_at_next_fork(pid_t tid)
{
    /* If a debugger has it already, the child is followed late, as when attached. */
    ptrace(PTRACE_SEIZE, tid, 0, PTRACE_O_TRACEFORK | PTRACE_O_TRACEVFORK | PTRACE_O_TRACEEXEC);
}

bool launch_next_held(struct launch *launch, bool block, struct held *held)
{
    pid_t tid;
    int status;

    while ((tid = waitpid(-1, &status, __WALL | (block && !launch->has_exited ? 0 : WNOHANG))) >
           0) {
        int event = status >> 16;

        if (WIFSTOPPED(status)) {
            *held = (struct held){tid, event ? 0 : WSTOPSIG(status),
                                  event == PTRACE_EVENT_STOP && WSTOPSIG(status) == SIGTRAP,
                                  event == PTRACE_EVENT_STOP && WSTOPSIG(status) != SIGTRAP};
            return true;
        }
        if (tid == launch->pid) {
            launch->has_exited = true;
            launch->exit_status =
                WIFEXITED(status) ? WEXITSTATUS(status) : EXIT_BY_SIGNAL + WTERMSIG(status);
        }
    }
    return false;
}

void held_release(const struct held *held, bool hold_again)
{
    ptrace(hold_again && !held->is_job_control ? PTRACE_CONT : PTRACE_DETACH, held->tid, 0,
           held->signal);
}
