/* Names of templates and generics run to thousands of characters, with what matters at the end. */
#pragma once

#include <stddef.h>

enum {
    SHORT_NAME_FITS = 100,
    SHORT_NAME_MAX = 1024,
};

/* The name if it fits, or else a copy in `room` with as few levels of arguments replaced by `<...>`
 * as make it fit. */
const char *short_name(const char *name, char room[SHORT_NAME_MAX]);

/* The name without any arguments, as one would type it. It may be in `room`. */
const char *bare_name(const char *name, char room[SHORT_NAME_MAX]);

/* A report's row ends in "NAME  (MODULE)" or "NAME  (inlined, MODULE)". If `text` was copied from
 * one with this module, return the length of its name, and else the whole length. */
size_t length_without_module(const char *text, const char *module);
