/* A file for reports that appear one after another, and may be watched meanwhile. */
#pragma once

#include <stdio.h>

/* Like fopen(path, "w"), but the file is emptied only by the first write, and one that this made is
 * removed again by fclose() if nothing was written. So a command that fails leaves the file as it
 * was. NULL, after a message, on failure. */
FILE *output_open(const char *path);
