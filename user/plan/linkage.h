/* Calls that go through the procedure linkage table or the global offset table. */
#pragma once

#include "user/binary/relocations.h"
#include "user/plan/x86.h"

/* The slot that the PLT stub at `address` jumps through, or NULL. */
const struct relocation *stub_slot(struct binary *binary, u64 address);
/* The slot that a call or jump goes through, directly or by way of a stub, or NULL. */
const struct relocation *linkage_slot(struct binary *binary, const struct instruction *instruction);
