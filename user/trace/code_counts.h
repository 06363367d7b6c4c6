/* The sums by instruction, basic block and source line. */
#pragma once

#include "user/trace/places.h"

/* Beside each of the profile's instructions. */
struct accessing_code {
    struct place place; /* of its last access */
    struct binary *binary;
};

struct code_key {
    struct binary *binary;
    u64 address;
};

struct code_counts {
    struct accessing_code *instructions;
    struct {
        struct code_key key;
        u32 value;
    } *index;
    struct {
        struct code_key key;
        u64 value;
    } *executions;
    struct {
        struct unknown_key {
            const char *reason;
            u64 instruction;
        } key;
        u64 value;
    } *unknown;
};

u32 add_accessing_code(struct session *session, struct code_counts *code, struct code_key key,
                       const char *callee);
void add_block(struct session *session, struct code_counts *code, struct binary *binary,
               struct basic_block block);
/* Left to the end, because it may have to load debug information. */
void code_counts_collect(struct session *session, struct code_counts *code);
void code_counts_destroy(struct code_counts *code);
