#include "user/trace/roots.h"

#include "user/base/containers.h"
#include "user/base/memory.h"
#include "user/base/text.h"
#include "user/binary/relocations.h"
#include "user/plan/runtime.h"
#include "user/trace/processes.h"

#include <link.h>
#include <string.h>

#define LOADER_HOOK "_dl_debug_state"

static struct known_program *known_program_of(struct session *session,
                                              const struct program *program)
{
    each (known, session->programs) {
        if (known->program == program)
            return known;
    }
    return NULL;
}

static void add_hooks(struct session *session, struct module *module)
{
    if (!module->is_runtime && !module->binary->is_static)
        return;
    each (symbol, binary_functions(module->binary)) {
        if (!strcmp(symbol->name, LOADER_HOOK))
            plan_add_hook(module, symbol->address, SITE_LOADER);
        else if (session->options->command && text_in_list(symbol->name, runtime_forks))
            plan_add_hook(module, symbol->address, SITE_FORK);
        else if (session->options->command && !strcmp(symbol->name, "sigaction"))
            plan_add_hook(module, symbol->address, SITE_SIGACTION);
    }
}

/* The loader also calls its hook halfway, before a library's own libraries are there. */
static bool loader_is_busy(const struct process *process)
{
    each (loaded, process->modules) {
        const struct symbol *variables =
            loaded->module->is_runtime ? binary_variables(loaded->module->binary) : NULL;
        const struct symbol *glibc = symbol_named(variables, "_r_debug");
        const struct symbol *musl = symbol_named(variables, "_dl_debug_addr");
        u64 address = glibc ? loaded->bias + glibc->address : 0;
        struct r_debug state;

        if (musl)
            process_read(process->live_thread, loaded->bias + musl->address, &address,
                         sizeof address);
        if (glibc || musl)
            return !process_read(process->live_thread, address, &state, sizeof state) ||
                   !state.r_map || state.r_state != RT_CONSISTENT;
    }
    return false;
}

static bool add_roots(struct session *session, const struct pattern *pattern, struct module *module)
{
    AUTO_ARRFREE struct match *matches = pattern_find(pattern, module->binary);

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

void search_new_modules(struct session *session, struct process *process)
{
    struct known_program *known = known_program_of(session, process->program);
    struct module **modules = known ? known->program->modules : NULL;

    if (!known)
        return;
    for (; known->hooked_modules < arrlenu(modules); known->hooked_modules++)
        add_hooks(session, modules[known->hooked_modules]);
    if (loader_is_busy(process))
        return;
    process->libraries_are_loaded = true;
    each (pattern, session->options->roots) {
        bool *was_found = &session->root_was_found[pattern - session->options->roots];

        if (search_for(session, pattern, modules, known->searched_modules, *was_found))
            *was_found = known->has_roots = true;
    }
    known->searched_modules = arrlenu(modules);
    for (; known->has_roots && known->watched_modules < arrlenu(modules); known->watched_modules++)
        plan_watch_runtime(modules[known->watched_modules]);
}

static bool can_load_more(const struct session *session)
{
    each (module, session->plan->modules) {
        if (*module && !(*module)->is_runtime &&
            binary_imports_any((*module)->binary, runtime_loaders))
            return true;
    }
    return false;
}

static bool names_a_missing_library(const struct session *session, const struct pattern *pattern)
{
    if (!pattern->place || (strchr(pattern->place, '.') && !strstr(pattern->place, ".so")))
        return false;
    each (module, session->plan->modules) {
        if (*module && binary_is_called((*module)->binary, pattern->place))
            return false;
    }
    return true;
}

static struct suggestion *near_matches(const struct session *session, const struct pattern *pattern,
                                       bool *looks_mistyped)
{
    struct suggestion *suggestions = NULL;

    for (int in_runtime = 0; in_runtime <= 1 && !suggestions; in_runtime++) {
        each (module, session->plan->modules) {
            if (*module && (*module)->is_runtime == in_runtime)
                pattern_suggest(pattern, (*module)->binary, &suggestions);
        }
        each (suggestion, suggestions)
            *looks_mistyped |= !in_runtime && suggestion->distance <= MAX_TYPING_MISTAKES;
    }
    return suggestions;
}

static char *explain_missing(const struct session *session, const struct pattern *pattern,
                             bool *looks_mistyped)
{
    AUTO_FREE char *near = suggestions_text(near_matches(session, pattern, looks_mistyped));
    const char *target = session->profile->target_name;

    if (names_a_missing_library(session, pattern))
        return xasprintf("no such function: %s; %s has not loaded %s", pattern->text, target,
                         pattern->place);
    if (pattern->is_offset)
        return xasprintf("no function starts at %s; write LIB:0xOFFSET as `fnbpf list` shows it",
                         pattern->text);
    if (near)
        return xasprintf("no such function in %s: %s; did you mean %s?", target, pattern->text,
                         near);
    return xasprintf("no such function in %s: %s; it may be inlined or stripped, and `fnbpf list` "
                     "shows what there is",
                     target, pattern->text);
}

void check_roots_were_found(struct session *session, bool more_may_load)
{
    each (pattern, session->options->roots) {
        AUTO_FREE char *message = NULL, *waiting = NULL;
        bool looks_mistyped = false;
        struct error error;

        if (session->root_was_found[pattern - session->options->roots])
            continue;
        message = explain_missing(session, pattern, &looks_mistyped);
        if (more_may_load &&
            (names_a_missing_library(session, pattern) ||
             (session->options->command && !looks_mistyped && can_load_more(session)))) {
            waiting =
                xasprintf("%s is not loaded yet; waiting for a library or program that has it",
                          pattern->text);
            session->observer->warn(session->observer->context, waiting);
        } else if (!more_may_load && session->roots) {
            profile_note(session->profile, message);
        } else {
            fail(&error, "%s", message);
            session_fail(session, &error);
        }
    }
}
