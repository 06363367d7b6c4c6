/* Reads BPF's event ring. */
#pragma once

#include "user/trace/session.h"

/* The ring buffer's callback. */
int handle_event(void *session, void *data, size_t size);
/* Takes only so many, so that requests and signals get their turn. Returns whether more wait. */
bool consume_events(struct session *session);
/* Losses that no later event of the same thread has reported. */
void announce_remaining_losses(struct session *session);
/* Defines the context for the reader of events, unless that has been done. */
void announce_context(struct session *session, u32 id);
void emit_event(const struct session *session, const struct trace_event *event);
