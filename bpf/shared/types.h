#pragma once

#include <linux/types.h>

typedef __u8 u8;
typedef __u16 u16;
typedef __u32 u32;
typedef __s32 s32;
typedef unsigned long u64;
typedef long s64;

#define SHARED_INLINE [[gnu::always_inline, maybe_unused]] static inline
