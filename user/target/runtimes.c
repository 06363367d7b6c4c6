#include "user/target/runtimes.h"

#include "user/base/containers.h"
#include "user/base/memory.h"
#include "user/base/text.h"
#include "user/target/cgroup.h"

#include <fcntl.h>
#include <glob.h>
#include <jansson.h>
#include <string.h>
#include <sys/stat.h>

#define LARGEST_STATE_FILE (16 << 20)

/* `folder` is the name of the one that the file is in. */
typedef void state_reader(struct container **containers, const char *folder, const json_t *state);

struct container *container_with_id(struct container **containers, const char *id)
{
    if (shgeti(*containers, id) < 0)
        shputs(*containers, (struct container){.key = (char *)id});
    return shgetp(*containers, id);
}

static const char *text_at(const json_t *object, const char *key)
{
    return json_string_value(json_object_get(object, key));
}

static void add_name(struct container *container, const char *name)
{
    if (name && *name)
        arrput(container->names, xstrdup(name));
}

static void add_names_in_pod(struct container *container, const char *pod, const char *name)
{
    /* "POD" is the pause container. */
    if (!pod || !name || !strcmp(name, "POD"))
        return;
    arrput(container->names, xasprintf("%s/%s", pod, name));
    add_name(container, name);
    add_name(container, pod);
}

/* Under Kubernetes, CRI-O and Docker call a container k8s_NAME_POD_NAMESPACE_UID_ATTEMPT. */
static void add_engine_name(struct container *container, const char *name)
{
    if (name && text_starts_with(name, "k8s_")) {
        AUTO_FREE char *copy = xstrdup(name + strlen("k8s_"));
        char *rest = copy, *in_pod = strsep(&rest, "_");

        add_names_in_pod(container, strsep(&rest, "_"), in_pod);
    }
    add_name(container, name);
}

static void read_docker(struct container **containers, const char *folder, const json_t *state)
{
    add_engine_name(container_with_id(containers, folder),
                    text_base_name(text_at(state, "Name") ?: ""));
}

/* Podman and CRI-O keep one list of all their containers. */
static void read_storage(struct container **containers, const char *, const json_t *state)
{
    for (size_t i = 0; i < json_array_size(state); i++) {
        const json_t *entry = json_array_get(state, i), *names = json_object_get(entry, "names");
        const char *id = text_at(entry, "id");

        for (size_t n = 0; id && n < json_array_size(names); n++)
            add_engine_name(container_with_id(containers, id),
                            json_string_value(json_array_get(names, n)));
    }
}

static void read_containerd(struct container **containers, const char *folder, const json_t *state)
{
    const json_t *annotations = json_object_get(state, "annotations");
    struct container *container = container_with_id(containers, folder);

    add_name(container, text_at(annotations, "nerdctl/name"));
    add_names_in_pod(container, text_at(annotations, "io.kubernetes.cri.sandbox-name"),
                     text_at(annotations, "io.kubernetes.cri.container-name"));
}

static void set_process(struct container *container, const json_t *pid, const char *cgroup)
{
    free(container->cgroup);
    container->cgroup = cgroup && *cgroup ? xstrdup(cgroup) : nullptr;
    container->pid = (pid_t)MIN(MAX(json_number_value(pid), 0), INT_MAX);
}

static void read_crun(struct container **containers, const char *folder, const json_t *state)
{
    set_process(container_with_id(containers, folder), json_object_get(state, "pid"),
                text_at(state, "cgroup-path"));
}

static void read_runc(struct container **containers, const char *folder, const json_t *state)
{
    const json_t *paths = json_object_get(state, "cgroup_paths");

    set_process(container_with_id(containers, folder), json_object_get(state, "init_process_pid"),
                text_at(paths, "pids") ?: text_at(paths, ""));
}

/* Rootless containers' files are their users' to write, so they may be anything. */
static json_t *load_state(const char *path)
{
    struct stat status;
    AUTO_CLOSE int fd = -1;
    AUTO_FREE char *text = nullptr;
    ssize_t length;

    if (stat(path, &status) || !S_ISREG(status.st_mode) || status.st_size > LARGEST_STATE_FILE)
        return nullptr;
    fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOFOLLOW);
    text = xmalloc(status.st_size);
    length = fd < 0 ? -1 : read(fd, text, status.st_size);
    /* runc writes unsigned 64-bit limits, which Jansson's integers cannot hold. */
    return length > 0 ? json_loadb(text, length, JSON_DECODE_INT_AS_REAL, nullptr) : nullptr;
}

static void read_files(struct container **containers, const char *root, const char *pattern,
                       state_reader *reader)
{
    AUTO_FREE char *rooted = concat(root, pattern, nullptr);
    glob_t found = {};

    glob(rooted, GLOB_BRACE, nullptr, &found);
    for (size_t i = 0; i < found.gl_pathc; i++) {
        json_t *state = load_state(found.gl_pathv[i]);

        *strrchr(found.gl_pathv[i], '/') = '\0';
        if (state)
            reader(containers, text_base_name(found.gl_pathv[i]), state);
        json_decref(state);
    }
    globfree(&found);
}

static void read_moved_docker(struct container **containers, const char *root)
{
    AUTO_FREE char *path = concat(root, "/etc/docker/daemon.json", nullptr);
    json_t *settings = load_state(path);

    if (text_at(settings, "data-root")) {
        AUTO_FREE char *data = concat(root, text_at(settings, "data-root"), nullptr);

        read_files(containers, data, "/containers/*/config.v2.json", read_docker);
    }
    json_decref(settings);
}

static void read_under(struct container **containers, const char *root)
{
    static const struct {
        const char *pattern;
        state_reader *reader;
    } sources[] = {
        {"/{var/lib/docker,var/snap/docker/common/var-lib-docker,home/*/.local/share/docker}"
         "/containers/*/config.v2.json",
         read_docker},
        {"/{var/lib,run,home/*/.local/share}/containers/storage/*-containers"
         "/{,volatile-}containers.json",
         read_storage},
        {"/run/{,k3s/}containerd/io.containerd.runtime.v2.task/*/*/config.json", read_containerd},
        {"/run/{,user/*/}crun/*/status", read_crun},
        {"/run/{runc,user/*/runc,containerd/runc/*}/*/state.json", read_runc},
    };

    for (size_t i = 0; i < COUNT_OF(sources); i++)
        read_files(containers, root, sources[i].pattern, sources[i].reader);
    read_moved_docker(containers, root);
}

static bool init_has_our_root()
{
    struct stat ours, its;

    return stat("/", &ours) || stat(ROOT_OF_INIT, &its) ||
           (ours.st_dev == its.st_dev && ours.st_ino == its.st_ino);
}

struct container *containers_read()
{
    const char *given = getenv("FNBPF_HOST_ROOT");
    struct container *containers = nullptr;

    sh_new_arena(containers);
    read_under(&containers, given ?: "");
    if (!given && !init_has_our_root())
        read_under(&containers, ROOT_OF_INIT);
    return containers;
}

void containers_free(struct container *containers)
{
    for (ptrdiff_t i = 0; i < shlen(containers); i++) {
        free_strings(containers[i].names);
        free(containers[i].cgroup);
    }
    shfree(containers);
}
