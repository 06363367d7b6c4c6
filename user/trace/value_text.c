#include "user/trace/value_text.h"

#include "user/base/containers.h"
#include "user/base/memory.h"
#include "user/base/text.h"

#include <math.h>
#include <string.h>

static struct named_value value_of(enum value_kind kind, const char *text)
{
    return (struct named_value){.text = text, .kind = kind};
}

static struct named_value unreadable_at(u64 address)
{
    return value_of(VALUE_UNREADABLE, xasprintf("cannot read 0x%lx", address));
}

static struct named_value describe_string(const struct expression *expression,
                                          const struct raw_value *raw)
{
    size_t read = MIN(MIN(raw->length, sizeof raw->text), expression->longest_string ?: ~0UL);
    AUTO_FREE char *text = xstrndup(raw->text, read);

    if (!read)
        return raw->number ? unreadable_at(raw->number) : value_of(VALUE_SYMBOL, xstrdup("NULL"));
    return value_of(strlen(text) < read || read == expression->longest_string ? VALUE_STRING
                                                                              : VALUE_CUT_STRING,
                    text_printable(text));
}

/* With the fewest digits that still give the same number. */
static struct named_value describe_float(u64 bits, bool is_single)
{
    union {
        u64 bits;
        float single;
        double full;
    } number = {bits};
    double value = is_single ? number.single : number.full;
    char text[32];

    for (int digits = 6; digits <= 17; digits++) {
        snprintf(text, sizeof text, "%.*g", digits, value);
        if ((is_single ? strtof(text, nullptr) : strtod(text, nullptr)) == value)
            break;
    }
    return value_of(isfinite(value) ? VALUE_NUMBER : VALUE_SYMBOL, xstrdup(text));
}

static struct named_value describe_number(const struct expression *expression, u64 number)
{
    u32 unused = 64 - expression->bits;
    u64 value = (number + expression->constant) >> expression->first_bit << unused >> unused;
    const char *enumerator = expression->format == FORMAT_ENUMERATOR
                                 ? expression_enumerator(expression, value)
                                 : nullptr;

    if (enumerator)
        return value_of(VALUE_SYMBOL, text_printable(enumerator));
    switch (expression->format) {
    case FORMAT_FLOAT:
        return describe_float(value, expression->bits == 32);
    case FORMAT_BOOLEAN:
        return value_of(VALUE_BOOLEAN, xstrdup(value ? "true" : "false"));
    case FORMAT_POINTER:
        return value_of(VALUE_SYMBOL, value ? xasprintf("0x%lx", value) : xstrdup("NULL"));
    case FORMAT_HEXADECIMAL:
        return value_of(VALUE_SYMBOL, xasprintf("0x%lx", value));
    case FORMAT_SIGNED:
        return value_of(VALUE_NUMBER, xasprintf("%ld", (s64)(value << unused) >> unused));
    default:
        return value_of(VALUE_NUMBER, xasprintf("%lu", value));
    }
}

struct named_value describe_value(const struct expression *expression, const struct raw_value *raw)
{
    if (expression->why_not || raw->state == VALUE_NOT_SEEN)
        return value_of(VALUE_UNREADABLE, xstrdup(expression->why_not ?: "not seen"));
    if (raw->state == VALUE_FAULTED)
        return unreadable_at(raw->number);
    return expression->format == FORMAT_STRING ? describe_string(expression, raw)
                                               : describe_number(expression, raw->number);
}
