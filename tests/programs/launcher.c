/* Runs its arguments in a child, as a shell would. */
#include <sys/wait.h>
#include <unistd.h>

int main(int argc, char **argv)
{
    int status;

    if (argc > 1 && !fork()) {
        execv(argv[1], argv + 1);
        _exit(127);
    }
    return wait(&status) < 0 || status;
}
