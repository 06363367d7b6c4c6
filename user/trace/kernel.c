#include "user/trace/kernel.h"

#include "user/base/containers.h"
#include "user/base/memory.h"
#include "user/base/text.h"
#include "user/trace/links.h"

#include "tracer.skel.h"

#include <bpf/bpf.h>
#include <errno.h>
#include <sys/mman.h>

/* Each takes the kernel a tenth of a second to remove. */
#define MAX_CLASSIC_SITES 100
#define MAX_CLASSIC_SITES_IF_ALL_ARE_NEEDED 1000
#define EVENT_STREAM_RING_BYTES (1 << 24)

static int print_if_debugging(enum libbpf_print_level level, const char *format, va_list arguments)
{
    return level == LIBBPF_WARN && getenv("FNBPF_DEBUG") ? vfprintf(stderr, format, arguments) : 0;
}

static size_t table_bytes(const struct bpf_map *map)
{
    return (size_t)bpf_map__value_size(map) * bpf_map__max_entries(map);
}

static void *map_like(const struct bpf_map *model, int fd)
{
    void *table = mmap(nullptr, table_bytes(model), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);

    return table == MAP_FAILED ? nullptr : table;
}

static void *map_table(const struct bpf_map *map, bool *failed)
{
    void *table = map_like(map, bpf_map__fd(map));

    *failed |= !table;
    return table;
}

static bool map_tables(struct kernel *kernel)
{
    const struct tracer_bpf *skeleton = kernel->skeleton;
    bool failed = false;

    kernel->tables = (struct plan_tables){
        .sites = map_table(skeleton->maps.sites, &failed),
        .points = map_table(skeleton->maps.points, &failed),
        .cases = map_table(skeleton->maps.cases, &failed),
        .functions = map_table(skeleton->maps.functions, &failed),
        .ops = map_table(skeleton->maps.recipe_ops, &failed),
        .op_capacity = bpf_map__max_entries(skeleton->maps.recipe_ops),
        .runs = map_table(skeleton->maps.runs, &failed),
        .site_runs = map_table(skeleton->maps.site_runs, &failed),
    };
    kernel->audit_spans = map_table(skeleton->maps.audit_spans, &failed);
    kernel->lock_stack_keys = map_table(skeleton->maps.lock_stack_keys, &failed);
    arrput(kernel->context_chunks, map_table(skeleton->maps.first_contexts, &failed));
    return !failed;
}

static bool explain_load_failure(struct error *error)
{
    if (errno == EPERM)
        return fail(error, "not allowed to load BPF programs: use sudo; `fnbpf doctor` names the "
                           "capabilities that would do");
    if (access("/sys/kernel/btf/vmlinux", F_OK))
        return fail(error, "this kernel has no BTF; fnbpf needs CONFIG_DEBUG_INFO_BTF=y");
    return fail_errno(error, "the kernel refused fnbpf's BPF programs (FNBPF_DEBUG=1 shows why)");
}

static void make_room_for_runs(const struct tracer_bpf *skeleton)
{
    bpf_map__set_max_entries(skeleton->maps.runs, MAX_RUNS);
    bpf_map__set_max_entries(skeleton->maps.site_runs, 2 * MAX_SITES);
    bpf_map__set_max_entries(skeleton->maps.recipe_ops, MAX_RUN_OPS);
    bpf_map__set_max_entries(skeleton->maps.targets, MAX_RUNS);
    bpf_map__set_max_entries(skeleton->maps.lines, LOOKAHEAD_LINES);
    bpf_map__set_max_entries(skeleton->maps.long_chain, LONGEST_CHAIN);
}

/* Returns the one for sites. */
static struct bpf_program *choose_programs(const struct tracer_bpf *skeleton,
                                           struct kernel_needs needs)
{
    struct bpf_program *program, *on_site = needs.audits_locks ? skeleton->progs.on_audit_site
                                            : needs.is_exact   ? skeleton->progs.on_exact_site
                                                               : skeleton->progs.on_site;

