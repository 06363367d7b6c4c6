#include "user/cli/spool.h"

#include "user/base/containers.h"
#include "user/base/memory.h"
#include "user/base/nameless_file.h"

#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <sys/statvfs.h>

#define PIECE_BYTES (1 << 16)

struct spool {
    int file, destination;
    off_t written, sent, limit;
    int failure; /* an errno */
    bool is_closing;
    pthread_mutex_t mutex;
    pthread_cond_t changed;
    pthread_t sender;
};

static void *send_pieces(void *context)
{
    struct spool *spool = context;
    char piece[PIECE_BYTES];
    sigset_t all;

    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, nullptr);
    pthread_mutex_lock(&spool->mutex);
    while (!spool->failure && (spool->sent < spool->written || !spool->is_closing)) {
        ssize_t size = MIN(spool->written - spool->sent, PIECE_BYTES);

        if (!size) {
            pthread_cond_wait(&spool->changed, &spool->mutex);
            continue;
        }
        pthread_mutex_unlock(&spool->mutex);
        size = pread(spool->file, piece, size, spool->sent);
        size = size > 0 ? write(spool->destination, piece, size) : -1;
        pthread_mutex_lock(&spool->mutex);
        if (size < 0)
            spool->failure = errno ?: EIO;
        else
            spool->sent += size;
        pthread_cond_broadcast(&spool->changed);
    }
    pthread_mutex_unlock(&spool->mutex);
    return nullptr;
}

/* With no room left it waits for the reader, as if there were no spool. */
static ssize_t take(void *context, const char *bytes, size_t size)
{
    struct spool *spool = context;
    size_t done = 0;

    pthread_mutex_lock(&spool->mutex);
    while (done < size && !spool->failure) {
        ssize_t added;

        if (spool->sent == spool->written)
            spool->sent = spool->written = 0;
        added = spool->written <= spool->limit
                    ? pwrite(spool->file, bytes + done, size - done, spool->written)
                    : 0;
        if (added > 0) {
            done += added;
            spool->written += added;
            pthread_cond_broadcast(&spool->changed);
        } else if (spool->written) {
            pthread_cond_wait(&spool->changed, &spool->mutex);
        } else {
            spool->failure = errno;
        }
    }
    pthread_mutex_unlock(&spool->mutex);
    return (ssize_t)done;
}

static int finish(void *context)
{
    AUTO_FREE struct spool *spool = context;

    pthread_mutex_lock(&spool->mutex);
    spool->is_closing = true;
    pthread_cond_broadcast(&spool->changed);
    pthread_mutex_unlock(&spool->mutex);
    pthread_join(spool->sender, nullptr);
    close(spool->file);
    errno = spool->failure;
    return errno ? EOF : 0;
}

FILE *scratch_open(struct error *error)
{
    int file = open_nameless_file("a temporary file", 0, error);

    return file < 0 ? nullptr : fdopen(file, "r+");
}

FILE *spool_open(FILE *destination, struct error *error)
{
    int file = open_nameless_file("events for a slow reader", 0, error);
    struct statvfs disk = {};
    struct spool *spool;

    if (file < 0)
        return nullptr;
    fstatvfs(file, &disk);
    spool = NEW(struct spool);
    *spool = (struct spool){.file = file,
                            .destination = fileno(destination),
                            .limit = (off_t)(disk.f_bavail * disk.f_frsize / 2),
                            .mutex = PTHREAD_MUTEX_INITIALIZER,
                            .changed = PTHREAD_COND_INITIALIZER};
    errno = pthread_create(&spool->sender, nullptr, send_pieces, spool);
    if (errno) {
        fail_errno(error, "cannot start a thread to write events");
        close(file);
        free(spool);
        return nullptr;
    }
    return fopencookie(spool, "w", (cookie_io_functions_t){.write = take, .close = finish});
}
