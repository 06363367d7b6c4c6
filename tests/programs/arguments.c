/* Functions that are called once each, with arguments of every kind. */
#include "common.h"

#include <stdint.h>
#include <string.h>
#include <sys/mman.h>

enum method {
    GET,
    PUT = 7,
    BROKEN = -2
};

struct header {
    char name[8];
    unsigned urgent : 1;
    int delta : 5;
    double weight;
};

struct request {
    long id;
    const char *path;
    struct header header;
    struct request *next;
    short ports[3];
};

struct pair {
    int first, second;
};

struct large {
    long words[5];
};

static char reply[16];
static volatile int unknown = 3;

KEEP static long scalars(int negative, unsigned char byte, bool flag, enum method method,
                         const char *text, void *nothing, uint64_t wide, short last)
{
    sink = negative + byte + flag + method + text[0] + (long)nothing + (long)wide + last;
    return -5000;
}

KEEP static enum method fields(struct request *request)
{
    long id = request->id; /* or the caller need never store it */

    request->id = 0;
    return id && request->path ? BROKEN : GET;
}

KEEP static int mixed(double ratio, struct pair pair, struct large large, int after)
{
    sink = (long)ratio + pair.first + large.words[unknown];
    return after + 1;
}

/* Both are overwritten before the first instruction that is cheap to probe. */
KEEP static long overwrites(long first, long second, long third)
{
    first = first * 9 + 1;
    third ^= first >> 3;
    while (third > second)
        third -= sink++;
    return third;
}

KEEP static void clears(struct pair *pair)
{
    pair->second = 0;
    if (sink)
        sink = 0;
}

KEEP static const char *strings(const char *untouched, const char *bad, const char *at_the_edge,
                                const char *endless, const char *hostile)
{
    sink = (long)untouched + (long)bad + (long)at_the_edge + (long)endless + (long)hostile;
    reply[0] = 'o';
    reply[1] = 'k';
    return reply;
}

KEEP static size_t jumps(const char *text)
{
    return strlen(text);
}

/* A compiler makes a clone without its first two parameters. */
__attribute__((noinline)) static int cloned(int constant, int unused, int kept)
{
    (void)unused;
    spin(kept);
    return constant + (int)sink;
}

static void call_strings(const char *file)
{
    char *pages = mmap(NULL, 8192, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    FILE *program = fopen(file, "r");
    char *untouched = mmap(NULL, 4096, PROT_READ, MAP_PRIVATE, fileno(program), 0);

    munmap(pages + 4096, 4096);
    memset(pages, 'x', 4096);
    pages[4095] = '\0';
    strings(untouched, (char *)16, pages + 4093, pages, "a\"\033[2J\xff");
    fclose(program);
}

int main(int argc, char **argv)
{
    struct request next = {.id = 8},
                   request = {41, "/index", {"host", 1, -3, 0.25}, &next, {1, 2, 443}};

    scalars(-7, 200, true, PUT, "hello", NULL, UINT64_MAX, -9);
    sink = fields(&request);
    mixed(1.5, (struct pair){3, -4}, (struct large){{1, 2, 3, 4, 5}}, 6);
    overwrites(10, 1000, 30);
    clears(&(struct pair){1, 2});
    sink = (long)jumps("seven!!");
    sink = cloned(12, unknown, unknown + 2);
    if (argc > 1)
        call_strings(argv[1]);
    return 0;
}
