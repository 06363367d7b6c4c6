/* Finds a cgroup and lists its processes, on v2 and hybrid hosts and from inside a container. */
#pragma once

#include "user/base/error.h"

#include <sys/types.h>

/* Where pid 1 sees the files: the host's, for a sidecar that shares its pid namespace. */
#define ROOT_OF_INIT "/proc/1/root"

/* One line of /proc/PID/cgroup. */
struct membership {
    pid_t pid;
    char *hierarchy; /* its controllers; "" for v2 */
    char *path;      /* begins with "/.." if it is outside our cgroup namespace */
};

/* A vector, for every process in sight but this one. A process's v2 line comes first. */
struct membership *memberships_read();
void memberships_free(struct membership *memberships);

struct cgroup {
    char *folder;           /* nullptr if no mount in reach shows it */
    char *hierarchy, *path; /* as in a membership; they stand in for the folder */
};

/* The cgroup that the first `length` bytes of the member's path name. */
struct cgroup cgroup_above(const struct membership *member, size_t length);
/* Takes a folder, a path below the cgroup mount, a line of /proc/PID/cgroup or a path's end. */
bool cgroup_find(const char *typed, struct cgroup *cgroup, struct error *error);
void cgroup_destroy(struct cgroup *cgroup);

/* A vector, with those of nested cgroups and without this process. A pid may come twice. */
pid_t *cgroup_processes(const struct cgroup *cgroup);
bool cgroup_holds(const struct cgroup *cgroup, pid_t pid);
