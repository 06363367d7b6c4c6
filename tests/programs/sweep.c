/* Reads two arrays in turn, each once from its start to its end. */
#include "common.h"

#define LENGTH 20000

volatile long even[LENGTH], odd[LENGTH];

KEEP long sweep(void)
{
    long sum = 0;

    for (int i = 0; i < LENGTH; i++)
        sum += even[i] + odd[i];
    return sum;
}

int main(void)
{
    return (int)sweep();
}
