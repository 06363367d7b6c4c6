/* Which options go together, and what follows from them. */
#pragma once

#include "user/cli/options.h"

/* Says so and exits. */
[[noreturn, gnu::format(printf, 1, 2)]] void bad_usage(const char *format, ...);
/* Once all have been parsed. Fills in the defaults that depend on other options. */
void settle_options(struct options *options);
