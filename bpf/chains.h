/*
 * Working out one run after another. Most of an exact trace's time goes here. A call and its return
 * cost BPF as much as several operations, so the common case makes none.
 */
#pragma once

#include "lookahead.h"

#include "bpf/shared/runs.h"

#define OPS_AT_A_TIME 16
#define RECENT_RUNS (1 << 14)
#define RUNS_TO_PAY_FOR_A_TRAP 64

TABLE(runs, struct run, 1);
TABLE(site_runs, u64, 1); /* two for each site, as with its stretches */
TABLE(long_chain, u32, 1);

u32 recent_runs[RECENT_RUNS]; /* by address, in front of `targets` */

enum run_outcome {
    RUN_GOES_ON,
    RUN_IS_MISSING,
    RUN_IS_IN_DOUBT,
    RUN_IS_NOTABLE /* it ends the chain, fills the event, or enters or leaves a call */
};

/* Only the thread that looks ahead has a longer chain than its own state holds. */
static __always_inline u32 *chain_entry(struct run_state *state, u64 index)
{
    barrier_var(index);
    return index < CHAINED_RUNS ? &state->chain[index] : entry_at(&long_chain, index);
}

static __always_inline struct run_record *record_in_hand(struct run_state *state)
{
    u64 at = state->event.word_count;

    barrier_var(at);
    return (struct run_record *)&state->event.words[at < RUN_EVENT_WORDS ? at : 0];
}

static __always_inline u32 run_at_address(struct thread *thread)
{
    u64 address = thread->runs.address, in_file = address - thread->machine.now.value[R_BIAS];
    u32 *recent = &recent_runs[(address ^ address >> 14) % RECENT_RUNS], id = *recent, *published;
    const struct run *run = entry_at(&runs, id);
    struct process_key key;

    if (run && run->address == in_file && run->module == thread->module && run->is_live)
        return id;
    key = (struct process_key){address | TARGET_AS_RUN, thread->process};
    published = bpf_map_lookup_elem(&targets, &key);
    id = published ? *published : 0;
    *recent = id;
    return id;
}

static __always_inline u32 next_run(struct thread *thread)
{
    u32 *id;

    if (!thread->runs.site_way)
        return run_at_address(thread);
    id = entry_at(&site_runs, thread->runs.site_way);
    return id ? *id : 0;
}

static __always_inline bool has_whole_memory(const struct registers *registers)
{
    return !registers->unknown_stores && registers->store_count <= MAX_PENDING_STORES;
}

/* False if it has not been compiled. */
static __always_inline bool begin_run(struct thread *thread)
{
    struct registers *registers = &thread->machine.now;
    struct run_state *state = &thread->runs;
    u32 id = next_run(thread);
    const struct run *run = entry_at(&runs, id);
    struct run_record *record;

    if (!run || !run->is_live)
        return false;
    if (!state->site_way)
        registers->value[R_BIAS] = state->address - run->address;
    thread->module = run->module;
    state->next_op = run->first_op;
    state->ops_left = run->length;
    if (registers->store_count > STORES_BEFORE_A_RUN && state->lookahead &&
        has_whole_memory(registers))
        move_stores_to_lines(thread);
    registers_copy(&thread->saved, registers);
    record = record_in_hand(state);
    record->run = id;
    run_begin(record, registers);
    return true;
}

static __always_inline void load_for_run(struct thread *thread, const struct recipe_op *op,
                                         u64 address, bool known)
{
    struct line *line = line_at_hand(address, thread->runs.lookahead);
    u64 value;

    if (line && address % LINE_BYTES + op->size <= LINE_BYTES && op->size <= sizeof value &&
        !machine_may_have_stored(&thread->machine, address, op->size)) {
        value = cut_to_size(*word_in(line, address), op->size);
    } else {
        known = known && load_ahead(thread, address, op->size);
        value = thread->loaded;
    }
    register_set(&thread->machine.now, op->dst, value, known);
}

