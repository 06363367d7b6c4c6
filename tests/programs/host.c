/* Calls plugin.c as a linked library, or with an argument, opens it later. */
#include "common.h"

#include <dlfcn.h>

__attribute__((weak)) int plugin_work(int x);
__attribute__((weak)) int plugin_tuned(int x);

KEEP int linked(int x)
{
    return plugin_work(x) + plugin_tuned(x);
}

KEEP int opened(const char *path)
{
    void *library = dlopen(path, RTLD_LAZY);
    int result = ((int (*)(int))dlsym(library, "plugin_work"))(1);

    dlclose(library);
    return result;
}

int main(int argc, char **argv)
{
    for (int i = 0; i < 10; i++)
        sink = argc > 1 ? opened(argv[1]) : linked(i);
    return 0;
}
