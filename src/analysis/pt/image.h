/* The kernel's code and symbols, as a recording holds them. */
#pragma once

#include "analysis/pt_index.h"
#include "recording/pt_files.h"
#include "symbols/kernel.h"

/* Code that can be trusted. */
struct pt_section {
    uint64_t address, offset, size;
};

/* A zeroed one is empty. */
struct kernel_image {
    struct pt_file text;
    VEC(struct pt_section) sections; /* by address */
    struct kernel_symbols symbols;   /* with names that need no escaping anywhere */
    const char *wrong_file;          /* one that is not as it was recorded, or NULL */
};

/* What is damaged is left out. Call kernel_image_free() whether or not this succeeds. */
int kernel_image_load(struct kernel_image *image, const struct pt_index *index,
                      const char *directory);
void kernel_image_free(struct kernel_image *image);

/* NULL if they are not all there. */
const uint8_t *kernel_image_bytes(const struct kernel_image *image, uint64_t address, size_t size);
