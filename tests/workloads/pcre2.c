/* Compiles regular expressions and matches them against log lines. */
#include "workload.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

static int lines;

static void set_up(int size)
{
    lines = size;
}

long root(int round)
{
    static const char *const patterns[] = {"^(\\w+) (\\d{1,3})\\.(\\d+) \\[(?:info|warn)\\]",
                                           "(?i)USER-[a-f\\d]+|é+",
                                           "(?<word>\\b\\w{5,}\\b).*\\k<word>"};
    long found = 0;

    for (int p = 0; p < 3; p++) {
        PCRE2_SIZE offset;
        int error;
        pcre2_code *code = pcre2_compile((PCRE2_SPTR)patterns[p], PCRE2_ZERO_TERMINATED, PCRE2_UTF,
                                         &error, &offset, NULL);
        pcre2_match_data *match = pcre2_match_data_create_from_pattern(code, NULL);

        for (int i = 0; i < lines; i++) {
            char line[80];
            int length = snprintf(line, sizeof line, "host %d.%d [info] user-%x again again",
                                  i % 256, round, i * 7919);

            found += pcre2_match(code, (PCRE2_SPTR)line, length, 0, 0, match, NULL) > 0;
        }
        pcre2_match_data_free(match);
        pcre2_code_free(code);
    }
    return found;
}
