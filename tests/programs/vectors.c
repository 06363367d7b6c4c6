/* Functions made of AVX instructions, on which a probe gives wrong results on some kernels. */
#include "common.h"

#include <immintrin.h>
#include <string.h>

_Alignas(32) char text[4096], copy[4096];

KEEP int count_in_block(const char *block, char wanted)
{
    __m256i equal =
        _mm256_cmpeq_epi8(_mm256_loadu_si256((const __m256i *)block), _mm256_set1_epi8(wanted));

    return __builtin_popcount(_mm256_movemask_epi8(equal));
}

int (*volatile counter)(const char *, char) = count_in_block;

KEEP __m256 scale(__m256 values)
{
    return _mm256_or_ps(_mm256_cmp_ps(values, _mm256_set1_ps(3), _CMP_GT_OQ),
                        _mm256_add_ps(values, values));
}

KEEP void *copies(size_t size)
{
    return memcpy(copy, text, size);
}

KEEP long survey(int round)
{
    long total = (long)strlen(text + round);

    for (int at = 0; at < 256; at += 32) {
        _mm256_storeu_ps((float *)(copy + at), scale(_mm256_set1_ps((float)(round + at))));
        total += counter(text + at, 'e') + copy[at + 2];
    }
    return total + ((char *)copies(100 + round))[round];
}

int main(void)
{
    long total = 0;

    for (int i = 0; i < 4095; i++)
        text[i] = (char)('a' + i * 7 % 26);
    for (int round = 0; round < 20; round++)
        total = total * 31 + survey(round) + count_in_block(text + round, 'a');
    printf("%ld\n", total);
    return 0;
}
