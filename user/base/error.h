#pragma once

/* Filled where a failure happens, and printed only in user/cli. */
struct error {
    char message[1024];
};

/* Both return false, so that a caller can `return fail(...)`. */
[[gnu::format(printf, 2, 3)]] bool fail(struct error *error, const char *format, ...);
/* Appends the text of errno. */
[[gnu::format(printf, 2, 3)]] bool fail_errno(struct error *error, const char *format, ...);
