/* Copies a template to standard output, with each line `@NAME@` filled in from the option table. */
#include "user/base/containers.h"
#include "user/base/memory.h"
#include "user/base/text.h"
#include "user/cli/option_table.h"

#include <ctype.h>
#include <err.h>
#include <limits.h>
#include <string.h>

#define each_option(option)                                                                        \
    for (const struct argp_option *option = option_table; option->doc; option++)                   \
        if (option->name && !(option->flags & OPTION_HIDDEN))

#define each_subcommand(command)                                                                   \
    for (const struct subcommand *command = subcommands; command->name; command++)

static bool has_letter(const struct argp_option *option)
{
    return option->key < UCHAR_MAX && isalpha(option->key);
}

static bool needs_value(const struct argp_option *option)
{
    return option->arg && !(option->flags & OPTION_ARG_OPTIONAL);
}

/* The template's own function completes these. */
static const char *value_kind(const struct argp_option *option)
{
    return text_in_list(option->arg, "PID FUNC FILE PATH") ? option->arg : "OTHER";
}

static void put_roff(const char *text, size_t length)
{
    for (size_t i = 0; i < length; i++) {
        if (text[i] == '-' || text[i] == '\'')
            fputs(text[i] == '-' ? "\\-" : "\\(aq", stdout);
        else
            putchar(text[i]);
    }
}

static void man_lines(const char *before, const char *lines, const char *after)
{
    for (size_t length; *lines; lines += length + !!lines[length]) {
        length = strcspn(lines, "\n");
        fputs(before, stdout);
        put_roff(lines, length);
        fputs(after, stdout);
    }
}

static void man_title()
{
    puts(".TH FNBPF 1 \"" RELEASE_DATE "\" \"fnbpf " VERSION "\"");
}

static void man_synopsis()
{
    man_lines(".SY fnbpf\n", usage_lines, "\n.YS\n");
}

static void man_summary()
{
    man_lines("", tool_summary, "\n");
}

static void man_examples()
{
    man_lines("", example_lines, "\n");
}

static void man_commands()
{
    each_subcommand (command)
        printf(".TP\n.B %s\n%s.\n", command->name, command->purpose);
}

static void man_options()
{
    for (const struct argp_option *option = option_table; option->doc; option++) {
        AUTO_FREE char *description = option_description(option);

        if (!option->name)
            printf(".SS \"%.*s\"\n", (int)strlen(description) - 1, description);
        if (!option->name || option->flags & OPTION_HIDDEN)
            continue;
        fputs(".TP\n", stdout);
        if (has_letter(option))
            printf("\\fB\\-%c\\fR, ", option->key);
        printf("\\fB\\-\\-%s\\fR", option->name);
        if (option->arg)
            printf(needs_value(option) ? "=\\fI%s\\fR" : "[=\\fI%s\\fR]", option->arg);
        man_lines("\n", description, ".\n");
    }
}

static void bash_words()
{
    fputs("    local options='", stdout);
    each_option (option)
        printf(" --%s", option->name);
    fputs("'\n    local commands='", stdout);
    each_subcommand (command)
        printf(" %s", command->name);
    puts("'");
}

static void bash_values()
{
    each_option (option) {
        AUTO_FREE char *choices = option_choices(option);

        if (!needs_value(option))
            continue;
        fputs("    ", stdout);
        if (has_letter(option))
            printf("-%c | ", option->key);
        printf("--%s) kind=%s choices='%s' ;;\n", option->name, value_kind(option), choices ?: "");
    }
}

/* Its first sentence, between single quotes and with `special` characters escaped. */
static void put_hint(const char *text, const char *special)
{
    size_t length = (strstr(text, ". ") ?: strchr(text, '\0')) - text;

    for (size_t i = 0; i < length; i++) {
        if (text[i] == '\'')
            fputs("'\\''", stdout);
        else
            printf("%s%c", strchr(special, text[i]) ? "\\" : "", text[i]);
    }
}

static void zsh_option(const struct argp_option *option, const char *spelling)
{
    AUTO_FREE char *choices = option_choices(option);

    printf("    '*%s[", spelling);
    put_hint(option->doc, "[]");
    fputs("]", stdout);
    if (choices)
        printf(":%s:(%s)", option->arg, choices);
    else if (option->arg)
        printf(":%s%s:{_fnbpf_value %s}", needs_value(option) ? "" : ":", option->arg,
               value_kind(option));
    puts("'");
}

static void zsh_options()
{
    each_option (option) {
        AUTO_FREE char *name = xasprintf("--%s%s", option->name,
                                         needs_value(option) ? "="
                                         : option->arg       ? "=-"
                                                             : "");

        zsh_option(option, name);
        if (has_letter(option))
            zsh_option(option, (char[]){'-', (char)option->key, option->arg ? '+' : '\0', '\0'});
    }
}

static void zsh_commands()
{
    each_subcommand (command)
        printf("    '%s:%s'\n", command->name, command->purpose);
}

static void fish_options()
{
    each_subcommand (command)
        printf("complete -c fnbpf -n __fish_is_first_arg -a %s -d '%s'\n", command->name,
               command->purpose);
    each_option (option) {
        AUTO_FREE char *choices = option_choices(option);

        printf("complete -c fnbpf -n __fnbpf_has_no_command -l %s", option->name);
        if (has_letter(option))
            printf(" -s %c", option->key);
        if (choices)
            printf(" -x -a '%s'", choices);
        else if (needs_value(option))
            printf(" -x -a '(__fnbpf_value %s)'", value_kind(option));
        fputs(" -d '", stdout);
        put_hint(option->doc, "");
        puts("'");
    }
}

static void fill_in(const char *marker)
{
    static const struct {
        const char *marker;
        void (*write)();
    } parts[] = {{"@MAN_TITLE@\n", man_title},      {"@MAN_SYNOPSIS@\n", man_synopsis},
                 {"@MAN_SUMMARY@\n", man_summary},  {"@MAN_COMMANDS@\n", man_commands},
                 {"@MAN_OPTIONS@\n", man_options},  {"@MAN_EXAMPLES@\n", man_examples},
                 {"@BASH_WORDS@\n", bash_words},    {"@BASH_VALUES@\n", bash_values},
                 {"@ZSH_OPTIONS@\n", zsh_options},  {"@ZSH_COMMANDS@\n", zsh_commands},
                 {"@FISH_OPTIONS@\n", fish_options}};

    for (size_t i = 0; i < COUNT_OF(parts); i++) {
        if (!strcmp(marker, parts[i].marker)) {
            parts[i].write();
            return;
        }
    }
    errx(EXIT_FAILURE, "nothing is called %s", marker);
}

int main()
{
    AUTO_FREE char *line = nullptr;
    size_t size = 0;

    while (getline(&line, &size, stdin) > 0) {
        if (line[0] == '@')
            fill_in(line);
        else
            fputs(line, stdout);
    }
    return fflush(stdout) ? EXIT_FAILURE : EXIT_SUCCESS;
}
