/* The containers that Docker, Podman, containerd, CRI-O, crun and runc have on file. */
#pragma once

#include <sys/types.h>

struct container {
    char *key;    /* its id */
    char **names; /* vector; the first tells it best from others */
    char *cgroup; /* these two only from crun or runc */
    pid_t pid;
};

/* A map by id, stopped ones included. No runtime is asked, so none has to be well. */
struct container *containers_read();
/* Adds it if it is new. The pointer lasts until the next call. */
struct container *container_with_id(struct container **containers, const char *id);
void containers_free(struct container *containers);
