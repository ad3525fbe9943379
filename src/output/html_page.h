/* Writing the viewer's page with data in it, in the form that viewer/data.js describes: a
 * description in JSON, which goes straight out, and blocks that are gathered to be compressed. */
#pragma once

#include <stdint.h>
#include <stdio.h>

#include "analysis/measures.h"
#include "output/json_writer.h"

enum html_block {
    BLOCK_NUMBERS,
    BLOCK_TEXTS,
    BLOCK_BREAKDOWNS,
    HTML_BLOCKS
};

struct html_page {
    FILE *out;
    struct json_writer description; /* an open object */
    struct {
        FILE *out; /* a failure to write stays in it until html_page_finish() */
        char *bytes;
        size_t size;
    } blocks[HTML_BLOCKS];
};

/* `page` is zeroed. Free it after a failure too. */
int html_page_start(struct html_page *page, FILE *out);
int html_page_finish(struct html_page *page);
void html_page_free(struct html_page *page);

/* Add to BLOCK_NUMBERS. */
void html_put_number(struct html_page *page, uint64_t number);

/* Each adds an item to the array that is open in the description. */
void html_put_function(struct html_page *page, const char *name, const char *module, bool inlined);
void html_put_measure(struct html_page *page, const struct measure *measure);
