#include "user/base/memory.h"
#include "user/base/text.h"
#include "user/cli/commands.h"

#include <string.h>

void say(const char *message)
{
    AUTO_FREE char *printable = text_printable(message);

    fprintf(stderr, "fnbpf: %s\n", printable);
}

int main(int argc, char **argv)
{
    static int (*const commands[])(const struct options *,
                                   struct error *) = {[COMMAND_TRACE] = command_trace,
                                                      [COMMAND_REPORT] = command_report,
                                                      [COMMAND_LIST] = command_list,
                                                      [COMMAND_DOCTOR] = command_doctor};
    struct error error = {""};
    struct options options;
    int status;

    if (argc > 2 && !strcmp(argv[1], "complete-function"))
        return complete_function(argv[2], argv + 3);
    options_parse(&options, argc, argv);
    status = commands[options.command](&options, &error);
    if (error.message[0])
        say(error.message);
    options_destroy(&options);
    return status;
}
