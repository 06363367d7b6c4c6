/* What a trap costs on this machine, measured on two instructions of fnbpf's own. */
#pragma once

#include "user/trace/session.h"

bool calibrate(struct session *session);
