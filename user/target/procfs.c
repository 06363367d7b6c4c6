#include "user/target/procfs.h"

#include "user/base/containers.h"
#include "user/base/memory.h"
#include "user/base/text.h"

#include <dirent.h>
#include <string.h>
#include <sys/uio.h>

static FILE *open_in_proc(pid_t pid, const char *name)
{
    AUTO_FREE char *path = xasprintf("/proc/%d/%s", pid, name);

    return fopen(path, "re");
}

void drop_deleted_mark(char *path)
{
    if (text_ends_with(path, " (deleted)"))
        path[strlen(path) - strlen(" (deleted)")] = '\0';
}

struct mapping *mappings_read(pid_t pid)
{
    AUTO_FCLOSE FILE *file = open_in_proc(pid, "maps");
    AUTO_FREE char *line = nullptr;
    struct mapping *mappings = nullptr;
    size_t capacity = 0;

    while (file && getline(&line, &capacity, file) > 0) {
        struct mapping mapping;
        char permissions[5];
        int name_at = 0;

        line[strcspn(line, "\n")] = '\0';
        drop_deleted_mark(line);
        if (sscanf(line, "%lx-%lx %4s %lx %*s %lu %n", &mapping.start, &mapping.end, permissions,
                   &mapping.offset, &mapping.inode, &name_at) != 5)
            continue;
        mapping.executable = permissions[2] == 'x';
        mapping.name = xstrdup(line + name_at);
        arrput(mappings, mapping);
    }
    return mappings;
}

void mappings_free(struct mapping *mappings)
{
    each (mapping, mappings)
        free(mapping->name);
    arrfree(mappings);
}

const struct mapping *mapping_at(const struct mapping *mappings, u64 address)
{
    ptrdiff_t index = arrfloor(mappings, address);

    return index >= 0 && address < mappings[index].end ? &mappings[index] : nullptr;
}

bool process_read(pid_t pid, u64 address, void *buffer, size_t size)
{
    struct iovec local = {buffer, size}, remote = {(void *)address, size};

    return process_vm_readv(pid, &local, 1, &remote, 1, 0) == (ssize_t)size;
}

/* The rest of the first line of the file that starts with `prefix`, or nullptr. */
static char *read_field(pid_t pid, const char *name, const char *prefix)
{
    AUTO_FCLOSE FILE *file = open_in_proc(pid, name);
    AUTO_FREE char *line = nullptr;
    size_t capacity = 0;

    while (file && getline(&line, &capacity, file) > 0) {
        if (text_starts_with(line, prefix))
            return xstrndup(line + strlen(prefix), strcspn(line, "\n") - strlen(prefix));
    }
    return nullptr;
}

static pid_t read_id(pid_t pid, const char *prefix)
{
    AUTO_FREE char *field = read_field(pid, "status", prefix);

    return field ? (pid_t)strtol(field, nullptr, 10) : 0;
}

bool process_find(pid_t id, pid_t *pid, struct error *error)
{
    *pid = read_id(id, "Tgid:");
    return *pid || fail(error, "no such process: %d; look its pid up with `pgrep -a NAME`", id);
}

pid_t process_parent(pid_t pid)
{
    return read_id(pid, "PPid:");
}

pid_t process_inner_pid(pid_t pid)
{
    AUTO_FREE char *ids = read_field(pid, "status", "NStgid:");

    return ids ? (pid_t)strtol(strrchr(ids, '\t') ?: ids, nullptr, 10) : 0;
}

bool process_is_running(pid_t pid)
{
    return read_id(pid, "VmSize:");
}

bool process_has_shadow_stack(pid_t pid)
{
    AUTO_FREE char *features = read_field(pid, "status", "x86_Thread_features:");

    return features && strstr(features, "shstk");
}

char *process_name(pid_t pid)
{
    AUTO_FREE char *name = read_field(pid, "comm", "");

    return text_printable(name ?: "?");
}

/* Numbered as in proc(5), from the state on. nullptr if the line has no such field. */
static const char *stat_field(const char *line, int number)
{
    const char *field = line ? strrchr(line, ')') : nullptr;

    for (int at = 2; field && at < number; at++)
        field = strchr(field + 1, ' ');
    return field;
}

int thread_running_cpu(pid_t pid, pid_t tid)
{
    AUTO_FREE char *name = xasprintf("task/%d/stat", tid), *line = read_field(pid, name, "");
    const char *cpu = stat_field(line, 39);

    return cpu && text_starts_with(stat_field(line, 3), " R") ? (int)strtol(cpu, nullptr, 10) : -1;
}

u64 thread_blocked_sp(pid_t pid, pid_t tid)
{
    AUTO_FREE char *name = xasprintf("task/%d/syscall", tid), *line = read_field(pid, name, "");
    char *ip = line ? strrchr(line, ' ') : nullptr;

    if (!ip)
        return 0;
    *ip = '\0';
    return strtoul(strrchr(line, ' ') ?: "", nullptr, 16);
}

u64 process_heap_start(pid_t pid)
{
    AUTO_FREE char *line = read_field(pid, "stat", "");

    return strtoul(stat_field(line, 47) ?: "", nullptr, 10);
}

static pid_t *numbered_entries(const char *path)
{
    DIR *directory = opendir(path);
    pid_t *ids = nullptr;

    if (!directory)
        return nullptr;
    for (const struct dirent *entry; (entry = readdir(directory));) {
        pid_t id = (pid_t)strtol(entry->d_name, nullptr, 10);

        if (id)
            arrput(ids, id);
    }
    closedir(directory);
    return ids;
}

pid_t *process_list()
{
    return numbered_entries("/proc");
}

pid_t *process_threads(pid_t pid)
{
    AUTO_FREE char *path = xasprintf("/proc/%d/task", pid);

    return numbered_entries(path);
}

pid_t process_live_thread(pid_t pid)
{
    AUTO_ARRFREE pid_t *threads = process_is_running(pid) ? nullptr : process_threads(pid);

    each (thread, threads) {
        if (process_is_running(*thread))
            return *thread;
    }
    return pid;
}

bool process_runs_a_program(pid_t pid)
{
    return process_is_running(process_live_thread(pid));
}

pid_t *process_descendants(pid_t pid)
{
    AUTO_ARRFREE pid_t *all = process_list(), *parents = nullptr;
    pid_t *found = nullptr;

    each (candidate, all)
        arrput(parents, process_parent(*candidate));
    for (ptrdiff_t done = -1; done < arrlen(found); done++) {
        for (ptrdiff_t i = 0; i < arrlen(all); i++) {
            if (parents[i] == (done < 0 ? pid : found[done]) && all[i] != getpid())
                arrput(found, all[i]);
        }
    }
    return found;
}

char *process_loader_environment(pid_t pid)
{
    AUTO_FCLOSE FILE *file = open_in_proc(pid, "environ");
    AUTO_FREE char *variable = nullptr;
    char *joined = xstrdup("");
    size_t capacity = 0;

    while (file && getdelim(&variable, &capacity, '\0', file) > 0) {
        if (text_starts_with(variable, "LD_"))
            joined = reconcat(joined, joined, variable, "\n", nullptr);
    }
    return joined;
}
