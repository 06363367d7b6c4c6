/* Parses a document, queries it with XPath and writes it out again. */
#include "workload.h"

#include <libxml/parser.h>
#include <libxml/xpath.h>
#include <string.h>

static char *text;

/* libxml2 seeds its hash tables from the time, and that would change the call counts. */
time_t time(time_t *out)
{
    return out ? *out = 1 : 1;
}

static void set_up(int size)
{
    size_t length;
    FILE *stream = open_memstream(&text, &length);

    fputs("<?xml version='1.0'?><shop>", stream);
    for (int i = 0; i < size; i++)
        fprintf(stream,
                "<item id='%d' kind='k%d'><name>n%d &amp; co</name><price>%d</price></item>", i,
                i % 7, i, i * 37 % 100);
    fputs("</shop>", stream);
    fclose(stream);
    xmlInitParser();
}

long root(int round)
{
    xmlDoc *document = xmlReadMemory(text, (int)strlen(text), "shop.xml", NULL, 0);
    xmlXPathContext *context = xmlXPathNewContext(document);
    xmlXPathObject *result = xmlXPathEval(BAD_CAST "sum(//item[@kind='k3']/price)", context);
    long sum = (long)result->floatval + round;
    xmlChar *written;
    int length;

    xmlDocDumpMemory(document, &written, &length);
    xmlFree(written);
    xmlXPathFreeObject(result);
    xmlXPathFreeContext(context);
    xmlFreeDoc(document);
    return sum + length;
}
