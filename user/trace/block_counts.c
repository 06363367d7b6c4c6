#include "user/trace/block_counts.h"

#include "user/base/containers.h"
#include "user/base/text.h"
#include "user/plan/exact.h"
#include "user/plan/flow.h"
#include "user/trace/accesses.h"

struct instruction_count {
    u64 key;
    u64 value;
};

/* An entry site may be a few instructions into its function. */
static void count_lead_ups(const struct plan *plan, const struct module *module,
                           struct instruction_count **counts)
{
    each (id, module->sites) {
        const struct site *site = &plan->tables.sites[*id];
        const struct flow *flow = site->enters ? plan->functions[site->enters]->flow : nullptr;
        u64 count = hmget(*counts, site->address);

        for (s32 at = flow && count ? flow->entry : NO_NODE;
             at != NO_NODE && flow->nodes[at].instruction.address < site->address;
             at = flow->nodes[at].next)
            hmput(*counts, flow->nodes[at].instruction.address, count);
    }
}

static void count_blocks_of(struct session *session, struct module *module)
{
    AUTO_ARRFREE struct instruction_count *sorted = nullptr;
    struct instruction_count *counts = nullptr;
    ptrdiff_t first = 0;

    each (run, session->plan->runs) {
        each (address, run->passes && run->function && run->function->module == module
                           ? run->instructions
                           : nullptr) {
            u64 count = hmget(counts, *address) + run->passes;

            hmput(counts, *address, count);
        }
    }
    count_lead_ups(session->plan, module, &counts);
    for (ptrdiff_t i = 0; i < hmlen(counts); i++)
        arrput(sorted, counts[i]);
    hmfree(counts);
    arrsort(sorted, compare_keys);
    for (ptrdiff_t i = 0; i < arrlen(sorted); i++) {
        struct instruction instruction;

        x86_decode(binary_cursor(module->binary, sorted[i].key), &instruction);
        if (instruction.kind == INSTRUCTION_PLAIN && i + 1 < arrlen(sorted) &&
            sorted[i + 1].key == sorted[i].key + instruction.length &&
            sorted[i + 1].value == sorted[i].value)
            continue;
        count_block(session, module->binary, sorted[first].key, sorted[i].key, i + 1 - first,
                    sorted[i].value);
        first = i + 1;
    }
}

void count_blocks(struct session *session)
{
    struct profile *profile = session->profile;

    each (module, session->plan->runs ? session->plan->modules : nullptr) {
        if (*module)
            count_blocks_of(session, *module);
    }
    each (run, session->plan->runs) {
        if (run->unseen_name && run->passes)
            profile_notef(profile,
                          "the accesses of %s are left out, because it "
                          "cannot be probed: entered %s times",
                          run->unseen_name, text_count(run->passes).text);
    }
}
