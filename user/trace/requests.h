/* Answers what BPF asks for. */
#pragma once

#include "user/trace/session.h"

/* The ring buffer's callback. */
int queue_request(void *session, void *data, size_t size);
void answer_requests(struct session *session);
/* The value that BPF's table of targets has, or will have, for an indirect call from `point`. */
u32 resolve_target(struct session *session, struct process *process, u32 point, u64 address);
/* A process that does not wait may finish loading before the loader's hook is in. */
bool catch_up_with_loaders(struct session *session);
