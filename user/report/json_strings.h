#pragma once

/* Remembers strings by address, which suits a profile's: they are few and often repeated. */
struct json_strings {
    const char *key;
    char *value;
};

/* The text in quotes, or `null`. */
const char *json_quoted(struct json_strings **cache, const char *text);
void json_strings_destroy(struct json_strings *cache);
