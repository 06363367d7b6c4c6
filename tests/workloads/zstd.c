/*
 * `program ROUNDS BYTES THREADS [unchecked]` compresses at level 3 and checks the result. All that
 * zstd reads is static, so its addresses are the same in every run of a non-PIE build.
 */
#define ZSTD_STATIC_LINKING_ONLY
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <zstd.h>

#define MAX_BYTES (1 << 20)
#define MAX_THREADS 4

static char input[MAX_BYTES];
static struct worker {
    _Alignas(64) char workspace[4 << 20];
    char packed[MAX_BYTES], unpacked[MAX_BYTES];
    size_t packed_size;
} workers[MAX_THREADS];
static int rounds, bytes;

static void *work(void *argument)
{
    struct worker *worker = argument;

    for (int round = 0; round < rounds; round++) {
        ZSTD_CCtx *context = ZSTD_initStaticCCtx(worker->workspace, sizeof worker->workspace);

        worker->packed_size =
            ZSTD_compressCCtx(context, worker->packed, MAX_BYTES, input, bytes, 3);
    }
    return NULL;
}

int main(int argc, char **argv)
{
    static const char *const words[] = {"the ",   "probe ", "reads ", "a ",
                                        "table ", "of\n",   "locks "};
    int count = argc >= 4 ? atoi(argv[3]) : 0;
    pthread_t threads[MAX_THREADS];
    unsigned state = 1;

    if (count < 1 || count > MAX_THREADS)
        return 2;
    rounds = atoi(argv[1]);
    bytes = atoi(argv[2]);
    for (int at = 0; at + 16 < bytes;) {
        state = state * 1103515245 + 12345;
        at = stpcpy(input + at, words[(state >> 16) % 7]) - input;
        if (!(state >> 28))
            at += snprintf(input + at, 8, "%.0u", state >> 20);
    }
    for (int i = 1; i < count; i++)
        pthread_create(&threads[i], NULL, work, &workers[i]);
    work(workers);
    for (int i = 0; i < count; i++) {
        struct worker *worker = &workers[i];

        if (i)
            pthread_join(threads[i], NULL);
        if (argc > 4)
            continue;
        ZSTD_decompress(worker->unpacked, MAX_BYTES, worker->packed, worker->packed_size);
        printf("%zu %s\n", worker->packed_size,
               memcmp(worker->unpacked, input, bytes) ? "bad" : "ok");
    }
    return 0;
}
