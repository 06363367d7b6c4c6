/* Every name here is part of the file format. Names may be added, but none may change. */
#include "user/capture/schema.h"

#include "user/profile/event.h"

/* clang-format off */
#define MEMBER(member) (((RECORD *)0)->member)
#define TYPE_OF(member)                                                                            \
    _Generic(MEMBER(member), bool: FIELD_FLAG, double: FIELD_REAL, const char *: FIELD_TEXT,       \
             u8: FIELD_NUMBER, u16: FIELD_NUMBER, u32: FIELD_NUMBER, u64: FIELD_NUMBER,            \
             s64: FIELD_NUMBER, u64 *: FIELD_BYTES, const struct lock *: FIELD_LOCK,               \
             struct call_node *: FIELD_CONTEXT, const struct call_node *: FIELD_CONTEXT)
#define TYPED(column, member, field_type, merge, ...)                                              \
    {column, offsetof(RECORD, member), sizeof MEMBER(member), field_type,                          \
     .rule = MERGE_##merge, __VA_ARGS__}
#define NAMED(column, member, merge, ...) TYPED(column, member, TYPE_OF(member), merge, __VA_ARGS__)
#define FIELD(member, merge, ...) NAMED(#member, member, merge, __VA_ARGS__)
#define STACK(column, member, merge) TYPED(column, member, FIELD_STACK, merge)
#define LIST(name, member, of, merge) TYPED(name, member, FIELD_LIST, merge, .table = &(of))
#define OPTIONAL .is_optional = true
#define ONE_OF(...) .names = (const char *const[]){__VA_ARGS__, nullptr}
#define FIELDS(...) .size = sizeof(RECORD), .fields = (const struct field[]){__VA_ARGS__, {}}

#define ACCESS_FIELDS                                                                              \
    NAMED("reads", accesses.reads, SUM),                                                           \
    NAMED("read_bytes", accesses.read_bytes, SUM),                                                 \
    NAMED("writes", accesses.writes, SUM),                                                         \
    NAMED("write_bytes", accesses.write_bytes, SUM),                                               \
    NAMED("level_unknown", accesses.levels[LEVEL_UNKNOWN], SUM),                                   \
    NAMED("level_l1", accesses.levels[LEVEL_L1], SUM),                                             \
    NAMED("level_fill_buffer", accesses.levels[LEVEL_FILL_BUFFER], SUM),                           \
    NAMED("level_l2", accesses.levels[LEVEL_L2], SUM),                                             \
    NAMED("level_l3", accesses.levels[LEVEL_L3], SUM),                                             \
    NAMED("level_ram", accesses.levels[LEVEL_RAM], SUM),                                           \
    NAMED("level_remote", accesses.levels[LEVEL_REMOTE], SUM),                                     \
    NAMED("level_other", accesses.levels[LEVEL_OTHER], SUM),                                       \
    NAMED("timed_reads", accesses.timed_reads, SUM),                                               \
    NAMED("latency_cycles", accesses.latency_cycles, SUM)

/* Distinct bytes cannot be added up, so whoever merges these leaves them out afterwards. */
#define FOOTPRINT_FIELDS                                                                           \
    NAMED("footprint_bytes", footprint.bytes, FIRST),                                              \
    NAMED("footprint_lines", footprint.lines, FIRST),                                              \
    NAMED("footprint_pages", footprint.pages, FIRST),                                              \
    NAMED("accessed_bytes", footprint.accessed_bytes, FIRST),                                      \
    NAMED("read_after_write_bytes", footprint.read_after_write_bytes, FIRST),                      \
    NAMED("stack_bytes", footprint.stack_bytes, FIRST)

#define CODE_FIELDS FIELD(function, KEY), FIELD(module, KEY), FIELD(site, KEY)

#define RECORD struct { const char *text; }
static const struct table text_table = {FIELDS(FIELD(text, KEY))};
#undef RECORD

/* Calls */

#define RECORD struct latency_bucket
static const struct table latency_table = {FIELDS(NAMED("bucket", index, KEY), FIELD(count, SUM))};
#undef RECORD

#define RECORD struct call_node
const struct table context_table = {
    .owner_column = "context_id",
    .known_as = FIELD_CONTEXT,
    FIELDS(NAMED("parent_id", parent, KEY, OPTIONAL),
           CODE_FIELDS,
           FIELD(inlined, SAME, OPTIONAL),
           FIELD(offset, SAME),
           FIELD(pid, KEY),
           FIELD(tid, KEY),
           FIELD(calls, SUM),
           FIELD(unwound, SUM),
           FIELD(total_ns, SUM),
           FIELD(self_ns, SUM),
           FIELD(total_error_ns, SUM),
           FIELD(self_error_ns, SUM),
           FIELD(sampling_error_ns, SQUARES),
           FIELD(blocked_ns, SUM),
           FIELD(preempted_ns, SUM),
           FIELD(estimated, MAX),
           FIELD(counted, MIN),
           NAMED("is_recursive", recursive, KEY),
           FIELD(calls_min, SUM),
           FIELD(calls_max, SUM),
           FIELD(latency_error_ns, MAX),
           FIELD(timed_calls, SUM),
           FIELD(p50_ns, FIRST), /* these two are found again from the merged latencies */
           FIELD(p99_ns, FIRST),
           FIELD(max_ns, MAX),
           ACCESS_FIELDS,
           FOOTPRINT_FIELDS,
           LIST("latencies", latencies, latency_table, SUM))};
#undef RECORD

/* Memory */

#define RECORD struct object_field
static const struct table object_field_table = {
    FIELDS(FIELD(name, KEY), FIELD(offset, KEY), FIELD(size, KEY), ACCESS_FIELDS)};
#undef RECORD

#define RECORD struct offset_range
static const struct table range_table = {
    FIELDS(NAMED("start_offset", start, FIRST), NAMED("end_offset", end, FIRST))};
#undef RECORD

#define RECORD struct data_object
static const struct table object_table = {
    .owner_column = "object_id",
    FIELDS(FIELD(kind, KEY, ONE_OF("static", "heap", "stack", "tls", "mapping")),
           FIELD(name, KEY),
           FIELD(module, KEY, OPTIONAL),
           FIELD(size, MAX),
           FIELD(blocks, SUM),
           FIELD(allocated_bytes, SUM),
           ACCESS_FIELDS,
           FIELD(footprint_bytes, FIRST),
           NAMED("touched_bytes", touched.bytes, FIRST),
           NAMED("closed_gap", touched.closed_gap, FIRST),
           NAMED("span", touched.span, FIRST),
           NAMED("cell_size", touched.cell_size, FIRST),
           NAMED("cells", touched.cells, FIRST),
           LIST("object_ranges", touched.ranges, range_table, FIRST),
           LIST("object_fields", fields, object_field_table, SUM),
           LIST("allocation_frames", allocated_at, text_table, KEY))};
#undef RECORD

#define RECORD struct reading_instruction
static const struct table instruction_table = {
    FIELDS(CODE_FIELDS, FIELD(offset, KEY), ACCESS_FIELDS)};
#undef RECORD

#define RECORD struct ranked_footprint
static const struct table footprint_table = {
    FIELDS(NAMED("context_id", node, FIRST), FIELD(pid, FIRST), FIELD(tid, FIRST),
           FOOTPRINT_FIELDS)};
#undef RECORD

#define RECORD struct basic_block
static const struct table block_table = {
    FIELDS(CODE_FIELDS, FIELD(offset, KEY), FIELD(last_offset, KEY), FIELD(instructions, KEY),
           FIELD(count, SUM))};
#undef RECORD

#define RECORD struct line_counts
static const struct table line_table = {
    FIELDS(FIELD(file, KEY), NAMED("line", number, KEY), FIELD(function, FIRST), FIELD(module, KEY),
           FIELD(count, SUM), FIELD(instructions, SUM), ACCESS_FIELDS)};
#undef RECORD

#define RECORD struct unknown_access
static const struct table unknown_access_table = {
    FIELDS(CODE_FIELDS, FIELD(offset, KEY), FIELD(reason, KEY), FIELD(count, SUM))};
#undef RECORD

#define RECORD struct read_sample
static const struct table read_sample_table = {
    FIELDS(FIELD(time_ns, FIRST), FIELD(address, FIRST), FIELD(object, FIRST))};
#undef RECORD

/* Locks */

#define RECORD struct named_frame
static const struct table frame_table = {FIELDS(CODE_FIELDS)};
#undef RECORD

#define RECORD struct { struct named_frame *frames; }
static const struct table stack_table = {
    .owner_column = "stack_id",
    .known_as = FIELD_STACK,
    FIELDS(LIST("stack_frames", frames, frame_table, KEY))};
#undef RECORD

#define RECORD struct lock_user
static const struct table lock_user_table = {
    FIELDS(STACK("stack_id", stack, KEY), FIELD(is_release, KEY), FIELD(count, SUM), FIELD(ns, SUM),
           FIELD(preempted_ns, SUM), FIELD(blocked_ns, SUM))};
#undef RECORD

/* Only a name of its own says that two processes mean the same lock. */
static bool lock_has_no_name_of_its_own(const void *record)
{
    const struct lock *lock = record;

    return !lock->members && (!lock->name || lock->group);
}

/* No merged percentile is above the highest of its parts. */
#define SPREAD_FIELDS(spread)                                                                      \
    NAMED(#spread "_ns", spread.total_ns, SUM),                                                    \
    NAMED(#spread "_p50_ns", spread.p50_ns, MAX),                                                  \
    NAMED(#spread "_p99_ns", spread.p99_ns, MAX),                                                  \
    NAMED(#spread "_max_ns", spread.max_ns, MAX)

#define LOCK_TABLE(prefix)                                                                         \
    .owner_column = prefix "_id",                                                                  \
    .known_as = FIELD_LOCK,                                                                        \
    .is_never_merged = lock_has_no_name_of_its_own,                                                \
    FIELDS(FIELD(kind, KEY, ONE_OF("mutex", "rwlock")),                                            \
           FIELD(name, KEY, OPTIONAL),                                                             \
           NAMED("group_name", group, KEY, OPTIONAL),                                              \
           FIELD(pid, SAME),                                                                       \
           FIELD(address, SAME),                                                                   \
           FIELD(members, SUM),                                                                    \
           FIELD(is_shared, MAX),                                                                  \
           FIELD(estimated, MAX),                                                                  \
           FIELD(acquired, SUM),                                                                   \
           FIELD(contended, SUM),                                                                  \
           FIELD(released, SUM),                                                                   \
           FIELD(failed, SUM),                                                                     \
           SPREAD_FIELDS(wait),                                                                    \
           SPREAD_FIELDS(hold),                                                                    \
           LIST(prefix "_waiters", waiters, lock_user_table, SUM),                                 \
           LIST(prefix "_holders", holders, lock_user_table, SUM))

#define RECORD struct lock
static const struct table lock_table = {LOCK_TABLE("lock")};
static const struct table lock_group_table = {LOCK_TABLE("lock_group")};
#undef RECORD

#define RECORD struct finding_step
static const struct table step_table = {
    FIELDS(FIELD(pid, FIRST), FIELD(tid, FIRST),
           NAMED("held_lock_id", held, KEY, OPTIONAL), STACK("held_stack_id", held_stack, KEY),
           NAMED("lock_id", subject, KEY, OPTIONAL), STACK("stack_id", stack, KEY))};
#undef RECORD

static bool is_about_particular_threads(const void *record)
{
    return ((const struct finding *)record)->kind == FINDING_DEADLOCK;
}

#define RECORD struct finding
static const struct table finding_table = {
    .owner_column = "finding_id",
    .is_never_merged = is_about_particular_threads,
    FIELDS(FIELD(kind, KEY, ONE_OF("deadlock", "inversion", "foreign_unlock", "destroyed_held",
                                   "exited_holding", "possible_inversion", "owner_died",
                                   "blocked_holding")),
           FIELD(count, SUM),
           FIELD(ns, SUM),
           FIELD(doubt, KEY, OPTIONAL),
           LIST("finding_steps", steps, step_table, KEY))};
#undef RECORD

#define RECORD struct order_edge
static const struct table order_table = {
    FIELDS(NAMED("held", from, KEY), NAMED("taken", to, KEY), STACK("stack_id", stack, FIRST),
           FIELD(is_inverted, MAX))};
#undef RECORD

/* Single calls */

#define RECORD struct named_value
static const struct table value_table = {
    FIELDS(FIELD(name, FIRST), FIELD(text, FIRST),
           FIELD(kind, FIRST, ONE_OF("number", "boolean", "string", "cut_string", "symbol",
                                     "unreadable")))};
#undef RECORD

#define RECORD struct slow_node
static const struct table slow_node_table = {
    FIELDS(CODE_FIELDS, FIELD(depth, FIRST), FIELD(calls, FIRST), FIELD(total_ns, FIRST),
           FIELD(self_ns, FIRST), FIELD(typical_ns, FIRST))};
#undef RECORD

#define RECORD struct slow_wait
static const struct table slow_wait_table = {
    FIELDS(FIELD(system_call, FIRST, OPTIONAL), FIELD(lock, FIRST, OPTIONAL), FIELD(count, FIRST),
           FIELD(ns, FIRST))};
#undef RECORD

#define RECORD struct slow_call
static const struct table slow_call_table = {
    .owner_column = "call_id",
    FIELDS(FIELD(pid, FIRST),
           FIELD(tid, FIRST),
           FIELD(start_ns, FIRST),
           FIELD(duration_ns, FIRST),
           FIELD(blocked_ns, FIRST),
           FIELD(preempted_ns, FIRST),
           FIELD(typical_ns, FIRST),
           FIELD(estimated, FIRST),
           FIELD(tree_is_sampled, FIRST),
           FIELD(samples, FIRST),
           FIELD(culprit, FIRST),
           LIST("slow_nodes", tree, slow_node_table, FIRST),
           LIST("slow_waits", waits, slow_wait_table, FIRST),
           LIST("slow_arguments", arguments, value_table, FIRST))};
#undef RECORD

#define RECORD struct root_caller
static const struct table caller_table = {
    .owner_column = "caller_id",
    FIELDS(FIELD(root, KEY), FIELD(calls, SUM), FIELD(estimated, MAX),
           LIST("caller_frames", stack, frame_table, KEY))};
#undef RECORD

#define RECORD struct traced_thread
static const struct table thread_table = {
    .owner_column = "thread_id",
    FIELDS(FIELD(pid, KEY), FIELD(tid, KEY), FIELD(name, KEY), FIELD(creator, KEY),
           LIST("creation_frames", created_at, frame_table, KEY))};
#undef RECORD

/* The whole. A list comes after those that its records refer to. */

#define RECORD struct process_name
static const struct table process_table = {
    FIELDS(FIELD(pid, KEY), FIELD(inner_pid, KEY), FIELD(name, KEY))};
#undef RECORD

#define RECORD struct profile
const struct table trace_table = {
    FIELDS(FIELD(target_name, FIRST),
           FIELD(target_arguments, FIRST),
           FIELD(launched, FIRST),
           FIELD(pid, SAME),
           FIELD(duration_ns, SUM),
           FIELD(cycles_per_second, SAME),
           FIELD(complete, MIN),
           FIELD(lost_events, SUM),
           FIELD(budget, MAX),
           FIELD(overhead, MAX),
           FIELD(is_sampled, MAX),
           FIELD(is_lock_audit, MAX),
           NAMED("probe_sites", probes.sites, MAX),
           NAMED("probe_hits", probes.hits, SUM),
           NAMED("stepped_hits", probes.stepped_hits, SUM),
           NAMED("hit_ns", probes.hit_ns, MAX),
           NAMED("stepped_hit_ns", probes.stepped_hit_ns, MAX),
           NAMED("held_ns", probes.held_ns, SUM),
           NAMED("startup_ns", probes.startup_ns, MAX),
           FIELD(read_source, SAME, ONE_OF("off", "timer", "pebs", "ibs", "exact")),
           FIELD(has_footprints, MAX),
           FIELD(footprints_are_by_thread, MAX),
           NAMED("slower_ns", root_calls.slower_ns, SAME),
           NAMED("slower_count", root_calls.slower_count, SUM),
           ACCESS_FIELDS,
           LIST("notes", notes, text_table, SUM),
           LIST("processes", processes, process_table, SUM),
           LIST("contexts", nodes, context_table, SUM),
           LIST("objects", objects, object_table, SUM),
           LIST("instructions", instructions, instruction_table, SUM),
           LIST("read_samples", read_samples, read_sample_table, FIRST),
           LIST("footprints", footprints, footprint_table, FIRST),
           LIST("blocks", blocks, block_table, SUM),
           LIST("lines", lines, line_table, SUM),
           LIST("unknown_accesses", unknown_accesses, unknown_access_table, SUM),
           LIST("slow_calls", root_calls.slowest, slow_call_table, SUM),
           LIST("callers", root_calls.callers, caller_table, SUM),
           LIST("threads", root_calls.threads, thread_table, SUM),
           LIST("stacks", locks.stacks, stack_table, SUM),
           LIST("locks", locks.locks, lock_table, SUM),
           LIST("lock_groups", locks.groups, lock_group_table, SUM),
           LIST("findings", locks.findings, finding_table, SUM),
           LIST("lock_order", locks.order, order_table, SUM))};
#undef RECORD

/* Events */

#define RECORD struct event_log
const struct table event_log_table = {
    FIELDS(FIELD(count, SUM), LIST("event_strings", strings, text_table, SUM))};
#undef RECORD

/* Blocks know these by their position, so new ones go last. */
#define RECORD struct trace_event
const struct table event_table = {
    FIELDS(FIELD(kind, FIRST, ONE_OF("call", "return", "unwind", "read", "write", "lost",
                                     "context")),
           FIELD(time_ns, FIRST),
           FIELD(depth, FIRST),
           FIELD(context, FIRST),
           FIELD(function, FIRST),
           FIELD(site, FIRST),
           FIELD(duration_ns, FIRST),
           FIELD(ip, FIRST),
           FIELD(address, FIRST),
           FIELD(size, FIRST),
           FIELD(object, FIRST),
           FIELD(pid, FIRST),
           FIELD(tid, FIRST),
           FIELD(parent, FIRST),
           FIELD(has_mutex, FIRST),
           FIELD(has_result, FIRST),
           FIELD(mutex, FIRST),
           FIELD(mutex_name, FIRST, OPTIONAL),
           FIELD(result, FIRST),
           FIELD(count, FIRST),
           LIST("values", values, value_table, FIRST))};
#undef RECORD
/* clang-format on */
