#include "user/plan/rivals.h"

#include "user/base/containers.h"
#include "user/plan/entry_sites.h"
#include "user/plan/needs.h"
#include "user/plan/sites.h"

#define MAX_RIVALS 512
#define FURTHEST_RIVAL (128 << 10)
#define MAX_SEARCHED_DATA (2 << 20)
#define MAX_SEARCHED_CODE (128 << 10)
#define MAX_JUMPS_FOLLOWED 3

struct mention {
    u64 place, function;
};

static void add_mention(struct module *module, u64 place, u64 address)
{
    struct region region;

    if (binary_is_code(module->binary, address) && !binary_in_plt(module->binary, address) &&
        binary_region(module->binary, address, &region) && region.start == address &&
        (region.symbol || !region.is_guess))
        arrput(module->mentions, ((struct mention){place, address}));
}

/* A linear sweep will do, because only the start of a known function counts. */
static void search_code(struct module *module, const struct segment *segment)
{
    struct instruction instruction;

    for (u64 at = segment->address; at - segment->address < segment->file_size;) {
        bool is_valid = x86_decode(binary_cursor(module->binary, at), &instruction);

        if (is_valid && instruction.kind == INSTRUCTION_PLAIN)
            add_mention(module, at, instruction.target);
        at += is_valid ? instruction.length : 1;
    }
}

static void find_mentions(struct module *module)
{
    struct binary *binary = module->binary;

    each (segment, binary->segments) {
        if (segment->executable && segment->file_size <= MAX_SEARCHED_CODE)
            search_code(module, segment);
        if (segment->executable || segment->file_size > MAX_SEARCHED_DATA ||
            (binary->position_independent && !segment->writable))
            continue;
        for (u64 at = segment->address; at - segment->address < segment->file_size;
             at += binary->word)
            add_mention(module, at, binary_pointer_at(binary, at));
    }
}

static void mark_jump_targets(struct function *function, int allowed)
{
    const struct flow *flow = function_flow(function);

    each (node, flow->nodes) {
        struct function *callee =
            node->flags & NODE_LEAVES ? callee_of(function, node).function : nullptr;

        function->is_jumped_to |= node->jump != NO_NODE && node->jump == flow->entry;
        if (!callee || callee->is_jumped_to)
            continue;
        callee->is_jumped_to = true;
        if (allowed && callee->module == function->module && !callee->is_dispatcher)
            mark_jump_targets(callee, allowed - 1);
    }
}

static void add_rival(struct function *rival, u32 depth)
{
    struct plan *plan = function_plan(rival);
    s32 entry;
    u32 site;

    if (rival->is_rival || function_is_runtime(rival) || rival->flags & FUNCTION_ROOT)
        return;
    rival->is_rival = true;
    mark_jump_targets(rival, MAX_JUMPS_FOLLOWED);
    entry = entry_node(rival, false);
    site = entry == NO_NODE || rival->is_jumped_to ? 0 : place_site(rival, entry);
    if (!site)
        return;
    plan->sites[site].rival_of_depth = depth;
    plan->rival_count++;
    mark_changed(rival);
}

void plan_rivals(struct function *target, u32 depth)
{
    AUTO_ARRFREE u64 *own_places = nullptr;
    AUTO_ARRFREE struct mention *nearest = nullptr;
    struct module *module = target->module;

    if (!module || function_is_runtime(target) || target->is_dispatcher)
        return;
    if (!module->mentions) {
        find_mentions(module);
        arrput(module->mentions, (struct mention){});
    }
    mark_jump_targets(target, MAX_JUMPS_FOLLOWED);
    each (mention, module->mentions) {
        if (mention->function == target->address && arrlen(own_places) < MAX_RIVALS)
            arrput(own_places, mention->place);
    }
    each (mention, module->mentions) {
        u64 distance = ~0UL;

        each (place, own_places)
            distance = MIN(distance, (u64)labs((s64)(*place - mention->place)));
        if (distance <= FURTHEST_RIVAL && mention->function && mention->function != target->address)
            arrput(nearest, ((struct mention){distance, mention->function}));
    }
    arrsort(nearest, compare_keys);
    each (mention, nearest) {
        if (function_plan(target)->rival_count < MAX_RIVALS)
            add_rival(function_at((struct location){module, mention->function}, nullptr, nullptr),
                      depth);
    }
}

u32 plan_entry_site(struct function *function)
{
    s32 entry = entry_node(function, false);

    return entry == NO_NODE ? 0 : function->flow->nodes[entry].site;
}

u32 plan_witness(struct function *function, u32 depth)
{
    s32 entry =
        function->is_rival || function->is_dispatcher ? NO_NODE : entry_node(function, false);
    u32 site = entry == NO_NODE ? 0 : place_site(function, entry);

    /* Nobody has looked for jumps to it, so its entries must not be counted as calls. */
    function->is_jumped_to |= !function->is_rival;
    function->is_rival = true;
    if (site) {
        function_plan(function)->sites[site].rival_of_depth = depth;
        mark_changed(function);
    }
    return site;
}
