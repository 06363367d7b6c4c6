/* Arguments as the reports show them. The caller frees the text. */
#pragma once

#include "user/profile/root_calls.h"

/* id=7 */
char *value_as_text(const struct named_value *value);
/* id=7, path="/a" */
char *values_as_text(const struct named_value *values);
/* {"id":7,"path":"/a"} */
char *values_as_json(const struct named_value *values);
