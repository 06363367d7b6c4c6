#pragma once

#include <Zydis/Zydis.h>

#define REPEAT_PREFIXES (ZYDIS_ATTRIB_HAS_REP | ZYDIS_ATTRIB_HAS_REPE | ZYDIS_ATTRIB_HAS_REPNE)

const ZydisDecoder *x86_decoder(void);
