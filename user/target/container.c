/*
 * Every engine names a container's cgroup after its id of 64 digits, so the processes show which
 * containers run, and the engines' files are needed only for names. A bare crun or runc container
 * can have any id and any cgroup; its state file connects the two.
 */
#include "user/target/container.h"

#include "user/base/containers.h"
#include "user/base/memory.h"
#include "user/base/suggestions.h"
#include "user/base/text.h"
#include "user/target/procfs.h"
#include "user/target/runtimes.h"

#include <string.h>

#define ID_LENGTH 64
#define SHORT_ID_LENGTH 12
#define HEX_DIGITS "0123456789abcdef"

struct sighting {
    char *key; /* an id */
    const struct membership *member;
    size_t length; /* of the container's part of the member's path */
};

struct search {
    const char *wanted;
    struct membership *memberships;
    struct sighting *sightings;
    struct container *containers;
};

static bool is_long_id(const char *text)
{
    return strlen(text) == ID_LENGTH && strspn(text, HEX_DIGITS) == ID_LENGTH;
}

/* Cuts ID out of ID, docker-ID.scope, libpod-ID, crio-ID.scope, SLICE:cri-containerd:ID and so on.
 */
static const char *id_in(char *cgroup_name)
{
    size_t length;
    const char *id;

    if (text_ends_with(cgroup_name, ".scope"))
        *strrchr(cgroup_name, '.') = '\0';
    length = strlen(cgroup_name);
    id = cgroup_name + length - MIN(length, ID_LENGTH);
    /* The monitor of a Podman or CRI-O container has the same id, but is outside it. */
    if (is_long_id(id))
        return strstr(cgroup_name, "conmon-") ? nullptr : id;
    if (text_starts_with(cgroup_name, "crun-") || text_starts_with(cgroup_name, "runc-"))
        return strchr(cgroup_name, '-') + 1;
    return cgroup_name;
}

/* systemd, as the runtime's manager or as the init itself, moves an init one cgroup down. */
static bool is_init_of(const struct membership *member, size_t length)
{
    return (!member->path[length] ||
            text_in_list(member->path + length, "/container /init.scope")) &&
           process_inner_pid(member->pid) == 1;
}

/* A cgroup with a shorter name counts only if it is asked for and has an init of its own. */
static void find_running(struct search *search)
{
    sh_new_arena(search->sightings);
    each (member, search->memberships) {
        AUTO_FREE char *path = xstrdup(member->path);

        for (char *slash; (slash = strrchr(path, '/')); *slash = '\0') {
            size_t length = strlen(path);
            const char *id = id_in(slash + 1);

            if (!id || !*id || !strcmp(id, "..") || shgeti(search->sightings, id) >= 0)
                continue;
            if ((is_long_id(id) || (!strcmp(id, search->wanted) && is_init_of(member, length))) &&
                process_runs_a_program(member->pid))
                shputs(search->sightings, ((struct sighting){(char *)id, member, length}));
        }
    }
    for (ptrdiff_t i = 0; i < shlen(search->sightings); i++) {
        if (is_long_id(search->sightings[i].key))
            container_with_id(&search->containers, search->sightings[i].key);
    }
}

static bool find_by_sight(struct search *search, const char *id, struct cgroup *cgroup)
{
    const struct sighting *seen = shgetp_null(search->sightings, id);

    if (seen)
        *cgroup = cgroup_above(seen->member, seen->length);
    return seen;
}

/* False if it is not running. A state file can outlast its process, and a pid can be used again. */
static bool find_cgroup(struct search *search, const struct container *container,
                        struct cgroup *cgroup)
{
    if (is_long_id(container->key) && find_by_sight(search, container->key, cgroup))
        return true;
    if (!container->cgroup || !cgroup_find(container->cgroup, cgroup, &(struct error){}))
        return false;
    if (cgroup_holds(cgroup, container->pid))
        return true;
    cgroup_destroy(cgroup);
    return false;
}

static bool is_running(struct search *search, const struct container *container)
{
    struct cgroup cgroup = {};
    bool runs =
        shgeti(search->sightings, container->key) >= 0 || find_cgroup(search, container, &cgroup);

    cgroup_destroy(&cgroup);
    return runs;
}

static char *short_id(const struct container *container)
{
    return xstrndup(container->key, is_long_id(container->key) ? SHORT_ID_LENGTH : ID_LENGTH * 4);
}

