/* Reads some fields of its variables, as often as its argument says. Others are never read. */
#include "common.h"

#define ENTRIES 512

struct Empty {
};

struct Base {
    int id;
    char mark = 0; /* such a base lets the next member into its padding */
};

struct Point {
    short x, y;
};

struct Entry : Empty, Base {
    char in_padding;
    long key, never;
    struct {
        Point corners[2][2];
    } box;
    union {
        int number;
        float ratio;
    };
    unsigned low : 3, middle : 5, high : 8;
    char text[10];
};

Entry table[ENTRIES];
static __thread Point cursor;
namespace space
{
Point origin;
}

template <typename T> static inline __attribute__((always_inline)) long peek(const T &value)
{
    return *(const volatile T *)&value;
}

extern "C" KEEP long look(long rounds)
{
    static Point inner;
    long sum = 0;

    for (long i = 0; i < rounds; i++) {
        const Entry &entry = table[i % ENTRIES];

        sum += peek(entry.id) + peek(entry.in_padding) + peek(entry.key) +
               peek(entry.box.corners[1][i % 2].y) + peek(entry.number) + peek(entry.text[i % 10]);
        sum += peek(((const char *)&entry.number)[4]) + peek(((const char *)&entry.number)[5]);
        sum += peek(cursor.y) + peek(space::origin.x) + peek(inner.y);
    }
    return sum;
}

int main(int, char **arguments)
{
    sink = look(atol(arguments[1]));
    return 0;
}
