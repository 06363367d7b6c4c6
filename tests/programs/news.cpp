/* As heap.c, for C++. */
#include "scan.h"

#include <memory>
#include <string>
#include <vector>

struct Record {
    char bytes[512];
};

struct alignas(256) Aligned {
    char bytes[512];
};

static volatile size_t too_much = ~0UL / 4;

KEEP static Record *by_new()
{
    return new Record();
}

KEEP static char *by_new_array(size_t size)
{
    return new char[size];
}

KEEP static Aligned *by_aligned_new()
{
    return new Aligned();
}

KEEP static Record *by_nothrow_new()
{
    return new (std::nothrow) Record();
}

KEEP static void by_vector(std::vector<long> &numbers)
{
    for (long i = 0; i < 100; i++)
        numbers.push_back(i);
}

KEEP static void by_string(std::string &text)
{
    text.append(500, 'x');
    sink = 0;
}

int main()
{
    std::vector<long> numbers;
    std::string text;

    delete static_cast<Record *>(SHOW(by_new));
    try {
        delete[] by_new_array(too_much);
    } catch (const std::bad_alloc &) {
        delete[] static_cast<char *>(SHOW(by_new_array, sizeof(Record)));
    }
    delete static_cast<Aligned *>(SHOW(by_aligned_new));
    delete static_cast<Record *>(SHOW(by_nothrow_new));
    by_vector(numbers);
    show("by_vector", numbers.data());
    by_string(text);
    show("by_string", &text[0]);
}