static __always_inline void run_some_ops(struct thread *thread)
{
    struct run_state *state = &thread->runs;

#pragma nounroll
    for (u32 i = 0; i < OPS_AT_A_TIME && state->ops_left; i++) {
        const struct recipe_op *op = entry_at(&recipe_ops, state->next_op++);
        u64 left, right;
        bool known;

        state->ops_left--;
        if (!op)
            break;
        known = recipe_operands(&thread->machine.now, op, &left, &right);
        if (op->code == OP_REPORT)
            run_report(record_in_hand(state), left + right, known);
        else if (op->code == OP_LOAD)
            load_for_run(thread, op, left + right, known);
        else
            recipe_apply(&thread->machine, op, left, right, known);
    }
}

/*
 * A branch is the cheapest place for a site, so it gets one unless the runs after it have all they
 * need. A chain that is running out of room ends at a branch that is seldom passed, if it can.
 */
static __always_inline u64 doubts_about_branch(struct thread *thread, struct run *run)
{
    const struct registers *registers = &thread->machine.now;
    struct run_state *state = &thread->runs;
    u32 since_last_pass = state->count - run->last_pass;

    if (!state->lookahead)
        return UNKNOWN_WAY_ON | UNKNOWN_WITH_COMPANY;
    run->last_pass = state->count;
    if ((state->count > LONGEST_CHAIN / 2 || state->dirty_lines > LOOKAHEAD_LINES / 4) &&
        (since_last_pass > RUNS_TO_PAY_FOR_A_TRAP || state->count > LONGEST_CHAIN / 8 * 7))
        return UNKNOWN_WAY_ON;
    return (registers->known & GENERAL_REGISTERS) == GENERAL_REGISTERS &&
                   has_whole_memory(registers) && !state->is_out_of_lines
               ? 0
               : UNKNOWN_WAY_ON;
}

static __always_inline void keep_record(struct run_state *state, const struct run_record *record)
{
    state->event.word_count += RUN_RECORD_HEAD_WORDS + record->value_count;
}

/* Makes the run in hand part of the chain. */
static __always_inline void accept_run(struct thread *thread, const struct run *run)
{
    struct run_state *state = &thread->runs;
    struct run_record *record = record_in_hand(state);
    u32 *entry = chain_entry(state, state->count++);

    if (entry)
        *entry = record->run;
    state->site_way = state->retries = 0;
    state->address = thread->machine.now.value[R_TARGET];
    state->has_predicted |= run->predicts;
    state->unsent_accesses += run->access_count;
    if (!run->awaits_count)
        keep_record(state, record);
}

/* Works on the next run, and returns an enum run_outcome. It is then the thread's `last_run`. */
VERIFIED_ONCE int advance_chain(struct thread *thread)
{
    const struct registers *registers;
    struct run_record *record;
    struct run_state *state;
    struct run *run;

    if (!thread || (!thread->runs.ops_left && !begin_run(thread)))
        return RUN_IS_MISSING;
    run_some_ops(thread);
    state = &thread->runs;
    registers = &thread->machine.now;
    record = record_in_hand(state);
    state->last_run = record->run;
    run = entry_at(&runs, record->run);
    if (state->ops_left || !run)
        return RUN_GOES_ON;
    if (run->goes_on && (!register_known(registers, R_TARGET) || !register_known(registers, R_SP) ||
                         state->count >= (state->lookahead ? LONGEST_CHAIN : CHAINED_RUNS) - 2))
        record->unknown |= UNKNOWN_WAY_ON;
    if (run->predicts)
        record->unknown |= doubts_about_branch(thread, run);
    if (record->unknown)
        return RUN_IS_IN_DOUBT;
    accept_run(thread, run);
    return run->goes_on && !run->point && registers->value[R_SP] <= state->frame_slot &&
                   state->event.word_count < RUN_EVENT_WORDS
               ? RUN_GOES_ON
               : RUN_IS_NOTABLE;
}
