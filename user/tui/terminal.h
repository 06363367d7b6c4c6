/* Takes the terminal over for ncurses, and gives it back however the process ends. */
#pragma once

#include "user/base/error.h"

#define NCURSES_WIDECHAR 1
#define NCURSES_NOMACROS
#include <curses.h>
#include <locale.h>

struct terminal {
    FILE *file;
    int fd;
    SCREEN *screen;
    locale_t utf8;
};

struct key {
    wint_t code;
    bool is_special; /* one of ncurses's KEY_ codes, and not a character */
};

/* Checks that standard output is a terminal that will do. Changes nothing. */
bool terminal_open(struct terminal *terminal, struct error *error);
void terminal_close(struct terminal *terminal);
int terminal_columns(const struct terminal *terminal);

/* The rest are for one thread. */
bool terminal_enter(struct terminal *terminal);
void terminal_leave(struct terminal *terminal);
/* Whether it has changed. */
bool terminal_follow_size(const struct terminal *terminal);
/* For a key. False if the terminal is gone. */
bool terminal_wait(const struct terminal *terminal, int milliseconds);
bool terminal_read_key(struct key *key);
