#include "base/map.h"

#include <stdlib.h>
#include <string.h>

#include "base/error.h"

static int grow(struct map *map)
{
    struct map larger = {.size = map->size ? 2 * map->size : 64, .count = map->count};
    larger.slots = calloc(larger.size, sizeof *larger.slots);
    if (!larger.slots)
        return fail_memory();
    for (size_t i = 0; i < map->size; i++)
        if (map->slots[i].value)
            *map_probe(&larger, map->slots[i].key) = map->slots[i];
    free(map->slots);
    *map = larger;
    return 0;
}

int map_put(struct map *map, uint64_t key, uint64_t value)
{
    int err = 4 * map->count >= 3 * map->size ? grow(map) : 0;
    if (err)
        return err;
    struct map_slot *slot = map_probe(map, key);
    map->count += !slot->value;
    *slot = (struct map_slot){key, value};
    return 0;
}

void map_remove(struct map *map, uint64_t key)
{
    if (!map_get(map, key))
        return;

    /* Close the hole with each later entry of the run whose probe would stop at it. */
    size_t mask = map->size - 1, hole = map_probe(map, key) - map->slots;
    for (size_t i = (hole + 1) & mask; map->slots[i].value; i = (i + 1) & mask)
        if (((i - map_home(map, map->slots[i].key)) & mask) >= ((i - hole) & mask)) {
            map->slots[hole] = map->slots[i];
            hole = i;
        }
    map->slots[hole].value = 0;
    map->count--;
}

void map_clear(struct map *map)
{
    if (map->count)
        memset(map->slots, 0, map->size * sizeof *map->slots);
    map->count = 0;
}

void map_free(struct map *map)
{
    free(map->slots);
    *map = (struct map){0};
}
