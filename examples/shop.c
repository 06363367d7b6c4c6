/* A small server-like program to try fnbpf on: four workers look up prices and keep a total. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define KEEP __attribute__((noinline))
#define ITEMS (1 << 16)
#define WORKERS 4

static struct item {
    unsigned next;
    unsigned price;
} catalogue[ITEMS];

static pthread_mutex_t till_lock = PTHREAD_MUTEX_INITIALIZER;
static unsigned long takings;

KEEP static unsigned hash(unsigned key)
{
    return key * 2654435761U >> 16;
}

KEEP static unsigned lookup(unsigned key)
{
    unsigned at = hash(key) % ITEMS;

    for (int hops = 0; hops < 20000; hops++)
        at = catalogue[at].next;
    return catalogue[at].price;
}

KEEP static void write_receipt(void)
{
    usleep(2000);
}

KEEP static void pay(unsigned order, unsigned price)
{
    pthread_mutex_lock(&till_lock);
    takings += price;
    if (order % 50 == 0)
        write_receipt();
    pthread_mutex_unlock(&till_lock);
}

KEEP static void handle(unsigned order)
{
    unsigned price = lookup(order) + lookup(order + 1);

    pay(order, price);
}

static void *work(void *orders)
{
    for (unsigned order = 1; order <= *(unsigned *)orders; order++) {
        handle(order);
        usleep(500);
    }
    return NULL;
}

int main(int argc, char **argv)
{
    unsigned orders = argc > 1 ? (unsigned)strtoul(argv[1], NULL, 10) : 1000;
    pthread_t workers[WORKERS];

    for (unsigned i = 0; i < ITEMS; i++)
        catalogue[i] = (struct item){(i * 4093 + 7) % ITEMS, i % 100};
    for (int i = 0; i < WORKERS; i++)
        pthread_create(&workers[i], NULL, work, &orders);
    for (int i = 0; i < WORKERS; i++)
        pthread_join(workers[i], NULL);
    printf("takings: %lu\n", takings);
    return 0;
}
