/* The target's files are untrusted and fnbpf is root, so any bytes go through all that reads them.
 */
#include "tests/unit/plan_everything.h"
#include "user/binary/expressions.h"
#include "user/binary/inlined.h"
#include "user/binary/layout.h"
#include "user/binary/names.h"
#include "user/binary/scopes.h"
#include "user/binary/thread_locals.h"
#include "user/plan/functions.h"
#include "user/plan/next_read.h"

#include <sys/mman.h>

/* NOLINTNEXTLINE(misc-use-internal-linkage): libFuzzer calls it */
int LLVMFuzzerTestOneInput(const u8 *data, size_t size);

static void use_each_site(const struct module *module)
{
    struct registers registers = {.known = REGISTERS_KNOWN_AT_A_SITE};
    struct pattern leaf = pattern_create("leaf");
    AUTO_ARRFREE struct source_line *inlined = nullptr;
    struct predicted_read read;
    struct source_line line;

    each (id, module->sites) {
        u64 address = module->program->plan->tables.sites[*id].address;

        if (!binary_is_code(module->binary, address))
            abort();
        binary_source_line(module->binary, address, &line);
        next_read(module->binary, address, &registers, &read);
        plan_unwind_step((struct location){(struct module *)module, address});
    }
    binary_inlined_calls(module->binary, &leaf, &inlined);
    pattern_destroy(&leaf);
}

static void check_field(void *layout, u32 field, u64 bytes, u64 elements)
{
    if (!elements || !bytes || bytes > ((struct layout *)layout)->fields[field].size)
        abort();
}

static void use_each_variable(struct binary *binary, bool is_thread_local)
{
    const struct symbol *variables =
        is_thread_local ? binary_thread_locals(binary) : binary_variables(binary);

    each (variable, variables) {
        struct layout *layout = layout_create(binary, variable, is_thread_local, 0);

        for (u64 offset = 0; layout && offset < 64; offset += 7)
            layout_visit(layout, offset, variable->size >> offset / 7, check_field, layout);
        layout_destroy(layout);
    }
}

static void use_each_function(struct binary *binary)
{
    static const char *const texts[] = {"arg0", "*arg1", "arg0->next->id", "arg2[1]:str", "ret"};

    each (function, binary_functions(binary)) {
        struct inlined_call *calls =
            binary_calls_inlined_at(binary, function->address + function->size / 2);
        struct signature signature = binary_signature(binary, function->address);
        struct expression expression;

        arrfree(calls);
        for (size_t i = 0; i < COUNT_OF(texts); i++) {
            if (expression_compile(binary, &signature, texts[i], &expression, &(struct error){}) &&
                !expression.why_not && expression.format == FORMAT_ENUMERATOR)
                expression_enumerator(&expression, 1);
        }
        arrfree(signature.parameters);
    }
}

int LLVMFuzzerTestOneInput(const u8 *data, size_t size)
{
    AUTO_CLOSE int file = memfd_create("input", 0);
    AUTO_FREE char *path = xasprintf("/proc/self/fd/%d", file);
    struct binary *binary;
    struct error error;

    if (write(file, data, size) != (ssize_t)size)
        abort();
    binary = binary_create(path, "input", &error);
    if (binary) {
        plan_everything(binary, use_each_site);
        use_each_function(binary);
        use_each_variable(binary, false);
        use_each_variable(binary, true);
        binary_thread_local_clues(binary);
    }
    binary_destroy(binary);
    return 0;
}
