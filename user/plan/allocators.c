#include "user/plan/allocators.h"

#include "user/base/containers.h"
#include "user/base/memory.h"
#include "user/plan/needs.h"
#include "user/plan/runtime.h"
#include "user/plan/sites.h"

struct allocator {
    struct function *function;
    s32 entry;
    struct watched_site site;
};

/* A bit for each argument that the operation is read from. */
static u32 arguments_used(enum allocator_operation operation)
{
    static const u8 used[] = {
        [ALLOCATOR_FREE] = 0x1,         [ALLOCATOR_MALLOC] = 0x1,         [ALLOCATOR_CALLOC] = 0x3,
        [ALLOCATOR_MEMALIGN] = 0x2,     [ALLOCATOR_POSIX_MEMALIGN] = 0x5, [ALLOCATOR_REALLOC] = 0x3,
        [ALLOCATOR_REALLOCARRAY] = 0x7, [ALLOCATOR_XALLOCX] = 0x3,        [ALLOCATOR_MUNMAP] = 0x3,
        [ALLOCATOR_MMAP] = 0xe,         [ALLOCATOR_MREMAP] = 0x7,
    };

    return used[operation];
}

static struct allocator *find_allocators(struct module *module, u32 operations)
{
    struct binary *binary = module->binary;
    bool has_malloc = runtime_has_malloc(binary);
    bool has_mmap = module->is_runtime || binary->is_static;
    /* In the runtime, operator new and reallocarray only pass the work on. */
    bool has_own_fronts = has_malloc && !module->is_runtime && !runtime_has_glibc_malloc(binary);
    struct allocator *allocators = nullptr;

    each (symbol, has_malloc || has_mmap ? binary_functions(binary) : nullptr) {
        enum allocator_operation operation = runtime_allocator_operation(symbol->name);
        bool is_front = symbol->name[1] == 'Z' || operation == ALLOCATOR_REALLOCARRAY;
        struct allocator allocator = {.site = {.operation = operation}};

        if (!operation || !(operations >> operation & 1) || symbol->is_ifunc ||
            (is_front && !has_own_fronts) ||
            !(tracking_for(operation) == TRACK_BLOCKS ? has_malloc : has_mmap) ||
            (allocators && arrlast(allocators).function->address == symbol->address))
            continue;
        allocator.function =
            function_at((struct location){module, symbol->address}, symbol->name, nullptr);
        allocator.site.tracking = tracking_for(operation);
        allocator.entry =
            watch_choose_entry(allocator.function, arguments_used(operation), &allocator.site);
        arrput(allocators, allocator);
    }
    return allocators;
}

bool plan_watch_allocators(struct module *module, u32 operations, struct watched_entry **sites)
{
    AUTO_ARRFREE struct allocator *allocators = binary_is_called(module->binary, "ld-linux*")
                                                    ? nullptr
                                                    : find_allocators(module, operations);
    struct watch watch = {.sites = sites};
    bool has_malloc = false;

    /* A block whose end could go unseen would lend its name to the next one. */
    each (allocator, allocators) {
        if (allocator->entry == NO_NODE &&
            (only_releases(allocator->site.operation) || resizes(allocator->site.operation)))
            return false;
    }
    each (allocator, allocators) {
        u32 id =
            allocator->entry == NO_NODE ? 0 : place_site(allocator->function, allocator->entry);

        if (id)
            *watch_site(&watch, allocator->function, id) = allocator->site;
        has_malloc |= id && allocator->site.operation == ALLOCATOR_MALLOC;
    }
    each (allocator, allocators) {
        watch.tracking = allocator->site.tracking;
        if (allocator->entry != NO_NODE && !only_releases(allocator->site.operation))
            watch_exits(&watch, allocator->function);
    }
    arrfree(watch.covered);
    return has_malloc;
}

void plan_unwatch_allocators(struct plan *plan, enum tracking tracking,
                             const struct watched_entry *sites)
{
    for (ptrdiff_t i = 0; i < hmlen(sites); i++) {
        struct site *site = &plan->tables.sites[sites[i].key];
        struct function *function = plan->sites[sites[i].key].function;
        s32 index = flow_node_at(function->flow, site->address);

        if (sites[i].value.tracking <= tracking)
            continue;
        /* An exact trace's runs end at whatever sites they meet, so there all of them stay. */
        if (!plan->settings.is_exact && site_is_only_watched(site) && index != NO_NODE &&
            !function->flow->nodes[index].point) {
            retire_site(function, &function->flow->nodes[index]);
            mark_changed(function);
        }
        site->flags &= ~SITE_IS_WATCHED;
    }
}
