#pragma once

#include <Zydis/Zydis.h>

#define REPEAT_PREFIXES (ZYDIS_ATTRIB_HAS_REP | ZYDIS_ATTRIB_HAS_REPE | ZYDIS_ATTRIB_HAS_REPNE)

const ZydisDecoder *x86_decoder(bool is_32_bit);
/* That is how code learns its own address; in effect it is a push. */
bool x86_calls_next_instruction(const ZydisDecodedInstruction *decoded);
bool x86_is_system_call(const ZydisDecodedInstruction *decoded);
