#pragma once

#include "user/base/containers.h"
#include "user/base/memory.h"

#include <err.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdint.h>
#include <string.h>

#include <cmocka.h>
#undef fail /* ours is in error.h */

/* splitmix64, so that every run tests the same cases. */
static inline u64 next_random(u64 *state)
{
    u64 mixed = *state += 0x9e3779b97f4a7c15;

    mixed = (mixed ^ mixed >> 30) * 0xbf58476d1ce4e5b9;
    mixed = (mixed ^ mixed >> 27) * 0x94d049bb133111eb;
    return mixed ^ mixed >> 31;
}

#define TEST(name) static void name(void **)
