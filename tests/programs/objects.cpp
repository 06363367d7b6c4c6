// Virtual calls, exceptions and callbacks from the C++ runtime. Every root is called 10 times.
#include "common.h"

#include <mutex>
#include <ostream>
#include <stdexcept>
#include <vector>

namespace geometry
{
struct Shape {
    virtual int area(int scale) const = 0;
    virtual ~Shape() = default;
};

struct Square : Shape {
    KEEP int area(int scale) const override
    {
        return scale * scale;
    }
};

struct Line : Shape {
    KEEP int area(int) const override
    {
        return 0;
    }
};

KEEP int total(Shape *const *shapes, int count)
{
    int sum = 0;

    for (int i = 0; i < count; i++)
        sum += shapes[i]->area(i);
    return sum;
}
} // namespace geometry

extern "C" {
KEEP void clean_up()
{
    sink = 1;
}

KEEP void recover()
{
    sink = 2;
}

KEEP void thrower(int x)
{
    if (x % 2)
        throw std::runtime_error("odd");
}

KEEP int guarded(int x)
{
    struct Guard {
        __attribute__((always_inline)) ~Guard()
        {
            clean_up();
        }
    } guard;

    thrower(x);
    return x;
}

KEEP int catches(int x)
{
    try {
        x = guarded(x);
    } catch (const std::exception &) {
        recover();
    }
    return x + 1;
}

KEEP int throws_out(int x)
{
    return guarded(x) + 1;
}

KEEP int stranger(int x)
{
    volatile char padding[512] = {0};

    return guarded(x * 2) + padding[0];
}

KEEP int once(int x)
{
    std::once_flag flag;

    std::call_once(flag, recover);
    return x;
}
}

struct Counter : std::streambuf {
    KEEP int overflow(int character) override
    {
        sink = character;
        return character;
    }
};

extern "C" KEEP void streams(std::ostream &out)
{
    out << "four" << 12;
    sink = 0;
}

int main()
{
    geometry::Square square;
    geometry::Line line;
    geometry::Shape *shapes[] = {&square, &line, &square};
    Counter counter;
    std::ostream out(&counter);
    int caught = 0;

    for (int i = 0; i < 10; i++) {
        sink = geometry::total(shapes, 3) + catches(i) + once(i);
        try {
            throws_out(i);
        } catch (const std::exception &) {
            caught++;
        }
        stranger(i);
        streams(out);
    }
    printf("caught %d\n", caught);
    return 0;
}
