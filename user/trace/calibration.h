/* What a trap costs on this machine, measured on two instructions of fnbpf's own. */
#pragma once

#include "user/trace/session.h"

bool calibration_attach(struct session *session);
void calibrate(struct session *session);
