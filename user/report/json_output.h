/* Shared by the parts of the JSON report. */
#pragma once

#include "user/report/json_strings.h"
#include "user/report/report.h"

struct json {
    FILE *out;
    const struct profile *profile;
    struct json_strings *strings;
};

static inline const char *quoted(struct json *json, const char *text)
{
    return json_quoted(&json->strings, text);
}

static inline const char *boolean(bool value)
{
    return value ? "true" : "false";
}

static inline const char *separator(const void *item, const void *first)
{
    return item == first ? "\n" : ",\n";
}

/* Each of these writes members of the object that is open, each with a comma before it. */
void write_node_memory(struct json *json, const struct call_node *node);
void write_memory(struct json *json);
void write_locks(struct json *json);
