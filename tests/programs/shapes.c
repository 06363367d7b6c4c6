/* Each way in which one function reaches another. Every root is called 10 times. */
#include "common.h"

#include <pthread.h>
#include <setjmp.h>
#include <string.h>

KEEP int leaf(int x)
{
    return x + (int)sink;
}

KEEP int other(int x)
{
    sink = x;
    return x * 3;
}

KEEP int helper(int x)
{
    return leaf(x) + 1;
}

KEEP int direct(int x)
{
    int first = helper(x);
    int second = helper(first);

    return leaf(second) + first;
}

KEEP int tail_last(int x)
{
    return leaf(x) * 2;
}

KEEP int tail_middle(int x)
{
    return tail_last(x + 1);
}

KEEP int tails(int x)
{
    return tail_middle(other(x));
}

int (*volatile operations[])(int) = {leaf, other, helper};
int (*step)(int);

KEEP int swap_step(int x)
{
    step = other;
    return x;
}

KEEP int pointers(int x)
{
    for (int i = 0; i < 3; i++)
        x = operations[i](x);
    step = swap_step;
    x = step(x);
    x = step(x);
    return operations[0](x);
}

char text[64] = "a string of some length";
size_t (*volatile measure)(const char *) = strlen;

KEEP int library(int x)
{
    char *copy = malloc(64 + x);

    memcpy(copy, text, 32 + x);
    __asm__ volatile("" ::"r"(copy) : "memory");
    x += (int)strlen(copy);
    x += (int)measure(copy);
    free(copy);
    return x;
}

KEEP void library_tail(int x)
{
    srand(x);
}

int comparisons;

KEEP int compare(const void *a, const void *b)
{
    comparisons++;
    return leaf(*(const int *)a) - leaf(*(const int *)b);
}

KEEP void initialise(void)
{
    other(1);
    sink++;
}

KEEP int callbacks(int x)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    int numbers[40];

    pthread_once(&once, initialise);
    for (int i = 0; i < 40; i++)
        numbers[i] = (i * 7919 + x) % 101;
    qsort(numbers, 40, sizeof *numbers, compare);
    return other(numbers[0]) + 1;
}

KEEP int table(int x)
{
    switch (x) {
    case 0:
        return leaf(x) + 1;
    case 1:
        return other(x) + 2;
    case 2:
        return helper(x) + 3;
    case 3:
        return operations[1](x) + 4;
    case 4:
        return 5;
    case 5:
        return leaf(x) * other(x);
    case 6:
        return tail_last(x);
    default:
        return 0;
    }
}

KEEP int threaded(int x)
{
    static const int offsets[] = {0, &&second - &&first, &&done - &&first};
    volatile int next = 0;

    goto *(&&first + offsets[next]);
first:
    x = leaf(x);
    goto *(&&first + offsets[++next]);
second:
    x = other(x);
    goto *(&&first + offsets[++next]);
done:
    return x + 1;
}

__attribute__((cold)) KEEP void complain(int x)
{
    sink = x;
}

KEEP int cold(int x)
{
    if (x == 3) {
        complain(x);
        x = other(x);
    }
    return leaf(x) + x;
}

KEEP int odd(int n);

KEEP int even(int n)
{
    return n ? other(odd(n - 1)) + 1 : 0;
}

KEEP int odd(int n)
{
    return n ? other(even(n - 1)) + 1 : 0;
}

KEEP int recursion(int x)
{
    return even(10000 + x * 0) + 1;
}

KEEP int fibonacci(int n)
{
    return n < 2 ? n : other(fibonacci(n - 1)) + other(fibonacci(n - 2));
}

jmp_buf inside, outside;

KEEP void jump_to(jmp_buf where, int really)
{
    if (really)
        longjmp(where, 1);
}

KEEP int descend(jmp_buf where, int really)
{
    jump_to(where, really);
    return other(really) + 1;
}

KEEP int jumps_inside(int x)
{
    if (!setjmp(inside))
        descend(inside, 1);
    return leaf(x) + 1;
}

KEEP int jumps_out(int x)
{
    return descend(outside, x % 2) + 1;
}

/* Calls the same functions from deeper in the stack than any root was. */
KEEP int stranger(int x)
{
    volatile char padding[512] = {0};

    return descend(outside, 0) + helper(x) + padding[0];
}

KEEP int grows_stack(int x)
{
    volatile char *space = __builtin_alloca(64 + x * 32);

    space[0] = (char)helper(x);
    space = __builtin_alloca(256 + x);
    return space[0] = (char)leaf(x);
}

KEEP void never_called(void)
{
    sink++;
}

int main(void)
{
    for (volatile int i = 0; i < 10; i++) {
        direct(i), tails(i), pointers(i), library(i), library_tail(i), callbacks(i), table(i);
        threaded(i), cold(i), recursion(i), fibonacci(10), jumps_inside(i), grows_stack(i);
        if (!setjmp(outside))
            jumps_out(i);
        stranger(i);
    }
    printf("comparisons %d\n", comparisons);
    return 0;
}
