/* A live view has a thread of its own, so a slow terminal cannot hold up the trace. */
#include "user/tui/tui.h"

#include "user/base/memory.h"
#include "user/tui/diversion.h"
#include "user/tui/terminal.h"
#include "user/tui/view.h"

#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/resource.h>

#define TICK_MS 50

struct tui {
    struct terminal terminal;
    struct text_layout layout;
    struct diversion diversion;
    int niceness; /* from before the trace raised its priority */
    bool is_live, has_thread;
    pthread_t thread;
    _Atomic(struct scene *) offered;
    atomic_bool should_close, is_closed, should_finish;
};

static void run_view(struct tui *tui)
{
    struct view view = {.is_live = tui->is_live, .is_stale = true};
    bool is_open = terminal_enter(&tui->terminal);

    while (is_open && !view.has_quit && !tui->should_close) {
        struct scene *scene = atomic_exchange(&tui->offered, nullptr);
        struct key key;

        if (scene)
            tree_show(&view.tree, scene);
        if (terminal_follow_size(&tui->terminal) || scene || view.is_stale)
            view_draw(&view);
        is_open = terminal_wait(&tui->terminal, TICK_MS);
        while (is_open && !view.has_quit && terminal_read_key(&key))
            view_press(&view, key);
    }
    terminal_leave(&tui->terminal);
    tree_destroy(&view.tree);
    tui->is_closed = true;
}

static void offer(struct tui *tui, const struct profile *profile)
{
    tui->layout.columns = terminal_columns(&tui->terminal);
    scene_destroy(atomic_exchange(&tui->offered, scene_create(profile, tui->layout)));
}

bool tui_browse(const struct profile *profile, struct text_layout layout, struct error *error)
{
    struct tui tui = {.layout = layout};

    if (!terminal_open(&tui.terminal, error))
        return false;
    offer(&tui, profile);
    run_view(&tui);
    scene_destroy(tui.offered);
    terminal_close(&tui.terminal);
    return true;
}

static void *show_live(void *context)
{
    struct tui *tui = context;

    setpriority(PRIO_PROCESS, 0, tui->niceness);
    run_view(tui);
    return nullptr;
}

static void *relay(void *context)
{
    struct tui *tui = context;

    while (!tui->should_finish) {
        diversion_relay(&tui->diversion, tui->terminal.fd);
        usleep(TICK_MS * 1000);
    }
    return nullptr;
}

/* It inherits the trace's signal mask, which leaves the signals that stop a trace to the trace. */
static void start_thread(struct tui *tui, void *(*run)(void *))
{
    tui->has_thread = !pthread_create(&tui->thread, nullptr, run, tui);
}

static void stop_thread(struct tui *tui, atomic_bool *request)
{
    *request = true;
    if (tui->has_thread)
        pthread_join(tui->thread, nullptr);
    tui->has_thread = false;
}

struct tui *tui_create(struct text_layout layout, struct error *error)
{
    AUTO_FREE struct tui *tui = NEW(struct tui);

    tui->layout = layout;
    tui->is_live = true;
    tui->niceness = getpriority(PRIO_PROCESS, 0);
    if (!terminal_open(&tui->terminal, error))
        return nullptr;
    if (!diversion_begin(&tui->diversion, error)) {
        terminal_close(&tui->terminal);
        return nullptr;
    }
    return TAKE(tui);
}

void tui_destroy(struct tui *tui)
{
    if (!tui)
        return;
    stop_thread(tui, &tui->should_finish);
    diversion_relay(&tui->diversion, tui->terminal.fd);
    diversion_destroy(&tui->diversion);
    scene_destroy(tui->offered);
    terminal_close(&tui->terminal);
    free(tui);
}

bool tui_show(struct tui *tui, const struct profile *profile)
{
    offer(tui, profile);
    if (!tui->has_thread)
        start_thread(tui, show_live);
    return tui->has_thread && !tui_has_quit(tui);
}

bool tui_has_quit(const struct tui *tui)
{
    return tui->is_closed;
}

void tui_end(struct tui *tui)
{
    if (!tui)
        return;
    stop_thread(tui, &tui->should_close);
    diversion_end(&tui->diversion);
    diversion_relay(&tui->diversion, tui->terminal.fd);
    start_thread(tui, relay);
}
