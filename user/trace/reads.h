/* Turns samples into reads. */
#pragma once

#include "user/trace/session.h"
#include "user/trace/unwinder.h"

/* Fills in the read's part of `event`. False if the sample shows no certain read in the extent. */
bool record_sample(struct session *session, const struct sample_event *sample,
                   struct trace_event *event);
/* As above, once the sample's context is known. */
bool record_read(struct session *session, const struct sample_event *sample,
                 struct context_details *details, struct trace_event *event);
/* Removes the frames of calls that began between a sampled load and its interrupt. */
void rewind_to_load(struct session *session, const struct sample_event *sample,
                    struct stack_frame *frames);
