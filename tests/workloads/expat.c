/* Parses a document with namespaces and attributes, through handlers. */
#include "workload.h"

#include <expat.h>
#include <string.h>

static char *text;
static size_t text_length;

static void set_up(int size)
{
    FILE *stream = open_memstream(&text, &text_length);

    fputs("<log xmlns:a='urn:a'>", stream);
    for (int i = 0; i < size; i++)
        fprintf(stream, "<a:entry n%d='%d' level='info'>line &lt;%d&gt;<!-- c --></a:entry>\n",
                i % 9, i, i);
    fputs("</log>", stream);
    fclose(stream);
}

static void on_element(void *total, const char *name, const char **attributes)
{
    *(long *)total += (long)strlen(name) + (attributes[0] != NULL);
}

static void on_text(void *total, const char *characters, int length)
{
    *(long *)total += length + characters[0];
}

long root(int round)
{
    XML_Parser parser = XML_ParserCreateNS(NULL, '|');
    long total = round;

    XML_SetHashSalt(parser, 1);
    XML_SetUserData(parser, &total);
    XML_SetStartElementHandler(parser, on_element);
    XML_SetCharacterDataHandler(parser, on_text);
    if (!XML_Parse(parser, text, (int)text_length, 1))
        abort();
    XML_ParserFree(parser);
    return total;
}
