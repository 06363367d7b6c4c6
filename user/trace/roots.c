#include "user/trace/roots.h"

#include "user/base/containers.h"
#include "user/base/text.h"
#include "user/trace/allocations.h"
#include "user/trace/arguments.h"
#include "user/trace/audit.h"
#include "user/trace/live_code.h"
#include "user/trace/members.h"
#include "user/trace/processes.h"

#include <link.h>
#include <string.h>

static struct known_program *known_program_of(struct session *session,
                                              const struct program *program)
{
    each (known, session->programs) {
        if (known->program == program)
            return known;
    }
    return nullptr;
}

static void add_hooks(struct session *session, struct module *module)
{
    static const char *const hooked[] = {
        [HOOK_LOADER] = "_dl_debug_state",
        [HOOK_FORK] = "fork vfork _Fork posix_spawn posix_spawnp execve execveat",
        [HOOK_SIGACTION] = "sigaction",
        [HOOK_MPROTECT] = "mprotect",
        [HOOK_MREMAP] = "mremap",
    };
    bool may_remap_its_code =
        module->binary->word == sizeof(u64) &&
        !(module->binary->soname && text_starts_with(module->binary->soname, "ld-"));

    if (!module->is_runtime && !module->binary->is_static)
        return;
    each (symbol, binary_functions(module->binary)) {
        for (enum hook hook = 0; hook <= (session->options->command ? HOOK_MREMAP : HOOK_LOADER);
             hook++) {
            if (!text_in_list(symbol->name, hooked[hook]) ||
                (hook >= HOOK_MPROTECT && !may_remap_its_code))
                continue;
            plan_add_hook(module, symbol->address, hook);
            module->program->has_fork_hook |= hook == HOOK_FORK;
        }
    }
}

/* The loader also calls its hook halfway, before a library's own libraries are there. */
static bool loader_is_busy(const struct process *process)
{
    each (loaded, process->modules) {
        const struct symbol *variables =
            loaded->module->is_runtime ? binary_variables(loaded->module->binary) : nullptr;
        const struct symbol *glibc = symbol_named(variables, "_r_debug");
        const struct symbol *musl = symbol_named(variables, "_dl_debug_addr");
        u64 address = glibc ? loaded->bias + glibc->address : 0;
        u64 word = loaded->module->binary->word, first_library = 0;
        int state = RT_ADD;

        if (musl)
            process_read(process->live_thread, loaded->bias + musl->address, &address, word);
        if (!glibc && !musl)
            continue;
        /* struct r_debug, whose members are each a word apart. */
        process_read(process->live_thread, address + word, &first_library, word);
        process_read(process->live_thread, address + 3 * word, &state, sizeof state);
        return !first_library || state != RT_CONSISTENT;
    }
    return false;
}

static bool add_roots(struct session *session, const struct pattern *pattern, struct module *module)
{
    AUTO_ARRFREE struct match *matches = pattern_find(pattern, module->binary);
    struct error error;

    if (matches && binary_section(module->binary, ".go.buildinfo", &(GElf_Shdr){})) {
        fail(&error, "%s is a Go program; Go moves its stacks, so fnbpf's counts would be wrong",
             module->binary->name);
        members_excuse(session, &error);
        return false;
    }
    each (match, matches)
        arrput(session->roots, plan_add_root(module, match));
    return matches;
}

/* The runtime has thousands of internal names, so it is searched only if nothing else matches. */
static bool search_for(struct session *session, const struct pattern *pattern,
                       struct module **modules, size_t first, bool found_earlier)
{
    bool found = false;

    for (int in_runtime = 0; in_runtime <= 1; in_runtime++) {
        if (in_runtime && (found || (found_earlier && first)) && !pattern->place)
            break;
        for (size_t i = first; i < arrlenu(modules); i++) {
            if (modules[i]->is_runtime == in_runtime)
                found |= add_roots(session, pattern, modules[i]);
        }
    }
    return found;
}

static bool process_runs_from_file(const struct process *process, const struct function *function)
{
    each (loaded, process->modules) {
        const struct mapping *mapping =
            mapping_at(process->mappings, loaded->bias + function->address);

        if (loaded->module == function->module && mapping && mapping->inode)
            return true;
    }
    return false;
}

void search_new_modules(struct session *session, struct process *process)
{
    struct known_program *known = known_program_of(session, process->program);
    struct module **modules;
    struct error error;
    bool is_loading;

    if (!known)
        return;
    is_loading = loader_is_busy(process);
    /* It may have finished only after its mappings were read. */
    if (!is_loading && !process->libraries_are_loaded)
        process_refresh(session, process);
    modules = known->program->modules;
    for (; known->hooked_modules < arrlenu(modules); known->hooked_modules++)
        add_hooks(session, modules[known->hooked_modules]);
    if (is_loading)
        return;
    each (pattern, session->options->roots) {
        bool *was_found = &session->root_was_found[pattern - session->options->roots];

        if (search_for(session, pattern, modules, known->searched_modules, *was_found))
            *was_found = known->has_roots = true;
    }
    arguments_plan(session);
    known->searched_modules = arrlenu(modules);
    if ((known->has_roots || session->audit) && process_has_shadow_stack(process->live_thread)) {
        fail(&error,
             "process %d has a hardware shadow stack, which a probe on a call can leave out of "
             "step; "
             "run it with GLIBC_TUNABLES=glibc.cpu.hwcaps=-SHSTK",
             process->pid);
        members_exclude(session, process, &error);
        return;
    }
    for (; known->has_roots && known->watched_modules < arrlenu(modules); known->watched_modules++)
        plan_watch_runtime(modules[known->watched_modules]);
    if (session->audit)
        audit_watch(session, known->program);
    if (known->has_roots || session->audit)
        allocations_watch(session, process);
    process->libraries_are_loaded = true;
    each (root, session->roots) {
        if ((*root)->module == modules[0] && process->modules &&
            !process_runs_from_file(process, *root))
            note_copied_code(session, process, modules[0]);
    }
}
