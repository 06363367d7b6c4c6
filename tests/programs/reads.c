/* Reads one field of each record, in places that it prints. Other fields are never read. */
#include "common.h"

#include <sys/mman.h>

#define RECORDS 1024

struct record {
    long never;
    volatile int next;
    int unused[13];
};

struct record table[RECORDS], only_outside[RECORDS];
__thread struct record per_thread[RECORDS];

KEEP int chase(const struct record *records)
{
    int at = 0;

    for (int i = 0; i < 20000000; i++)
        at = records[at].next;
    return at;
}

KEEP int scan(struct record *const *all)
{
    int sum = 0;

    for (int i = 0; i < 5; i++)
        sum += chase(all[i]);
    return sum;
}

int main(void)
{
    struct record on_stack[RECORDS];
    struct record *all[] = {
        table, malloc(sizeof table), on_stack, per_thread,
        mmap(NULL, sizeof table, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)};

    for (int i = 0; i < RECORDS; i++) {
        only_outside[i].next = (i * 5 + 1) % RECORDS;
        for (int k = 0; k < 5; k++)
            all[k][i].next = only_outside[i].next;
    }
    printf("%p %p %p %p %p\n", all[0], all[1], all[2], all[3], all[4]);
    sink = chase(only_outside) + scan(all) + chase(only_outside);
    return 0;
}
