/*
 * The number of cycles can be astronomical, so this finds one for each pair of locks, short ones
 * first. A search back from an edge gives each lock's distance from closing the cycle. A search
 * forward then tries the ways that are short enough, with every rule applied.
 */
#include "user/analysis/order_graph.h"

#include "user/base/containers.h"
#include "user/base/memory.h"

#define MAX_WORK 100'000'000
#define MAX_CYCLE_LENGTH 4096

struct edge {
    struct order_hold held;
    const struct dependency *dependency;
};

struct vertex {
    struct edge **out, **in; /* vectors */
    u32 live_out, live_in;   /* edges that could be on a cycle */
    u32 visit, distance;
    u32 gate; /* a lock that is held alone on every way in, if there is one */
    bool is_trimmed, is_on_path;
};

struct choice {
    const struct edge *edge;
    const struct order_witness *witness;
};

struct search {
    struct lock_order *order;
    struct edge *edges;
    struct vertex *vertices;
    struct choice *path;
    struct order_cycle *cycles;
    struct {
        u64 key;
    } *covered;
    u32 visit;
    u64 work;
    bool must_be_certain, was_cut_short;
};

static u32 wanted_lock(const struct edge *edge)
{
    return edge->dependency->wanted.lock;
}

static u64 pair_of(const struct edge *edge)
{
    return (u64)edge->held.lock << 32 | wanted_lock(edge);
}

static void build_graph(struct search *search)
{
    const struct lock_order *order = search->order;

    each (dependency, order->dependencies) {
        each_ordered_set(set, order, dependency)
            arrput(search->edges, ((struct edge){order->sets[set].latest, dependency}));
    }
    each (edge, search->edges) {
        while (arrlenu(search->vertices) <= MAX(edge->held.lock, wanted_lock(edge)))
            arrput(search->vertices, (struct vertex){});
        search->vertices[edge->held.lock].live_out++;
        search->vertices[wanted_lock(edge)].live_in++;
        arrput(search->vertices[edge->held.lock].out, edge);
        arrput(search->vertices[wanted_lock(edge)].in, edge);
    }
}

/* A lock with no way in or no way out is on no cycle. In a sound program that leaves nothing. */
static void trim(struct search *search)
{
    AUTO_ARRFREE struct vertex **pending = nullptr;

    each (vertex, search->vertices)
        arrput(pending, vertex);
    while (arrlen(pending)) {
        struct vertex *vertex = arrpop(pending);

        if (vertex->is_trimmed || (vertex->live_in && vertex->live_out))
            continue;
        vertex->is_trimmed = true;
        each (edge, vertex->out) {
            if (!--search->vertices[wanted_lock(*edge)].live_in)
                arrput(pending, &search->vertices[wanted_lock(*edge)]);
        }
        each (edge, vertex->in) {
            if (!--search->vertices[(*edge)->held.lock].live_out)
                arrput(pending, &search->vertices[(*edge)->held.lock]);
        }
    }
}

/* Whether holding `hold` keeps out a thread that holds the set. */
static bool excludes(struct search *search, struct order_hold hold, u32 set)
{
    for (; set; set = search->order->sets[set].rest, search->work++) {
        struct order_hold other = search->order->sets[set].latest;

        if (other.lock == hold.lock && !(other.is_shared && hold.is_shared))
            return true;
    }
    return false;
}

/* One lock around everything is common, and then no way needs a look. */
static void find_gate(struct search *search, struct vertex *vertex)
{
    bool is_first = true;

    each (edge, vertex->in) {
        u32 set = (*edge)->dependency->set;

        if (search->vertices[(*edge)->held.lock].is_trimmed)
            continue;
        for (u32 outer = set; is_first && outer; outer = search->order->sets[outer].rest)
            vertex->gate = search->order->sets[outer].latest.lock;
        is_first = false;
        if (!excludes(search, (struct order_hold){.lock = vertex->gate, .is_shared = true}, set))
            vertex->gate = 0;
    }
}

static bool sets_exclude(struct search *search, u32 set, u32 other)
{
    for (; set; set = search->order->sets[set].rest) {
        if (excludes(search, search->order->sets[set].latest, other))
            return true;
    }
    return false;
}

static struct late_gate *late_gates_of(struct search *search, const struct order_witness *witness)
{
    u64 key = late_gate_key(witness->thread, witness->period);

    return search->order->late_gates ? hmget(search->order->late_gates, key) : nullptr;
}

static bool late_gate_excludes(struct search *search, struct choice one, struct choice other)
{
    struct late_gate *gates = late_gates_of(search, one.witness),
                     *others = late_gates_of(search, other.witness);

    each (gate, gates) {
        if (gate->serial < one.witness->serial)
            continue;
        if (excludes(search, (struct order_hold){.lock = gate->lock}, other.edge->dependency->set))
            return true;
        each (other_gate, others) {
            if (other_gate->lock == gate->lock && other_gate->serial > other.witness->serial)
                return true;
        }
    }
    return false;
}

static bool is_doubtful(struct choice choice)
{
    return choice.witness->is_doubtful || choice.edge->held.may_be_reused ||
           choice.edge->dependency->wanted.may_be_reused;
}

