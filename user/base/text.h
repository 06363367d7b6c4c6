#pragma once

#include "bpf/shared/types.h"

#include <stddef.h>

/*
 * A copy that is valid UTF-8 without control characters; other bytes become \xNN. Every string from
 * the target goes through this before it is shown.
 */
char *text_printable(const char *text);
/* The columns that printable text takes in a terminal. */
int text_width(const char *text);
/* The text as one word of a shell command. */
char *text_shell_word(const char *text);

bool text_starts_with(const char *text, const char *prefix);
bool text_ends_with(const char *text, const char *suffix);
const char *text_base_name(const char *path);
/* Whether `word` is in a list of words that are separated by spaces. */
bool text_in_list(const char *word, const char *list);
/* Typing mistakes between the two, ignoring case, or more than `limit` if there are more. */
size_t text_distance(const char *a, const char *b, size_t limit);

/* Returned by value, so that several can stand in one printf. */
struct short_text {
    char text[32];
};

struct short_text text_count(u64 count);
struct short_text text_duration(u64 ns);
struct short_text text_cycles(double cycles);
struct short_text text_bytes(u64 bytes);
struct short_text text_percent(double part, double whole);
