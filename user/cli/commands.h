#pragma once

#include "user/cli/options.h"

/* Each returns the exit status, and fills `error` if there is something to say. */
int command_trace(const struct options *options, struct error *error);
int command_report(const struct options *options, struct error *error);
int command_list(const struct options *options, struct error *error);
int command_doctor(const struct options *options, struct error *error);

/* For the shells: prints the functions that begin so, in the target that a command line names. */
int complete_function(const char *beginning, char **words);

/* One line on standard error. */
void say(const char *message);
