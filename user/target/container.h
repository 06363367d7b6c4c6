/* From a container's name or id to its cgroup. */
#pragma once

#include "user/target/cgroup.h"

/* Fails unless `typed` means exactly one running container. The caller frees `name`. */
bool container_find(const char *typed, struct cgroup *cgroup, char **name, struct error *error);