static bool can_overlap(struct search *search, struct choice one, struct choice other)
{
    search->work++;
    if (one.witness->thread == other.witness->thread ||
        (search->must_be_certain &&
         (is_doubtful(other) || one.witness->period != other.witness->period)))
        return false;
    return !sets_exclude(search, one.edge->dependency->set, other.edge->dependency->set) &&
           !late_gate_excludes(search, one, other) && !late_gate_excludes(search, other, one);
}

static bool waits_for(const struct edge *edge, const struct edge *next)
{
    return !(edge->dependency->wanted.is_shared && next->held.is_shared);
}

static bool some_witness_overlaps_start(struct search *search, const struct edge *edge)
{
    each (witness, edge->dependency->witnesses) {
        if (can_overlap(search, search->path[0], (struct choice){edge, witness}))
            return true;
    }
    return false;
}

static void measure_distances(struct search *search, u32 furthest)
{
    AUTO_ARRFREE struct vertex **queue = nullptr;

    arrput(queue, &search->vertices[search->path->edge->held.lock]);
    queue[0]->visit = ++search->visit;
    queue[0]->distance = 0;
    for (ptrdiff_t i = 0; i < arrlen(queue) && queue[i]->distance < furthest; i++) {
        struct vertex *vertex = queue[i];

        if (excludes(search, (struct order_hold){.lock = vertex->gate},
                     search->path->edge->dependency->set))
            continue;
        each (edge, vertex->in) {
            struct vertex *before = &search->vertices[(*edge)->held.lock];

            search->work++;
            if (before->is_trimmed || before->visit == search->visit ||
                !some_witness_overlaps_start(search, *edge))
                continue;
            before->visit = search->visit;
            before->distance = vertex->distance + 1;
            arrput(queue, before);
        }
    }
}

static bool fits_path(struct search *search, struct choice choice)
{
    each (earlier, search->path) {
        if (!can_overlap(search, *earlier, choice))
            return false;
    }
    return true;
}

/* Tries to close the path with at most so many more edges. */
static bool extend(struct search *search, u32 allowed)
{
    const struct edge *last = arrlast(search->path).edge;
    struct vertex *vertex = &search->vertices[wanted_lock(last)];
    bool found = false;

    if (wanted_lock(last) == search->path->edge->held.lock)
        return waits_for(last, search->path->edge);
    if (vertex->visit != search->visit || vertex->is_on_path || search->work++ > MAX_WORK)
        return false;
    if (vertex->distance > allowed) {
        search->was_cut_short = true;
        return false;
    }
    vertex->is_on_path = true;
    each (edge, vertex->out) {
        const struct vertex *next = &search->vertices[wanted_lock(*edge)];

        search->work++;
        each (witness, !found && next->visit == search->visit && waits_for(last, *edge)
                           ? (*edge)->dependency->witnesses
                           : nullptr) {
            if (!fits_path(search, (struct choice){*edge, witness}))
                continue;
            arrput(search->path, ((struct choice){*edge, witness}));
            found = extend(search, allowed - 1);
            if (!found)
                (void)arrpop(search->path);
        }
    }
    vertex->is_on_path = false;
    return found;
}

static void keep_path(struct search *search)
{
    struct order_cycle cycle = {.is_certain = search->must_be_certain};

    each (choice, search->path) {
        arrput(cycle.steps,
               ((struct order_step){choice->edge->held, choice->edge->dependency->wanted,
                                    *choice->witness}));
        hmputs(search->covered, (typeof(*search->covered)){pair_of(choice->edge)});
    }
    arrput(search->cycles, cycle);
}

static bool search_from(struct search *search, struct choice start, u32 longest)
{
    arrclear(search->path);
    arrput(search->path, start);
    measure_distances(search, longest - 1);
    search->was_cut_short = search->vertices[wanted_lock(start.edge)].visit == search->visit;
    for (u32 allowed = MAX(search->vertices[wanted_lock(start.edge)].distance, 1);
         allowed < longest && search->was_cut_short; allowed++) {
        search->was_cut_short = false;
        if (extend(search, allowed)) {
            keep_path(search);
            return true;
        }
    }
    return false;
}

static void search_every_edge(struct search *search, u32 longest)
{
    each (edge, search->edges) {
        u64 pair = pair_of(edge);

        if (search->vertices[edge->held.lock].is_trimmed ||
            search->vertices[wanted_lock(edge)].is_trimmed || hmgeti(search->covered, pair) >= 0)
            continue;
        if (search->work > MAX_WORK || arrlen(search->cycles) >= MAX_CYCLES) {
            search->order->gave_up = true;
            return;
        }
        each (witness, edge->dependency->witnesses) {
            if (!(search->must_be_certain && is_doubtful((struct choice){edge, witness})) &&
                search_from(search, (struct choice){edge, witness}, longest))
                break;
        }
    }
}

struct order_cycle *lock_order_cycles(struct lock_order *order)
{
    struct search search = {.order = order};

    build_graph(&search);
    trim(&search);
    each (vertex, search.vertices)
        find_gate(&search, vertex);
    for (int certain = 1; certain >= 0; certain--) {
        search.must_be_certain = certain;
        search_every_edge(&search, 2);
        search_every_edge(&search, MAX_CYCLE_LENGTH);
    }
    order->gave_up |= search.work > MAX_WORK;
    each (vertex, search.vertices) {
        arrfree(vertex->out);
        arrfree(vertex->in);
    }
    arrfree(search.vertices);
    arrfree(search.edges);
    arrfree(search.path);
    hmfree(search.covered);
    return search.cycles;
}
