/* Reads BPF's event ring. */
#pragma once

#include "user/trace/session.h"

/* The ring buffer's callback. */
int handle_event(void *session, void *data, size_t size);
/* Takes only so many, so that requests and signals get their turn. Returns whether more wait. */
bool consume_events(struct session *session);
/* Losses that no later event of the same thread has reported. */
void announce_remaining_losses(struct session *session);
