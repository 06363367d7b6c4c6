/*
 * A cgroup's folder lists its processes cheaply. A sidecar may have no mount that shows the folder,
 * but /proc/PID/cgroup names every cgroup from anywhere, so then all processes are asked in turn.
 */
#include "user/target/cgroup.h"

#include "user/base/containers.h"
#include "user/base/memory.h"
#include "user/base/suggestions.h"
#include "user/base/text.h"
#include "user/target/procfs.h"

#include <dirent.h>
#include <linux/magic.h>
#include <mntent.h>
#include <string.h>
#include <sys/vfs.h>

#define USUAL_MOUNT "/sys/fs/cgroup"

static void read_memberships_of(pid_t pid, struct membership **memberships)
{
    AUTO_FREE char *path = xasprintf("/proc/%d/cgroup", pid), *line = nullptr;
    AUTO_FCLOSE FILE *file = fopen(path, "re");
    ptrdiff_t first = arrlen(*memberships);
    size_t capacity = 0;

    while (file && getline(&line, &capacity, file) > 0) {
        char *rest = line, *hierarchy;
        struct membership member;
        ptrdiff_t place;

        strsep(&rest, ":");
        hierarchy = strsep(&rest, ":");
        /* A zombie still names its cgroup. */
        if (!rest || text_ends_with(rest, " (deleted)\n"))
            continue;
        member = (struct membership){pid, xstrdup(hierarchy), xstrndup(rest, strcspn(rest, "\n"))};
        place = *hierarchy ? arrlen(*memberships) : first;
        arrins(*memberships, place, member);
    }
}

struct membership *memberships_read()
{
    AUTO_ARRFREE pid_t *pids = process_list();
    struct membership *memberships = nullptr;

    each (pid, pids) {
        if (*pid != getpid())
            read_memberships_of(*pid, &memberships);
    }
    return memberships;
}

void memberships_free(struct membership *memberships)
{
    each (member, memberships) {
        free(member->hierarchy);
        free(member->path);
    }
    arrfree(memberships);
}

/* What follows `folder` in `path`; nullptr unless the path is that folder or lies in it. */
static const char *path_within(const char *path, const char *folder)
{
    const char *rest = text_starts_with(path, folder) ? path + strlen(folder) : nullptr;

    return rest && (!*rest || *rest == '/') ? rest : nullptr;
}

/* Without the steps that lead out of our cgroup namespace. */
static const char *named_part(const char *path)
{
    while (path_within(path, "/.."))
        path += strlen("/..");
    return path;
}

/* A vector that begins with `top`, parents before children. */
static char **folders_under(const char *top)
{
    char **folders = nullptr;

    arrput(folders, xstrdup(top));
    for (ptrdiff_t i = 0; i < arrlen(folders); i++) {
        DIR *folder = opendir(folders[i]);

        if (!folder)
            continue;
        for (const struct dirent *entry; (entry = readdir(folder));) {
            if (entry->d_type == DT_DIR && !text_in_list(entry->d_name, ". ..")) {
                char *child = xasprintf("%s/%s", folders[i], entry->d_name);

                arrput(folders, child);
            }
        }
        closedir(folder);
    }
    return folders;
}

static pid_t *processes_under(const char *top)
{
    char **folders = folders_under(top);
    pid_t *pids = nullptr, self = getpid();

    each (folder, folders) {
        AUTO_FREE char *path = xasprintf("%s/cgroup.procs", *folder);
        AUTO_FCLOSE FILE *file = fopen(path, "re");

        /* One that is outside our pid namespace is listed as 0. */
        for (char line[16]; file && fgets(line, sizeof line, file);) {
            pid_t pid = (pid_t)strtol(line, nullptr, 10);

            if (pid && pid != self)
                arrput(pids, pid);
        }
    }
    free_strings(folders);
    return pids;
}

pid_t *cgroup_processes(const struct cgroup *cgroup)
{
    struct membership *memberships;
    pid_t *pids = nullptr;

    if (cgroup->folder)
        return processes_under(cgroup->folder);
    memberships = memberships_read();
    each (member, memberships) {
        /* NOLINTNEXTLINE(clang-analyzer-core.NonNullParamChecker): it has that or a folder */
        if (!strcmp(member->hierarchy, cgroup->hierarchy) &&
            path_within(member->path, cgroup->path))
            arrput(pids, member->pid);
    }
    memberships_free(memberships);
    return pids;
}

