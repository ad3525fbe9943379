/* How the unwinder gets at a process's machine code, where call-frame rules do not suffice. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Identifies a byte of code. Equal keys mean equal code, in whatever process and at whatever
 * address, so what is learnt from it can be cached under its key. */
struct code_key {
    uint64_t offset; /* grows with the address */
    uint32_t owner;  /* not 0 */
    uint32_t epoch;  /* 0 in a file. Other code may be rewritten, and gets new keys now and then. */
};

static inline bool code_keys_equal(struct code_key a, struct code_key b)
{
    return a.offset == b.offset && a.owner == b.owner && a.epoch == b.epoch;
}

/* A place in a table of `size` entries. Neighbouring instructions get different ones. */
static inline size_t code_key_slot(struct code_key key, size_t size)
{
    return (key.offset + key.offset / size * 37 + key.owner * UINT64_C(1021)) % size;
}

struct code_function {
    uint64_t start;   /* 0 if unknown */
    const char *name; /* "" if unknown */
    bool is_stub;     /* in the PLT, on the way to `name` */
};

struct code_source {
    /* False if there is no executable memory at the address. */
    bool (*identify)(struct code_source *self, uint64_t address, struct code_key *key);
    /* Returns how many bytes it could copy. */
    size_t (*read)(struct code_source *self, uint64_t address, uint8_t *out, size_t size);
    /* The function that holds the address. */
    struct code_function (*describe)(struct code_source *self, uint64_t address);
};
