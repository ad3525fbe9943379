#include "analysis/measures.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>

#include "base/error.h"

static enum unit_kind kind_of_unit(const char *unit)
{
    if (!strcmp(unit, UNIT_NANOSECONDS))
        return UNIT_IS_TIME;
    return !strcmp(unit, UNIT_BYTES) ? UNIT_IS_BYTES : UNIT_IS_COUNT;
}

/* A sum and its parts share the period of the first part that has one. */
static int add_parts(struct measures *measures, const struct id_list *parts, struct measure *sum)
{
    sum->includes = 0;
    for (unsigned i = 0; i < parts->count; i++) {
        struct measure *part = measures_find(measures, id_list_at(parts, i));
        if (!part || part->includes != MEASURE_BIT(part->id))
            return -EBADMSG;
        sum->includes |= part->includes;
        sum->period = sum->period ?: part->period;
        part->period = part->period ?: sum->period;
    }
    return 0;
}

int measures_define(struct measures *measures, struct intern *strings,
                    const struct event_measure *definition)
{
    if (definition->id >= MEASURES_MAX)
        return -EBADMSG;
    struct measure measure = {
        .name = intern_printable(strings, definition->name),
        .unit = intern_printable(strings, definition->unit),
        .kind = kind_of_unit(definition->unit),
        .id = definition->id,
        .includes = MEASURE_BIT(definition->id),
        .period = definition->period,
        .has_waits = definition->id == MEASURE_OFF_CPU,
    };
    if (!measure.name || !measure.unit)
        return fail_memory();

    const struct measure *known = measures_find(measures, measure.id);
    if (known)
        return known->name == measure.name && known->unit == measure.unit ? 0 : -EBADMSG;
    if (definition->parts.count && add_parts(measures, &definition->parts, &measure))
        return -EBADMSG;
    if (vec_push(&measures->all, measure))
        return -ENOMEM;
    measures->place_by_id[measure.id] = measures->all.count;
    if (definition->is_default)
        measures->default_id = measure.id;
    return 0;
}

void measures_add_up(struct measures *measures)
{
    vec_each (sum, &measures->all)
        vec_each (part, &measures->all)
            if (part != sum && measure_includes(sum, part->id)) {
                amount_add(&sum->all, part->all);
                sum->has_waits |= part->has_waits;
            }
}

static int folded(char c)
{
    return c == '_' ? '-' : tolower((unsigned char)c);
}

/* Letter case and spaces around `typed` do not matter, and '-' is the same as '_'. */
static bool is_spelling_of(const char *typed, const char *name)
{
    static const char spaces[] = " \t\r\n";
    for (typed += strspn(typed, spaces); *name; name++, typed++)
        if (folded(*typed) != folded(*name))
            return false;
    return !typed[strspn(typed, spaces)];
}

int measures_choose(const struct measures *measures, const char *name, const char *trigger,
                    const struct measure **chosen)
{
    char known[ERROR_TEXT_MAX / 2] = "";
    vec_each (measure, &measures->all) {
        if (is_spelling_of(name, measure->name) ||
            (measure->id == MEASURE_SAMPLED && is_spelling_of(name, trigger))) {
            *chosen = measure;
            return 0;
        }
        size_t used = strlen(known);
        snprintf(known + used, sizeof known - used, "%s%s", used ? ", " : "", measure->name);
    }
    return fail(ESRCH, "the recording has no measure \"%.200s\". It has: %s.%s", name, known,
                is_spelling_of(name, wall_measure.name) ? " Record with --wall for that one." : "");
}
