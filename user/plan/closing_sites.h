#pragma once

#include "user/plan/functions.h"

/* Adds a site after each call whose time could not be told from its caller's otherwise. */
void place_closing_sites(struct function *function);