bool cgroup_holds(const struct cgroup *cgroup, pid_t pid)
{
    AUTO_ARRFREE pid_t *pids = cgroup_processes(cgroup);

    each (member, pids) {
        if (*member == pid)
            return true;
    }
    return false;
}

static void add_mounts(char ***mounts, const char *table, const char *root, const char *hierarchy)
{
    AUTO_FCLOSE FILE *file = fopen(table, "re");
    AUTO_FREE char *controller = hierarchy ? xstrndup(hierarchy, strcspn(hierarchy, ",")) : nullptr;
    bool wants_v2 = controller && !*controller;

    for (const struct mntent *mount; file && (mount = getmntent(file));) {
        if (!strcmp(mount->mnt_type, wants_v2 ? "cgroup2" : "cgroup") &&
            (wants_v2 || !controller || hasmntopt(mount, controller)))
            arrput(*mounts, concat(root, mount->mnt_dir, nullptr));
    }
}

/* Appends ours, then the host's. nullptr stands for every v1 hierarchy. */
static void find_mounts(char ***mounts, const char *hierarchy)
{
    add_mounts(mounts, "/proc/self/mounts", "", hierarchy);
    add_mounts(mounts, "/proc/1/mounts", ROOT_OF_INIT, hierarchy);
}

static bool is_cgroup(const char *folder)
{
    AUTO_FREE char *list = xasprintf("%s/cgroup.procs", folder);
    struct statfs system;

    return !statfs(list, &system) &&
           (system.f_type == CGROUP2_SUPER_MAGIC || system.f_type == CGROUP_SUPER_MAGIC);
}

static bool has_file(const char *folder, const char *name)
{
    AUTO_FREE char *path = xasprintf("%s/%s", folder, name);

    return !access(path, F_OK);
}

/* The top of a cgroup namespace looks like the machine's, but for these files. */
static bool is_whole_machine(const char *folder)
{
    return has_file(folder, "cgroup.controllers") ? !has_file(folder, "cgroup.type")
                                                  : has_file(folder, "release_agent");
}

/* A mount may begin above or below our cgroup namespace, so a path tells only how a folder ends. */
static char *folder_holding(const char *mount, const char *path, pid_t pid)
{
    AUTO_FREE char *plain = concat(mount, path, nullptr);
    char **folders, *found = nullptr;

    if (path == named_part(path) && is_cgroup(plain) &&
        cgroup_holds(&(struct cgroup){.folder = plain}, pid))
        return TAKE(plain);
    folders = folders_under(mount);
    for (ptrdiff_t i = arrlen(folders) - 1; i > 0 && !found; i--) {
        if (text_ends_with(folders[i], named_part(path)) &&
            cgroup_holds(&(struct cgroup){.folder = folders[i]}, pid))
            found = xstrdup(folders[i]);
    }
    free_strings(folders);
    return found;
}

struct cgroup cgroup_above(const struct membership *member, size_t length)
{
    struct cgroup cgroup = {nullptr, xstrdup(member->hierarchy), xstrndup(member->path, length)};
    char **mounts = nullptr;

    find_mounts(&mounts, cgroup.hierarchy);
    each (mount, mounts)
        cgroup.folder = cgroup.folder ?: folder_holding(*mount, cgroup.path, member->pid);
    free_strings(mounts);
    return cgroup;
}

/* "/a/b" for "0::/a/b", "a//b/" and "/sys/fs/cgroup/a/b". The top is "". */
static char *below_mount(const char *typed)
{
    AUTO_FREE char *copy = nullptr;
    const char *colon_slash = strstr(typed, ":/");
    char *path = xstrdup("");

    if (colon_slash && strspn(typed, "0123456789") == strcspn(typed, ":"))
        typed = colon_slash + 1;
    copy = xstrdup(path_within(typed, USUAL_MOUNT) ?: typed);
    for (char *rest = copy, *name; (name = strsep(&rest, "/"));) {
        if (*name)
            path = reconcat(path, path, "/", name, nullptr);
    }
    return path;
}

