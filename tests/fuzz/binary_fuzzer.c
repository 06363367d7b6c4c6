/* The target's files are untrusted and fnbpf is root, so any bytes go through all that reads them.
 */
#include "tests/unit/plan_everything.h"
#include "user/binary/inlined.h"
#include "user/binary/names.h"
#include "user/plan/functions.h"
#include "user/plan/next_read.h"

#include <sys/mman.h>

int LLVMFuzzerTestOneInput(const u8 *data, size_t size);

static void use_each_site(const struct module *module)
{
    struct registers registers = {.known = REGISTERS_KNOWN_AT_A_SITE};
    struct pattern leaf = pattern_create("leaf");
    AUTO_ARRFREE struct source_line *inlined = NULL;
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

int LLVMFuzzerTestOneInput(const u8 *data, size_t size)
{
    AUTO_CLOSE int file = memfd_create("input", 0);
    AUTO_FREE char *path = xasprintf("/proc/self/fd/%d", file);
    struct binary *binary;
    struct error error;

    if (write(file, data, size) != (ssize_t)size)
        abort();
    binary = binary_create(path, "input", &error);
    if (binary)
        plan_everything(binary, use_each_site);
    binary_destroy(binary);
    return 0;
}
