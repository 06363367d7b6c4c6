/*
 * `tenant [PROCESSES]`: something to run in a container. Each process takes one line from the
 * input, calls `handle` 100 times and exits. For the line "f" it forks first, and both take
 * another.
 */
#include "common.h"

#include <pthread.h>
#include <sys/wait.h>

pthread_mutex_t ledger_lock = PTHREAD_MUTEX_INITIALIZER;

KEEP void handle(void)
{
    pthread_mutex_lock(&ledger_lock);
    sink++;
    pthread_mutex_unlock(&ledger_lock);
}

int main(int argc, char **argv)
{
    bool is_first = true;
    char byte;

    for (int more = argc > 1 ? atoi(argv[1]) - 1 : 0; more > 0 && is_first; more--)
        is_first = fork();
    if (is_first)
        puts("ready");
    fflush(stdout);
    while (read(0, &byte, 1) == 1 && byte == 'f' && read(0, &byte, 1) == 1) {
        if (!fork())
            puts("ready");
        fflush(stdout);
    }
    for (int i = 0; i < 100; i++)
        handle();
    while (wait(NULL) > 0)
        continue;
    return 0;
}
