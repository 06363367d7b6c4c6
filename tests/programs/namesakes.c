/* Compiled twice into one program, so that it has two static functions called `twin`. */
#include "common.h"

KEEP static int twin(int x)
{
    return x + (int)sink;
}

#ifdef SECOND
int from_second(int x)
{
    return twin(x) + twin(x) + 1;
}
#else
int from_second(int x);

int partly_inlined(int x)
{
    return twin(x) * 3;
}

static inline __attribute__((always_inline)) int wholly_inlined(int x)
{
    return twin(x) * 5;
}

__attribute__((noinline)) static int cloned(int x, int constant)
{
    return twin(x) * constant;
}

int main(int argc, char **argv)
{
    int (*volatile outlined)(int) = partly_inlined;

    (void)argv;
    sink = partly_inlined(argc);
    sink = outlined(argc) + wholly_inlined(argc) + from_second(argc) + cloned(argc, 7);
    return 0;
}
#endif
