/* Calls `handle` 5 times in each of: itself, two children, a grandchild and two programs it runs.
 */
#include "common.h"

#include <spawn.h>
#include <sys/wait.h>

KEEP int leaf(int x)
{
    return x + (int)sink;
}

KEEP int handle(int x)
{
    return leaf(x) + 1;
}

static void work(void)
{
    for (int i = 0; i < 5; i++)
        handle(i);
}

KEEP int forks(void)
{
    pid_t child = fork();

    leaf(child);
    return child;
}

static void reap(void)
{
    int status;

    /* A stop would show here, so holding a child must not be one. */
    while (waitpid(-1, &status, WUNTRACED) > 0)
        printf("status %d\n", status);
    fflush(stdout);
}

int main(int argc, char **argv)
{
    char *again[] = {argv[0], "again", NULL};
    pid_t child;

    work();
    if (argc > 1)
        return 0;
    if (!forks()) {
        work();
        if (!fork())
            work();
        wait(NULL);
        return 0;
    }
    if (!fork()) {
        work();
        execv(argv[0], again);
    }
    posix_spawn(&child, argv[0], NULL, NULL, again, environ);
    reap();
    return 0;
}
