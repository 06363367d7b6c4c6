/* Calls that go through the procedure linkage table or the global offset table, or a thunk. */
#pragma once

#include "user/binary/relocations.h"
#include "user/plan/x86.h"

/* The slot that the PLT stub at `address` jumps through, or nullptr. */
const struct relocation *stub_slot(struct binary *binary, u64 address);
/* The slot that a call or jump goes through, directly or by way of a stub, or nullptr. */
const struct relocation *linkage_slot(struct binary *binary, const struct instruction *instruction);

enum thunk_kind : u8 {
    THUNK_NONE,
    THUNK_INDIRECT,    /* a retpoline: goes where the register points */
    THUNK_RETURN,      /* stands in for a return */
    THUNK_OWN_ADDRESS, /* puts its return address in the register */
};

/* A few instructions that the compiler calls in place of one. They are no function. */
struct thunk {
    enum thunk_kind kind;
    u8 reg;
};

struct thunk thunk_at(const struct binary *binary, u64 address);
