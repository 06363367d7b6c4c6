/* Two threads, one after the other, take two locks in opposite orders. */
#include <pthread.h>

pthread_mutex_t left = PTHREAD_MUTEX_INITIALIZER, right = PTHREAD_MUTEX_INITIALIZER,
                inner = PTHREAD_MUTEX_INITIALIZER;

static void *take_all(void *first)
{
    pthread_mutex_t *second = first == &left ? &right : &left;

    pthread_mutex_lock(first);
    pthread_mutex_lock(second);
    pthread_mutex_lock(&inner);
    pthread_mutex_unlock(&inner);
    pthread_mutex_unlock(second);
    pthread_mutex_unlock(first);
    return NULL;
}

int main(void)
{
    pthread_t thread;

    pthread_create(&thread, NULL, take_all, &left);
    pthread_join(thread, NULL);
    take_all(&right);
    return 0;
}
