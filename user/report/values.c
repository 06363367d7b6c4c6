#include "user/report/values.h"

#include "user/base/containers.h"
#include "user/base/memory.h"

#include <jansson.h>

static char *in_quotes(const char *text)
{
    json_t *string = json_string(text);
    char *quoted = json_dumps(string, JSON_ENCODE_ANY);

    json_decref(string);
    return quoted ?: xstrdup("null");
}

char *value_as_text(const struct named_value *value)
{
    static const char *const around[][2] = {
        [VALUE_NUMBER] = {"", ""},     [VALUE_BOOLEAN] = {"", ""},
        [VALUE_STRING] = {"\"", "\""}, [VALUE_CUT_STRING] = {"\"", "\"…"},
        [VALUE_SYMBOL] = {"", ""},     [VALUE_UNREADABLE] = {"<unreadable: ", ">"}};

    return concat(value->name, "=", around[value->kind][0], value->text, around[value->kind][1],
                  nullptr);
}

char *values_as_text(const struct named_value *values)
{
    char *text = xstrdup("");

    each (value, values) {
        AUTO_FREE char *one = value_as_text(value);

        text = reconcat(text, text, value == values ? "" : ", ", one, nullptr);
    }
    return text;
}

char *values_as_json(const struct named_value *values)
{
    char *text = xstrdup("{");

    each (value, values) {
        AUTO_FREE char *name = in_quotes(value->name), *quoted = in_quotes(value->text);
        const char *wrapper = value->kind == VALUE_UNREADABLE   ? "{\"unreadable\":"
                              : value->kind == VALUE_CUT_STRING ? "{\"starts_with\":"
                                                                : "";

        text = reconcat(text, text, value == values ? "" : ",", name, ":", wrapper,
                        value->kind <= VALUE_BOOLEAN ? value->text : quoted, *wrapper ? "}" : "",
                        nullptr);
    }
    return reconcat(text, text, "}", nullptr);
}
