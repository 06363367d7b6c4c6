#include "user/tui/terminal.h"

#include "user/base/memory.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/ioctl.h>
#include <term.h>
#include <termios.h>

#define ESCAPE_DELAY_MS 25

static const int fatal_signals[] = {SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGABRT,
                                    SIGBUS, SIGSEGV, SIGFPE, SIGILL};

/* Prepared beforehand, because a signal handler cannot call ncurses. */
static struct {
    volatile sig_atomic_t is_needed;
    int fd;
    struct termios modes;
    char sequence[256];
} rescue;

static void rescue_terminal()
{
    if (rescue.is_needed && write(rescue.fd, rescue.sequence, strlen(rescue.sequence)) >= 0)
        tcsetattr(rescue.fd, TCSANOW, &rescue.modes);
}

static void on_fatal_signal(int number)
{
    rescue_terminal();
    raise(number);
}

static void prepare_rescue(int fd)
{
    struct sigaction before, action = {.sa_handler = on_fatal_signal, .sa_flags = SA_RESETHAND};

    rescue.fd = fd;
    rescue.is_needed = !tcgetattr(fd, &rescue.modes);
    atexit(rescue_terminal);
    for (size_t i = 0; i < COUNT_OF(fatal_signals); i++) {
        if (!sigaction(fatal_signals[i], nullptr, &before) && before.sa_handler == SIG_DFL)
            sigaction(fatal_signals[i], &action, nullptr);
    }
}

bool terminal_open(struct terminal *terminal, struct error *error)
{
    pid_t foreground = tcgetpgrp(STDOUT_FILENO);
    int status;
    bool can_draw;

    if (!isatty(STDOUT_FILENO) || (fcntl(STDOUT_FILENO, F_GETFL) & O_ACCMODE) != O_RDWR)
        return fail(error, "--tui needs a terminal as standard output; leave it out for a report");
    if (foreground > 0 && foreground != getpgrp())
        return fail(error, "--tui cannot run in the background of its terminal");
    can_draw = setupterm(nullptr, STDOUT_FILENO, &status) == OK && cursor_address;
    if (!can_draw)
        return fail(error, "--tui cannot draw on a terminal of type '%s'; try TERM=xterm",
                    getenv("TERM") ?: "");
    snprintf(rescue.sequence, sizeof rescue.sequence, "%s%s%s%s", exit_attribute_mode ?: "",
             cursor_normal ?: "", keypad_local ?: "", exit_ca_mode ?: "");
    del_curterm(cur_term);
    *terminal = (struct terminal){.fd = fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 3)};
    terminal->file = fdopen(terminal->fd, "r+");
    return terminal->file || fail_errno(error, "cannot use the terminal");
}

void terminal_close(struct terminal *terminal)
{
    fclose(terminal->file);
}

static struct winsize size_of(const struct terminal *terminal)
{
    struct winsize size;

    return !ioctl(terminal->fd, TIOCGWINSZ, &size) && size.ws_row && size.ws_col
               ? size
               : (struct winsize){.ws_row = 24, .ws_col = 80};
}

int terminal_columns(const struct terminal *terminal)
{
    return size_of(terminal).ws_col;
}

/* Ctrl-Z would stop a trace with its probes in, and leave the shell in our screen. */
static void disable_suspend_key(int fd)
{
    struct termios modes;

    if (tcgetattr(fd, &modes))
        return;
    modes.c_cc[VSUSP] = _POSIX_VDISABLE;
    tcsetattr(fd, TCSANOW, &modes);
    def_prog_mode();
}

bool terminal_enter(struct terminal *terminal)
{
    terminal->utf8 = newlocale(LC_CTYPE_MASK, "C.UTF-8", nullptr);
    uselocale(terminal->utf8);
    prepare_rescue(terminal->fd);
    /* The handlers that ncurses has for these two would interrupt the trace's thread. */
    signal(SIGTSTP, SIG_IGN);
    terminal->screen = newterm(nullptr, terminal->file, terminal->file);
    signal(SIGWINCH, SIG_DFL);
    if (!terminal->screen)
        return false;
    cbreak();
    noecho();
    nonl();
    keypad(stdscr, true);
    nodelay(stdscr, true);
    set_escdelay(ESCAPE_DELAY_MS);
    curs_set(0);
    disable_suspend_key(terminal->fd);
    if (!*(getenv("NO_COLOR") ?: "") && start_color() == OK && use_default_colors() == OK) {
        for (short color = COLOR_RED; color < COLOR_WHITE; color++)
            init_pair(color, color, -1);
    }
    return true;
}

void terminal_leave(struct terminal *terminal)
{
    if (terminal->screen) {
        endwin();
        delscreen(terminal->screen);
    }
    rescue.is_needed = false;
    signal(SIGTSTP, SIG_DFL);
    uselocale(LC_GLOBAL_LOCALE);
    if (terminal->utf8)
        freelocale(terminal->utf8);
}

bool terminal_follow_size(const struct terminal *terminal)
{
    struct winsize size = size_of(terminal);

    return is_term_resized(size.ws_row, size.ws_col) && resizeterm(size.ws_row, size.ws_col) == OK;
}

bool terminal_wait(const struct terminal *terminal, int milliseconds)
{
    struct pollfd keys = {.fd = terminal->fd, .events = POLLIN};

    poll(&keys, 1, milliseconds);
    return !(keys.revents & ~POLLIN);
}

bool terminal_read_key(struct key *key)
{
    int kind = get_wch(&key->code);

    key->is_special = kind == KEY_CODE_YES;
    return kind != ERR;
}