static char *best_name(const struct container *container)
{
    return container->names ? xstrdup(container->names[0]) : short_id(container);
}

static bool is_called(const struct container *container, const char *wanted)
{
    each (name, container->names) {
        if (!strcmp(*name, wanted))
            return true;
    }
    return !strcmp(container->key, wanted);
}

/* A vector. As in Docker, a whole name goes before the start of an id. */
static const struct container **find_matches(const struct search *search)
{
    const struct container **matches = nullptr;

    for (int by_prefix = 0; by_prefix <= 1 && !matches; by_prefix++) {
        for (ptrdiff_t i = 0; i < shlen(search->containers); i++) {
            const struct container *container = &search->containers[i];

            if (by_prefix
                    ? is_long_id(container->key) && text_starts_with(container->key, search->wanted)
                    : is_called(container, search->wanted))
                arrput(matches, container);
        }
    }
    return matches;
}

static bool explain_ambiguous(const char *wanted, const struct container **running,
                              struct error *error)
{
    struct suggestion *choices = nullptr;
    AUTO_FREE char *text = nullptr;

    each (container, running) {
        AUTO_FREE char *id = short_id(*container);
        char *choice =
            (*container)->names ? xasprintf("%s (%s)", id, (*container)->names[0]) : TAKE(id);

        arrput(choices, ((struct suggestion){0, choice}));
    }
    text = suggestions_text(choices);
    return fail(error, "%s fits %td running containers; did you mean %s?", wanted, arrlen(running),
                text);
}

/* The running containers with a name like the wanted one, as text; nullptr if there is none. */
static char *near_matches(struct search *search)
{
    struct suggestion *near = nullptr;

    for (ptrdiff_t i = 0; i < shlen(search->containers); i++) {
        const struct container *container = &search->containers[i];
        AUTO_FREE char *shown = best_name(container), *id = short_id(container);
        ptrdiff_t before = arrlen(near);

        suggest_if_near(search->wanted, id, id, &near);
        each (name, container->names) {
            if (arrlen(near) == before)
                suggest_if_near(search->wanted, *name, shown, &near);
        }
        if (arrlen(near) > before && !is_running(search, container))
            free(arrpop(near).name);
    }
    return suggestions_text(near);
}

static bool explain_missing(struct search *search, const struct container *known,
                            struct error *error)
{
    AUTO_FREE char *near = near_matches(search);
    AUTO_FREE char *question = near ? xasprintf("did you mean %s?", near) : nullptr;

    if (known && !known->cgroup && known->pid && process_is_running(known->pid))
        return fail(error, "container %s has no cgroup of its own; trace it with -p %d",
                    search->wanted, known->pid);
    if (known)
        return fail(error, "container %s is not running; %s", search->wanted,
                    question ?: "start it first");
    return fail(error, "no such container: %s; %s", search->wanted,
                question
                    ?: geteuid() ? "the runtimes' files take root to read, so use sudo"
                                 : "give its id, or its cgroup with --cgroup");
}

static bool choose(struct search *search, struct cgroup *cgroup, char **name, struct error *error)
{
    AUTO_ARRFREE const struct container **matches = find_matches(search), **running = nullptr;

    each (match, matches) {
        if (is_running(search, *match))
            arrput(running, *match);
    }
    if (arrlen(running) > 1)
        return explain_ambiguous(search->wanted, running, error);
    if (running && find_cgroup(search, running[0], cgroup))
        *name = best_name(running[0]);
    else if (find_by_sight(search, search->wanted, cgroup))
        *name = xstrdup(search->wanted);
    else
        return explain_missing(search, matches ? matches[0] : nullptr, error);
    return true;
}

bool container_find(const char *typed, struct cgroup *cgroup, char **name, struct error *error)
{
    /* Kubernetes shows containerd://ID, and `docker inspect` shows /NAME. */
    const char *scheme_end = strstr(typed, "://");
    struct search search = {.wanted = scheme_end ? scheme_end + 3 : typed + (*typed == '/')};
    bool found;

    if (!*search.wanted)
        return fail(error, "--container needs a container's name or id");
    search.memberships = memberships_read();
    search.containers = containers_read();
    find_running(&search);
    found = choose(&search, cgroup, name, error);
    containers_free(search.containers);
    shfree(search.sightings);
    memberships_free(search.memberships);
    return found;
}
