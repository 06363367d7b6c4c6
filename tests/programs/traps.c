/* Calls that need no trap of their own, and calls at the labels of a switch or in failed checks. */
#include "common.h"

#include <string.h>

#define ENTRIES (1L << 22)

static long table[ENTRIES];

KEEP long clamp(long x)
{
    if (x < 0)
        sink = x;
    return x & 1023;
}

KEEP long fetch(long x)
{
    unsigned long at = (unsigned long)x * 40503 * 4099;

    return table[(table[at % ENTRIES] + at) % ENTRIES];
}

KEEP long last(long x)
{
    for (int i = 0; i < (x & 1); i++)
        sink = i;
    return x;
}

long (*handlers[2])(long) = {clamp, last};

KEEP long runs(long rounds)
{
    long sum = 0;

    for (long i = 0; i < rounds; i++)
        sum += last(fetch(i + clamp(sum))) + 1;
    return sum;
}

struct pair {
    long first, second;
};

/* In 32-bit code its return also takes an argument off the stack. */
KEEP struct pair make_pair(long x)
{
    return (struct pair){x, x + 1};
}

KEEP long after_pair(long x)
{
    return x & 1 ? last(x) + 1 : 0;
}

KEEP long pairs(long rounds)
{
    long sum = 0;

    for (long i = 0; i < rounds; i++) {
        sum += after_pair(make_pair(i).first);
        sum += handlers[0](make_pair(sum).second);
    }
    return sum;
}

/* One round in `period` makes a call. */
KEEP long switches(long rounds, long period)
{
    long sum = 0;

    for (long i = 0; i < rounds; i++) {
        switch (i % period ? i % 5 + 2 : i / period % 2) {
        case 0:
            sum += handlers[0](i);
            break;
        case 1:
            sum ^= handlers[1](sum);
            break;
        case 2:
            sum *= 3;
            break;
        case 3:
            sum -= i;
            break;
        case 4:
            sum >>= 1;
            break;
        case 5:
            sum |= 5;
            break;
        default:
            break;
        }
    }
    return sum;
}

KEEP __attribute__((noreturn)) void fail(long status)
{
    exit((int)status);
}

typedef void (*failure)(long) __attribute__((noreturn));
failure failures[3] = {fail, fail, fail};

/* None of these calls returns, so they lie end to end, as Rust's panics do. */
KEEP void checks(long rounds)
{
    for (long i = 0;; i++) {
        if (sink == -1)
            failures[0](1);
        if (i == rounds)
            failures[1](0);
        if (sink == -2)
            failures[2](2);
    }
}

int main(int argc, char **argv)
{
    long rounds = atol(argv[1]);

    if (rounds < 0)
        checks(-rounds);
    memset(table, 1, sizeof table);
    printf("%ld\n",
           argc > 2 ? switches(rounds, atol(argv[2])) : runs(rounds) + pairs(rounds % 100));
    return 0;
}