/* Of a hybrid host's folders with the same path, some may be unused. */
static char *find_folder(const char *typed, const char *path)
{
    char **mounts = nullptr, **candidates = nullptr, *found = nullptr;
    bool has_processes = false;

    arrput(candidates, xstrdup(typed));
    if (*typed == '/')
        arrput(candidates, concat(ROOT_OF_INIT, typed, nullptr));
    find_mounts(&mounts, "");
    find_mounts(&mounts, nullptr);
    each (mount, path == named_part(path) ? mounts : nullptr)
        arrput(candidates, concat(*mount, path, nullptr));
    for (ptrdiff_t i = 0; i < arrlen(candidates) && !has_processes; i++) {
        AUTO_ARRFREE pid_t *pids = nullptr;

        if (!is_cgroup(candidates[i]))
            continue;
        pids = processes_under(candidates[i]);
        has_processes = pids;
        if (has_processes || !found) {
            free(found);
            found = xstrdup(candidates[i]);
        }
    }
    free_strings(mounts);
    free_strings(candidates);
    return found;
}

/* Whether `path` can mean the cgroup that /proc shows as `shown`. */
static bool can_mean(const char *path, const char *shown)
{
    const char *named = named_part(shown);

    return *named &&
           (text_ends_with(shown, path) || (named != shown && text_ends_with(path, named)));
}

struct sighting {
    char *key; /* a cgroup's path */
    const struct membership *value;
};

/* A map of the cgroups that have a process in them or below them. */
static struct sighting *cgroups_in_use(const struct membership *memberships)
{
    struct sighting *sightings = nullptr;

    sh_new_arena(sightings);
    each (member, memberships) {
        AUTO_FREE char *path = xstrdup(member->path);

        for (char *slash; (slash = strrchr(path, '/')) && slash[1]; *slash = '\0') {
            if (shgeti(sightings, path) < 0)
                shput(sightings, path, member);
        }
    }
    return sightings;
}

static bool find_by_ending(const char *typed, const char *path, struct cgroup *cgroup,
                           struct error *error)
{
    struct membership *memberships = memberships_read();
    struct sighting *sightings = cgroups_in_use(memberships), *match = nullptr;
    struct suggestion *matches = nullptr, *near = nullptr;
    AUTO_FREE char *matching = nullptr, *similar = nullptr;
    ptrdiff_t count;

    for (struct sighting *seen = sightings; seen < sightings + shlen(sightings); seen++) {
        if (can_mean(path, seen->key)) {
            match = seen;
            arrput(matches, ((struct suggestion){0, xstrdup(seen->key)}));
        }
        suggest_if_near(text_base_name(path), text_base_name(seen->key), seen->key, &near);
    }
    count = arrlen(matches);
    matching = suggestions_text(matches);
    similar = suggestions_text(near);
    if (count == 1)
        *cgroup = cgroup_above(match->value, strlen(match->key));
    else if (count)
        fail(error, "%td cgroups are called %s; did you mean %s?", count, typed, matching);
    else if (similar)
        fail(error, "no such cgroup: %s; did you mean %s?", typed, similar);
    else
        fail(error, "no such cgroup: %s; `cat /proc/PID/cgroup` shows that of a process", typed);
    shfree(sightings);
    memberships_free(memberships);
    return count == 1;
}

bool cgroup_find(const char *typed, struct cgroup *cgroup, struct error *error)
{
    AUTO_FREE char *path = below_mount(typed), *folder = find_folder(typed, path);

    if (folder ? is_whole_machine(folder) : !*named_part(path))
        return fail(error,
                    "cgroup '%s' is the whole machine; name one below it, such as "
                    "system.slice/NAME.service",
                    typed);
    if (!folder)
        return find_by_ending(typed, path, cgroup, error);
    *cgroup = (struct cgroup){.folder = TAKE(folder)};
    return true;
}

void cgroup_destroy(struct cgroup *cgroup)
{
    free(cgroup->folder);
    free(cgroup->hierarchy);
    free(cgroup->path);
    *cgroup = (struct cgroup){};
}
