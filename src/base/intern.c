#include "base/intern.h"

#include <libdeflate.h>
#include <stdbool.h>
#include <string.h>

#include "base/scope.h"
#include "base/text.h"

/* Leaves *key free if the text is not there. */
static const char *search(const struct intern *set, const char *text, size_t length, uint64_t *key)
{
    /* Strings with one checksum take the keys that follow it. */
    *key = (uint64_t)libdeflate_crc32(0, text, length) << 32;
    for (struct interned *found; (found = (void *)map_get(&set->by_hash, *key)); ++*key)
        if (strcmp(found->text, text) == 0)
            return found->text;
    return NULL;
}

const char *intern_find(const struct intern *set, const char *text)
{
    uint64_t key;
    return search(set, text, strlen(text), &key);
}

const char *intern(struct intern *set, const char *text)
{
    size_t length = strlen(text);
    uint64_t key;
    const char *known = search(set, text, length, &key);
    if (known)
        return known;

    scoped_free struct interned *copy = malloc(sizeof *copy + length + 1);
    if (!copy || vec_reserve(&set->all, set->all.count + 1) ||
        map_put(&set->by_hash, key, (uintptr_t)copy))
        return NULL;
    copy->number = set->all.count;
    memcpy(copy->text, text, length + 1);
    set->all.at[set->all.count++] = copy;
    return take_ptr(copy)->text;
}

static bool is_printable_ascii(const char *bytes)
{
    while (*bytes >= ' ' && *bytes <= '~')
        bytes++;
    return !*bytes;
}

const char *intern_printable(struct intern *set, const char *bytes)
{
    if (is_printable_ascii(bytes))
        return intern(set, bytes);
    scoped_free char *text = text_printable(bytes);
    return text ? intern(set, text) : NULL;
}

void intern_free(struct intern *set)
{
    vec_each (copy, &set->all)
        free(*copy);
    vec_free(&set->all);
    map_free(&set->by_hash);
}
