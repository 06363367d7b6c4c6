#include "user/report/json_strings.h"

#include "user/base/containers.h"

#include <jansson.h>

const char *json_quoted(struct json_strings **cache, const char *text)
{
    char *quoted = text ? hmget(*cache, text) : "null";

    if (!quoted) {
        json_t *string = json_string(text);

        quoted = json_dumps(string, JSON_ENCODE_ANY);
        json_decref(string);
        hmput(*cache, text, quoted);
    }
    return quoted ?: "null";
}

void json_strings_destroy(struct json_strings *cache)
{
    for (ptrdiff_t i = 0; i < hmlen(cache); i++)
        free(cache[i].value);
    hmfree(cache);
}
