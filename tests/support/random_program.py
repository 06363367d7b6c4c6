"""Writes C programs that call in every way they can, and that count their own calls."""

import random

FUNCTIONS = 24

PRELUDE = """
#include <setjmp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#ifdef __clang__
#define KEEP __attribute__((noinline, used))
#else
#define KEEP __attribute__((noipa))
#endif
typedef unsigned long word;
typedef word (*function)(word, word);
struct holder { word padding; function call; } holders[4];
long counts[%(n)d], inside, fuel;
function table[%(n)d], chosen;
volatile word sink;
jmp_buf escape;
char text[32] = "text";
word wide(function call, word a, word b, word c, word d, word e, word f, word g);
"""

MAIN = """
KEEP word wide(function call, word a, word b, word c, word d, word e, word f, word g)
{
    return call(a + b + c + d, e + f + g);
}

KEEP word root(word a)
{
    for (int i = 0; i < 6; i++)
        a = table[(a + i) %% 8](a, i);
    return %(ending)s;
}

int main(void)
{
    static volatile word sum, round;
    function all[] = {%(names)s};

    memcpy(table, all, sizeof all);
    for (int i = 0; i < 4; i++)
        holders[i].call = all[%(n)d - 1 - i];
    chosen = all[%(n)d - 1];
    for (round = 0; round < 120; round++) {
        inside = round %% 3 != 0;
        fuel = 300;
        if (!setjmp(escape))
            sum += inside ? root(round) : f0(round, 1) + f1(round, 2);
    }
    for (int i = 0; i < %(n)d; i++)
        printf("f%%d %%ld\\n", i, counts[i]);
    printf("sum %%lu\\n", sum %% 1000000);
    return 0;
}
"""


def _call(rng, index):
    """Calls go to later functions, or use up fuel, so that every program ends."""
    later = rng.randrange(index + 1, FUNCTIONS)
    tail = FUNCTIONS - index - 1
    return rng.choice([
        f"f{later}(a, b + 1)",
        f"f{later}(b, a)",
        f"table[{later}](a ^ b, b)",
        f"table[{index + 1} + a % {min(tail, 4)}](a, b)",
        f"(a & 4 ? f{later} : f{FUNCTIONS - 1})(a >> 1, b)",
        f"wide(f{later}, a, b, 1, 2, 3, a, b)",
        f"(fuel-- > 0 ? table[a % {FUNCTIONS}](a + 7, b) : a)",
        f"(fuel-- > 0 ? f{rng.randrange(index + 1)}(a * 3 + 1, b) / 3 : b)",
        "holders[b & 3].call(a, b)",
        "chosen(a, b)",
    ])


def _statement(rng, index, depth=0):
    def inner():
        return _statement(rng, index, depth + 1)

    def leaf():
        return FUNCTIONS - 1 - rng.randrange(4)

    simple = [
        lambda: f"a += {_call(rng, index)};",
        lambda: f"if (fuel-- > 0) {{ b ^= {_call(rng, index)}; a += {_call(rng, index)}; }}",
        lambda: f"b ^= f{leaf()}(a, b); b += f{leaf()}(b, a); a += {_call(rng, index)};",
        lambda: f"if (a % 3 == 0) return {_call(rng, index)};",
        lambda: f"chosen = table[{FUNCTIONS - 1} - (a & 3)];",
        lambda: f"holders[a & 3].call = f{leaf()};",
        lambda: "a += strlen(text);",
        lambda: "for (word i = a & 7; i; i--) sink += i;",
        lambda: "if (a % 499 == 5) longjmp(escape, 1);",
        lambda: "a = a * (word)6364136223846793005ULL + b, b = a >> sizeof a * 5;",
    ]
    nested = [
        lambda: f"if (a & {1 << rng.randrange(6)}) {{ {inner()} }} else {{ {inner()} }}",
        lambda: f"if (__builtin_expect(a % 7 == 0, 0)) {{ {inner()} }}",
        lambda: f"for (int i = 0; i < (int)(b & 3) && fuel-- > 0; i++) {{ {inner()} }}",
        lambda: "switch (a & 7) { %s }" % " ".join(
            f"case {case}: {{ {inner()} }} break;" for case in range(7)),
    ]
    return rng.choice(simple + nested * (depth == 0))()


def random_program(seed):
    rng = random.Random(seed)
    names = [f"f{index}" for index in range(FUNCTIONS)]
    ending = rng.choice(["a", "f3(a, a)", "chosen(a, a)", "f5(a, 1) + 1", "strlen(text + a % 2)"])
    values = {"n": FUNCTIONS, "names": ", ".join(names), "ending": ending}
    lines = [PRELUDE % values, *(f"KEEP word {name}(word, word);" for name in names)]
    for index, name in enumerate(names):
        is_leaf = index >= FUNCTIONS - 4
        body = ["if (a & 2) sink = b;"] * (index % 2) if is_leaf else [
            _statement(rng, index) for _ in range(rng.randrange(4))]
        result = "a + b" if is_leaf or rng.random() < 0.5 else _call(rng, index)
        lines.append(f"word {name}(word a, word b) {{ counts[{index}] += inside; "
                     f"{' '.join(body)} return {result}; }}")
    return "\n".join([*lines, MAIN % values])
