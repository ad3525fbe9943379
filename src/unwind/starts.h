/* Guessing where functions begin in a file's code that has neither symbols nor rules, so that a
 * report has a row for each. Being a guess, it is never used to find a caller. */
#pragma once

#include "unwind/code.h"

enum {
    STARTS_BLOCK_BYTES = 4096,
    STARTS_WINDOW_BYTES = 3 * STARTS_BLOCK_BYTES, /* a block, and one on either side */
    STARTS_SLOTS = 2039,                          /* only those in use take memory */
};

/* A cache and working memory. A zeroed one is empty. */
struct starts {
    struct starts_block {
        struct code_key key;
        uint8_t is_start[STARTS_BLOCK_BYTES / 8]; /* a bit for each byte */
    } blocks[STARTS_SLOTS];
    struct starts_window {
        uint8_t code[STARTS_WINDOW_BYTES];
        uint8_t marks[STARTS_WINDOW_BYTES];
        int16_t targets[STARTS_WINDOW_BYTES];       /* of the jump that begins at each byte */
        int16_t calls_up_to[STARTS_WINDOW_BYTES];   /* how many places so far are called */
        int16_t crossings[STARTS_WINDOW_BYTES + 1]; /* the change in how many jumps pass over */
    } window;
};

/* The likely start of the function that holds the address, or 0 if none is found. */
uint64_t starts_guess(struct starts *starts, struct code_source *source, uint64_t address);
