#pragma once

#include "user/profile/profile.h"

#include <stdio.h>

/* One page that needs nothing else. */
void report_html(FILE *out, const struct profile *profile);