    bpf_object__for_each_program(program, skeleton->obj)
    {
        const char *name = bpf_program__name(program);

        if (text_ends_with(name, "_site"))
            bpf_program__set_autoload(program, program == on_site);
        else if (text_starts_with(name, "audit_"))
            bpf_program__set_autoload(program, needs.audits_locks);
        else if (text_in_list(name, "on_timer on_load"))
            bpf_program__set_autoload(program, !needs.audits_locks && !needs.is_exact);
        else if (text_in_list(name, "on_switch on_signal"))
            bpf_program__set_autoload(program, !needs.audits_locks);
    }
    if (needs.audits_locks) {
        bpf_map__set_max_entries(skeleton->maps.audit_spans, AUDITED_PROCESSES);
        bpf_map__set_max_entries(skeleton->maps.lock_stack_keys, LOCK_STACK_SLOTS);
        bpf_map__set_max_entries(skeleton->maps.known_operations, LOCK_STACK_SLOTS);
        bpf_map__set_max_entries(skeleton->maps.lock_sites, MAX_SITES / 2);
    }
    return on_site;
}

bool kernel_load(struct kernel *kernel, struct kernel_needs needs, struct error *error)
{
    struct bpf_program *on_site;
    struct tracer_bpf *skeleton;

    libbpf_set_print(print_if_debugging);
    skeleton = kernel->skeleton = tracer_bpf__open();
    if (!skeleton)
        return explain_load_failure(error);
    kernel->has_multi_links =
        !needs.classic_uprobes && !getenv("FNBPF_CLASSIC_UPROBES") && multi_links_work();
    kernel->max_sites = kernel->has_multi_links                ? MAX_SITES
                        : needs.is_exact || needs.audits_locks ? MAX_CLASSIC_SITES_IF_ALL_ARE_NEEDED
                                                               : MAX_CLASSIC_SITES;
    on_site = choose_programs(skeleton, needs);
    if (kernel->has_multi_links)
        bpf_program__set_expected_attach_type(on_site, ATTACH_UPROBE_MULTI);
    if (needs.many_events || needs.is_exact || needs.audits_locks)
        bpf_map__set_max_entries(skeleton->maps.events, EVENT_STREAM_RING_BYTES);
    if (needs.is_exact)
        make_room_for_runs(skeleton);
    if (tracer_bpf__load(skeleton) || !map_tables(kernel) || tracer_bpf__attach(skeleton))
        return explain_load_failure(error);
    kernel->settings = &skeleton->bss->settings;
    kernel->ring_bytes = bpf_map__max_entries(skeleton->maps.events);
    kernel->counters = &skeleton->bss->counters;
    kernel->pmu = &skeleton->bss->pmu;
    kernel->slow_calls = &skeleton->bss->slow_calls;
    kernel->callers = bpf_map__fd(skeleton->maps.callers);
    kernel->value_recipes = bpf_map__fd(skeleton->maps.value_recipes);
    kernel->load_program = bpf_program__fd(skeleton->progs.on_load);
    kernel->site_program = bpf_program__fd(on_site);
    kernel->timer_program = bpf_program__fd(skeleton->progs.on_timer);
    kernel->targets = bpf_map__fd(skeleton->maps.targets);
    kernel->biases = bpf_map__fd(skeleton->maps.biases);
    kernel->latencies = bpf_map__fd(skeleton->maps.latencies);
    kernel->lock_sites = bpf_map__fd(skeleton->maps.lock_sites);
    kernel->asked = bpf_map__fd(skeleton->maps.asked);
    kernel->followed_pids = bpf_map__fd(skeleton->maps.followed_pids);
    kernel->allocator_sites = bpf_map__fd(skeleton->maps.allocator_sites);
    kernel->costs = bpf_map__fd(skeleton->maps.costs);
    kernel->requests = bpf_map__fd(skeleton->maps.requests);
    kernel->events = bpf_map__fd(skeleton->maps.events);
    return true;
}

