/* `server calls N`, `server threads N`, `server forever`, `server stuck`: something to attach to.
 */
#include "common.h"

#include <pthread.h>
#include <string.h>

KEEP int leaf(int x)
{
    return x + (int)sink;
}

KEEP int plugin(int x)
{
    return leaf(x) + leaf(x + 1);
}

int (*volatile hook)(int) = plugin;
int use_hook;

KEEP int handle(int x)
{
    return leaf(x) + (use_hook ? hook(x) : 0);
}

KEEP void stuck(void)
{
    wait_for_line();
    sink++;
}

KEEP void never_called(void)
{
    sink++;
}

static void *serve(void *count)
{
    for (long i = 0; i < (long)count; i++) {
        handle((int)i);
        usleep(200);
    }
    return NULL;
}

int main(int argc, char **argv)
{
    long count = argc > 2 ? atol(argv[2]) : 1L << 40;
    pthread_t threads[1000];

    wait_for_line();
    use_hook = !strcmp(argv[1], "forever");
    if (!strcmp(argv[1], "stuck")) {
        stuck();
    } else if (!strcmp(argv[1], "threads")) {
        for (long i = 0; i < count; i++)
            pthread_create(&threads[i], NULL, serve, (void *)20L);
        for (long i = 0; i < count; i++)
            pthread_join(threads[i], NULL);
    } else {
        serve((void *)count);
    }
    return 7;
}
