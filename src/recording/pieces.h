/* A rotated recording: a directory of pieces, which are recordings that follow one another. It is
 * kept within a budget of bytes by removing the oldest.
 *
 * A piece is begun under a hidden name and removed under another, so all that can be seen opens. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/vec.h"
#include "recording/access.h"

enum {
    PIECE_NAME_MAX = 24,
    /* What a file or directory is taken to need beyond its bytes. */
    PIECE_FILE_COST = 4096,
};

struct piece {
    uint32_t number;
    uint64_t bytes;
};

struct pieces {
    int root;        /* not ours to close */
    uint64_t budget; /* 0: none */
    VEC(struct piece) older;
    uint64_t older_bytes;
    struct piece current;
    uint32_t first; /* the number that this run began with */
    struct access access;
    bool is_hidden; /* the current one */
};

/* List and measure the pieces that an earlier recording left. Numbers go on from theirs. */
int pieces_open(struct pieces *pieces, int root, uint64_t budget);
void pieces_close(struct pieces *pieces);

/* Begin the next piece, and return its directory. */
int pieces_begin(struct pieces *pieces);

/* Give the current piece its name, once it can be read. */
int pieces_reveal(struct pieces *pieces);

/* Remove older pieces until this many more bytes fit, or none is left. */
int pieces_make_room(struct pieces *pieces, uint64_t bytes);

/* Whether this entry of a directory is a piece, or the remains of one. */
bool pieces_own(const char *name);

void pieces_name(uint32_t number, char name[PIECE_NAME_MAX]);

struct piece_list {
    VEC(uint32_t) numbers; /* ascending */
};

int pieces_list(int root, struct piece_list *list);
void piece_list_free(struct piece_list *list);
