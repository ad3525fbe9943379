/* The viewer's page with data in it, in the form that viewer/data.js describes. */
#pragma once

#include <stdint.h>
#include <stdio.h>

#include "base/vec.h"
#include "output/json.h"

/* A zeroed one is empty. A failure sticks in `error`. */
struct html_bytes {
    VEC(uint8_t) bytes;
    int error;
};

/* Seven bits to a byte, the lowest first. */
void html_put_number(struct html_bytes *to, uint64_t number);
void html_put_line(struct html_bytes *to, const char *text);
void html_bytes_free(struct html_bytes *bytes);

/* `description` may be NULL for want of memory. */
int html_write_page(const json_t *description, const struct html_bytes *numbers,
                    const struct html_bytes *texts, FILE *out);
