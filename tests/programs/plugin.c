#include "common.h"

KEEP int plugin_helper(int x)
{
    return x + (int)sink;
}

KEEP int plugin_work(int x)
{
    return plugin_helper(x) + 1;
}

__attribute__((target_clones("avx2", "default"))) int plugin_tuned(int x)
{
    return plugin_helper(x) * 2;
}
