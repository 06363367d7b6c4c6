/* The tree in a terminal, for a capture or for a running trace. */
#pragma once

#include "user/base/clock.h"
#include "user/base/error.h"
#include "user/report/report.h"

#define TUI_INTERVAL_NS (250 * MILLISECOND)

/* Returns when the user quits. */
bool tui_browse(const struct profile *profile, struct text_layout layout, struct error *error);

/*
 * For a trace. From here until tui_end(), the standard streams lead away from the terminal, so a
 * command that is launched meanwhile cannot read keys or write over the view.
 */
struct tui *tui_create(struct text_layout layout, struct error *error);
/* Accepts nullptr, as does tui_end(). Call it once a launched command has ended. */
void tui_destroy(struct tui *tui);

/* Copies what it needs and never waits for the terminal. False once the user has quit. */
bool tui_show(struct tui *tui, const struct profile *profile);
bool tui_has_quit(const struct tui *tui);
/* Gives the terminal back, and passes on what was written meanwhile and what still will be. */
void tui_end(struct tui *tui);
