/* Plans all of real libraries, and has objdump say what each chosen site is. */
#include "tests/unit/unit.h"

#include "tests/unit/plan_everything.h"
#include "user/base/text.h"

#include <regex.h>

#define LIBRARIES "/usr/lib/x86_64-linux-gnu/"

static const char *library;

static bool matches(const char *expression, const char *text)
{
    regex_t compiled;
    bool found;

    assert_int_equal(regcomp(&compiled, expression, REG_EXTENDED | REG_NOSUB), 0);
    found = !regexec(&compiled, text, 0, nullptr, 0);
    regfree(&compiled);
    return found;
}

static bool is_emulated(const char *assembly)
{
    if (assembly[0] == 'j' || text_starts_with(assembly, "call "))
        return !strstr(assembly, " *");
    return text_starts_with(assembly, "push   %r") || !strcmp(assembly, "nop\n");
}

static void check_site(const struct site *site, const char *assembly)
{
    if (site->flags & SITE_STEPPED
            ? matches("^(v|k|lock|notrack|[cdes]s |nop|rep |syscall|int)", assembly)
            : !is_emulated(assembly))
        assert_string_equal(assembly, "an instruction that is fit for its kind of site");
}

static void check_against_objdump(const struct module *module)
{
    AUTO_FREE char *command = xasprintf("objdump -d --no-show-raw-insn %s", library),
                   *line = nullptr;
    struct id_by_address *site_at = module->site_at;
    FILE *listing = popen(command, "r"); // NOLINT(bugprone-command-processor)
    size_t capacity = 0, confirmed = 0;

    if (!listing)
        err(1, "%s", command);
    while (getline(&line, &capacity, listing) > 0) {
        char *rest;
        u64 address = strtoul(line, &rest, 16);
        u32 site = text_starts_with(rest, ":\t") ? hmget(site_at, address) : 0;

        if (site)
            check_site(&module->program->plan->tables.sites[site], rest + 2);
        confirmed += site != 0;
    }
    assert_int_equal(pclose(listing), 0);
    assert_true(confirmed > 1000);
    assert_int_equal(confirmed, arrlen(module->sites));
}

static void plan_library(void **state)
{
    struct error error;
    struct binary *binary = binary_create(library = *state, *state, &error);

    assert_non_null(binary);
    assert_true(plan_everything(binary, check_against_objdump));
    binary_destroy(binary);
}

int main()
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_prestate(plan_library, LIBRARIES "libc.so.6"),
        cmocka_unit_test_prestate(plan_library, LIBRARIES "libsqlite3.so.0"),
        cmocka_unit_test_prestate(plan_library, LIBRARIES "libcrypto.so.3"),
    };

    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