static void unmap_table(const void *table, const struct bpf_map *map)
{
    if (table)
        munmap((void *)table, table_bytes(map));
}

void kernel_unload(struct kernel *kernel)
{
    struct tracer_bpf *skeleton = kernel->skeleton;

    if (!skeleton)
        return;
    unmap_table(kernel->tables.sites, skeleton->maps.sites);
    unmap_table(kernel->tables.points, skeleton->maps.points);
    unmap_table(kernel->tables.cases, skeleton->maps.cases);
    unmap_table(kernel->tables.functions, skeleton->maps.functions);
    unmap_table(kernel->tables.ops, skeleton->maps.recipe_ops);
    unmap_table(kernel->tables.runs, skeleton->maps.runs);
    unmap_table(kernel->tables.site_runs, skeleton->maps.site_runs);
    unmap_table((void *)kernel->audit_spans, skeleton->maps.audit_spans);
    unmap_table((void *)kernel->lock_stack_keys, skeleton->maps.lock_stack_keys);
    each (chunk, kernel->context_chunks)
        unmap_table(*chunk, skeleton->maps.first_contexts);
    arrfree(kernel->context_chunks);
    tracer_bpf__destroy(skeleton);
}

int kernel_link(const struct kernel *kernel, int file, pid_t pid, const u64 *offsets,
                const u64 *cookies)
{
    struct link_request request = {kernel->site_program, file, pid, offsets, cookies, false};

    return kernel->has_multi_links ? link_create(&request) : classic_link_create(&request);
}

u32 kernel_context_count(const struct kernel *kernel)
{
    return MIN(*(volatile u32 *)&kernel->skeleton->bss->last_context + 1,
               arrlen(kernel->context_chunks) * CONTEXTS_PER_CHUNK);
}

void kernel_grow_contexts(struct kernel *kernel)
{
    const struct bpf_map *model = kernel->skeleton->maps.first_contexts;
    u32 wanted = MIN(kernel_context_count(kernel) * 2 / CONTEXTS_PER_CHUNK + 1, MAX_CONTEXT_CHUNKS);
    LIBBPF_OPTS(bpf_map_create_opts, mappable, .map_flags = BPF_F_MMAPABLE);
    u32 indexes[MAX_CONTEXT_CHUNKS], count = 0, added;
    int fds[MAX_CONTEXT_CHUNKS];

    while (arrlen(kernel->context_chunks) < wanted) {
        int fd = bpf_map_create(BPF_MAP_TYPE_ARRAY, "contexts", sizeof(u32), sizeof(struct context),
                                CONTEXTS_PER_CHUNK, &mappable);
        const struct context *chunk = map_like(model, fd);

        if (!chunk) {
            release_fd(&fd);
            break;
        }
        indexes[count] = arrlen(kernel->context_chunks);
        fds[count++] = fd;
        arrput(kernel->context_chunks, chunk);
    }
    /* In one batch, because each update waits for a grace period. */
    added = count;
    if (count)
        bpf_map_update_batch(bpf_map__fd(kernel->skeleton->maps.context_chunks), indexes, fds,
                             &added, nullptr);
    while (count)
        close(fds[--count]);
}

static void run_for_every_thread(const struct bpf_link *link)
{
    AUTO_CLOSE int iterator = bpf_iter_create(bpf_link__fd(link));
    char nothing;

    while (read(iterator, &nothing, sizeof nothing) < 0 && errno == EAGAIN)
        continue;
}

void kernel_flush_threads(struct kernel *kernel)
{
    run_for_every_thread(kernel->skeleton->links.on_stop);
}

void kernel_adopt_threads(struct kernel *kernel)
{
    run_for_every_thread(kernel->skeleton->links.audit_start);
}
