#include "base/vec.h"

#include <string.h>

#include "base/error.h"

int vec_grow(void *at, size_t *room, size_t wanted, size_t item_size)
{
    size_t more = *room + *room / 2 + 8;
    if (more < wanted)
        more = wanted;

    void *items;
    memcpy(&items, at, sizeof items);
    items = reallocarray(items, more, item_size);
    if (!items)
        return fail_memory();
    memcpy(at, &items, sizeof items);
    *room = more;
    return 0;
}
