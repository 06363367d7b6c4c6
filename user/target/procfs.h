/* What /proc says about a live process. */
#pragma once

#include "bpf/shared/types.h"
#include "user/base/error.h"

#include <sys/types.h>

struct mapping {
    u64 start, end;
    u64 offset;
    u64 inode;
    bool executable;
    char *name; /* a path, a label such as [heap], or "" */
};

/* A vector sorted by address; nullptr once the process is gone. */
struct mapping *mappings_read(pid_t pid);
void mappings_free(struct mapping *mappings);
const struct mapping *mapping_at(const struct mapping *mappings, u64 address);
void drop_deleted_mark(char *path);

/* 0 if not known. */
u64 process_heap_start(pid_t pid);
bool process_read(pid_t pid, u64 address, void *buffer, size_t size);
/* The process that `id`, which may be a thread's, belongs to. */
bool process_find(pid_t id, pid_t *pid, struct error *error);
/* Both give 0 once it is gone. The inner pid is the one in its own pid namespace. */
pid_t process_parent(pid_t pid);
pid_t process_inner_pid(pid_t pid);
/* False for a zombie too. */
bool process_is_running(pid_t pid);
/* The main thread, unless that has exited before the others. */
pid_t process_live_thread(pid_t pid);
/* In any of its threads. False for a zombie and a kernel thread. */
bool process_runs_a_program(pid_t pid);
bool process_has_shadow_stack(pid_t pid);
/* Printable; never nullptr. */
char *process_name(pid_t pid);
/* -1 unless the thread is running or about to. */
int thread_running_cpu(pid_t pid, pid_t tid);
/* 0 unless the thread is blocked. */
u64 thread_blocked_sp(pid_t pid, pid_t tid);
/* These three return vectors. */
pid_t *process_list();
pid_t *process_threads(pid_t pid);
pid_t *process_descendants(pid_t pid);
/* The variables that change which libraries the loader picks, joined. Never nullptr. */
char *process_loader_environment(pid_t pid);
