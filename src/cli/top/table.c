/* Adding the window's stacks up into rows. */
#include "table.h"

#include <stdlib.h>
#include <string.h>

struct counting {
    struct table *table;
    const struct query *query;
    const struct period *period;
    /* For each section, the entry of each of the period's names, once it has been looked up. */
    struct entry **found;
    uint64_t stamp; /* of the stack in hand, so that one which has a function twice counts once */
};

static bool count(struct counting *c, enum section section, uint32_t number, uint64_t weight,
                  bool is_self)
{
    const struct entry *name = c->period->names.all[number];
    struct entry **found = &c->found[(size_t)number * SECTIONS + section];
    if (!*found)
        *found = entries_get(&c->table->sections[section], name->key, name->size);
    struct entry *row = *found;
    if (!row)
        return false;
    row->label = row->label ?: name->label; /* the newest period comes first */
    row->self += is_self ? weight : 0;
    row->total += row->stamp == c->stamp ? 0 : weight;
    row->stamp = c->stamp;
    return true;
}

/* As in a report, a caller's self time is the function's own when called from there. */
static bool count_calls(struct counting *c, const struct entry *stack, uint32_t function)
{
    const uint32_t *functions = ((const struct stack_key *)stack->key)->functions;
    size_t depth = stack_depth(stack);
    for (size_t i = 0; i < depth; i++) {
        if (functions[i] != function)
            continue;
        if (!count(c, SECTION_MAIN, function, stack->self, i == 0))
            return false;
        if (i + 1 < depth && !count(c, SECTION_CALLERS, functions[i + 1], stack->self, i == 0))
            return false;
        if (i > 0 && !count(c, SECTION_CALLEES, functions[i - 1], stack->self, i == 1))
            return false;
    }
    return true;
}

static bool count_stack(struct counting *c, const struct entry *stack, uint32_t function)
{
    const struct stack_key *key = (const struct stack_key *)stack->key;
    c->stamp++;
    c->table->weight += stack->self;
    if (c->query->function)
        return count_calls(c, stack, function);
    if (c->query->by != BY_FUNCTION)
        return count(c, SECTION_MAIN, key->groups[c->query->by], stack->self, true);
    for (size_t i = 0; i < stack_depth(stack); i++)
        if (!count(c, SECTION_MAIN, key->functions[i], stack->self, i == 0))
            return false;
    return true;
}

/* UINT32_MAX if the period lacks it. */
static uint32_t number_of(const struct period *period, const char *name)
{
    for (size_t i = 0; name && i < period->names.count; i++)
        if (!strcmp(period->names.all[i]->key, name))
            return i;
    return UINT32_MAX;
}

static bool count_period(struct counting *c)
{
    const struct query *query = c->query;
    const struct period *period = c->period;
    uint32_t scope = number_of(period, query->scope), function = number_of(period, query->function);
    c->found = calloc(period->names.count * SECTIONS + 1, sizeof(struct entry *));
    bool good = c->found;
    for (size_t i = 0; good && i < period->stacks.count; i++) {
        const struct entry *stack = period->stacks.all[i];
        const struct stack_key *key = (const struct stack_key *)stack->key;
        if (query->measure == (key->is_off_cpu ? MEASURE_SAMPLED : MEASURE_OFF_CPU))
            continue;
        if (!query->scope || key->groups[query->scope_by] == scope)
            good = count_stack(c, stack, function);
    }
    free(c->found);
    return good;
}

static int heaviest_first(const void *left, const void *right, void *sorts_by_total)
{
    const struct entry *a = ((const struct row *)left)->entry;
    const struct entry *b = ((const struct row *)right)->entry;
    if (a->self != b->self && (!*(bool *)sorts_by_total || a->total == b->total))
        return a->self < b->self ? 1 : -1;
    if (a->total != b->total)
        return a->total < b->total ? 1 : -1;
    return strcmp(a->key, b->key);
}

static bool matches(const struct entry *entry, const char *filter)
{
    return strcasestr(entry->key, filter) || (entry->label && strcasestr(entry->label, filter));
}

static void list_section(struct table *table, const struct query *query, enum section section,
                         size_t most)
{
    const struct entries *entries = &table->sections[section];
    const char *filter = query->function && section == SECTION_MAIN ? "" : query->filter;
    struct row *heading = &table->rows[table->count], *rows = heading + 1;
    size_t count = 0;
    for (size_t i = 0; i < entries->count; i++)
        if (matches(entries->all[i], filter))
            rows[count++] = (struct row){section, .entry = entries->all[i]};
    bool sorts_by_total = query->sorts_by_total || query->function;
    qsort_r(rows, count, sizeof *rows, heaviest_first, &sorts_by_total);
    *heading = (struct row){section, .left_out = count > most ? count - most : 0};
    table->count += 1 + count - heading->left_out;
}

bool table_build(struct table *table, const struct window *window, const struct query *query,
                 size_t callers_max)
{
    table_free(table);
    table->is_count = window->newest && !window->newest->is_time;
    struct counting counting = {table, .query = query};
    for (counting.period = window->newest; counting.period;
         counting.period = counting.period->older)
        if (!count_period(&counting))
            return false;

    size_t most = SECTIONS;
    for (int section = 0; section < SECTIONS; section++)
        most += table->sections[section].count;
    if (!(table->rows = calloc(most, sizeof *table->rows)))
        return false;
    list_section(table, query, SECTION_MAIN, SIZE_MAX);
    if (query->function) {
        list_section(table, query, SECTION_CALLERS, callers_max);
        list_section(table, query, SECTION_CALLEES, SIZE_MAX);
    }
    return true;
}

void table_free(struct table *table)
{
    for (int section = 0; section < SECTIONS; section++)
        entries_free(&table->sections[section]);
    free(table->rows);
    *table = (struct table){0};
}
