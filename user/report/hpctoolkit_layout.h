/*
 * The structures of an HPCToolkit database, version 4.0, as its FORMATS.md lays them out. They are
 * little-endian, as the host is. A member that ends in _at is an offset in the file.
 */
#pragma once

#include "bpf/shared/types.h"

#define HPC_MAJOR_VERSION 4
#define HPC_ALIGNMENT 8

/* Each file starts with this, and then says where its sections are. */
struct hpc_header {
    [[gnu::nonstring]] char magic[10], format[4];
    u8 major, minor;
};

struct hpc_span {
    u64 size, at;
};

enum hpc_meta_section {
    HPC_GENERAL,
    HPC_ID_NAMES,
    HPC_METRICS,
    HPC_CONTEXTS,
    HPC_STRINGS,
    HPC_MODULES,
    HPC_FILES,
    HPC_FUNCTIONS,
    HPC_META_SECTIONS
};

enum hpc_profile_section {
    HPC_PROFILES,
    HPC_ID_TUPLES,
    HPC_PROFILE_SECTIONS
};

/* The start of most sections. Where one has a narrower count or stride, the bytes are the same. */
struct hpc_array {
    u64 at;
    u32 count, stride;
};

struct hpc_general {
    u64 title_at, description_at;
};

struct hpc_metrics {
    u64 metrics_at;
    u32 metric_count;
    u8 metric_size, instance_size, summary_size, gap;
    u64 scopes_at;
    u16 scope_count, scope_size;
    u32 padding;
};

struct hpc_metric {
    u64 name_at, instances_at, summaries_at;
    u16 instance_count, summary_count;
    u32 padding;
};

struct hpc_scope_instance {
    u64 scope_at, id;
};

struct hpc_summary {
    u64 scope_at, formula_at;
    u16 combine, id; /* 0: sum */
    u32 padding;
};

enum hpc_scope_type {
    HPC_SCOPE_EXECUTION = 2,
    HPC_SCOPE_TRANSITIVE = 3 /* by bit 0 of a context's `propagation` */
};

struct hpc_scope {
    u64 name_at, type;
};

/* A module or a source file. */
struct hpc_path {
    u64 flags, path_at;
};

struct hpc_function {
    u64 name_at, module_at, offset, file_at;
    u32 line, flags;
};

struct hpc_entry_points {
    u64 at;
    u16 count, stride;
    u32 padding;
};

#define HPC_APPLICATION_THREAD 2

struct hpc_entry_point {
    struct hpc_span children;
    u32 id, kind;
    u64 name_at;
};

#define HPC_HAS_FUNCTION 1
#define HPC_HAS_SOURCE_LINE 2
#define HPC_INSIDE_PARENT 0
#define HPC_CALLED_BY_PARENT 1
#define HPC_IS_FUNCTION 0
#define HPC_IS_LINE 2

struct hpc_context {
    struct hpc_span children;
    u32 id;
    u8 flags, relation, type, extra_words;
    u64 propagation;
};

struct hpc_function_context {
    struct hpc_context context;
    u64 function_at;
};

struct hpc_line_context {
    struct hpc_context context;
    u64 file_at, line;
};

/* The values of one profile by context, or of one context by metric. */
struct hpc_block {
    u64 value_count, values_at, index_count, indexes_at;
};

struct hpc_profile {
    struct hpc_block block;
    u64 id_tuple_at, is_summary;
};

struct hpc_id_tuple {
    u64 count; /* 1 */
    u16 kind, flags;
    u32 logical_id;
    u64 physical_id;
};

struct [[gnu::packed]] hpc_metric_value {
    u16 metric;
    double value;
};

struct [[gnu::packed]] hpc_context_index {
    u32 context;
    u64 first_value;
};

struct [[gnu::packed]] hpc_profile_value {
    u32 profile;
    double value;
};

struct [[gnu::packed]] hpc_metric_index {
    u16 metric;
    u64 first_value;
};
