#pragma once

#include "user/trace/session.h"

/* Loads and calibrates the BPF programs, and makes an empty plan for them. */
bool session_load(struct session *session, bool use_classic_uprobes);
