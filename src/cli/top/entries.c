#include "entries.h"

#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

static uint32_t hash_of(const char *bytes, size_t size)
{
    uint64_t hash = size;
    for (size_t at = 0; at < size; at += sizeof(uint64_t)) {
        uint64_t word = 0;
        if (size - at >= sizeof word)
            memcpy(&word, bytes + at, sizeof word);
        else
            memcpy(&word, bytes + at, size - at);
        hash = (hash ^ hash >> 29 ^ word) * UINT64_C(0x9e3779b97f4a7c15);
    }
    return hash >> 32;
}

/* The key's slot, or the free one where it would go. */
static struct entry **probe(const struct entries *t, const void *key, size_t size, uint32_t hash)
{
    for (size_t i = hash;; i++) {
        struct entry **slot = &t->slots[i & (t->slot_count - 1)], *e = *slot;
        if (!e || (e->hash == hash && e->size == size && !memcmp(e->key, key, size)))
            return slot;
    }
}

static bool grow(struct entries *t)
{
    size_t slot_count = t->slot_count ? 2 * t->slot_count : 64;
    struct entry **all = reallocarray(t->all, slot_count / 2, sizeof(struct entry *));
    if (!all)
        return false;
    t->all = all;
    struct entry **slots = calloc(slot_count, sizeof(struct entry *));
    if (!slots)
        return false;
    free(t->slots);
    t->slots = slots;
    t->slot_count = slot_count;
    for (size_t i = 0; i < t->count; i++)
        *probe(t, all[i]->key, all[i]->size, all[i]->hash) = all[i];
    return true;
}

struct entry *entries_get(struct entries *t, const void *key, size_t size)
{
    if (t->count >= t->slot_count / 2 && !grow(t))
        return NULL;
    uint32_t hash = hash_of(key, size);
    struct entry **slot = probe(t, key, size, hash);
    if (*slot)
        return *slot;

    struct entry *entry = malloc(sizeof *entry + size + 1);
    if (!entry)
        return NULL;
    *entry = (struct entry){.number = t->count, .hash = hash, .size = size};
    *(char *)mempcpy(entry->key, key, size) = '\0';
    t->all[t->count++] = *slot = entry;
    return entry;
}

void entries_free(struct entries *t)
{
    for (size_t i = 0; i < t->count; i++)
        free(t->all[i]);
    free(t->all);
    free(t->slots);
    *t = (struct entries){0};
}
