/* From the sites that programs describe to the recording's definitions. A "site" is a tracepoint's
 * place in the code. A "shape" is the name and fields of one kind of event that it writes. */
#include <stdio.h>

#include "sources/trace/field_list.h"
#include "sources/trace/source.h"

struct traced_site {
    struct site_record record;
    const char *name, *file, *arguments;
};

static bool read_site(const struct tracing *t, uint64_t offset, struct traced_site *site)
{
    const size_t fixed = offsetof(struct site_record, text);
    struct site_record *record = &site->record;
    ssize_t got = pread(t->sites_fd, record, sizeof *record, (off_t)offset);
    if (got < (ssize_t)fixed || record->number != offset / SITE_ALIGNMENT + 1 ||
        record->size < fixed || record->size > got || record->size % SITE_ALIGNMENT)
        return false;
    struct cursor in = cursor_over(record->text, record->size - fixed);
    site->name = cursor_string(&in);
    site->file = cursor_string(&in);
    site->arguments = cursor_string(&in);
    return !in.overrun && *site->arguments;
}

/* Returns the text's number, from 1, and whether it is new. 0 when out of memory. */
static uint32_t number_of(struct tracing *t, struct intern *set, const char *text, bool *is_new)
{
    size_t before = set->all.count;
    const char *copy = output_allocated(t->out, (void *)intern(set, text));
    *is_new = set->all.count > before;
    return copy ? intern_number(copy) + 1 : 0;
}

void shapes_list_sites(struct tracing *t, bool finally)
{
    uint64_t end = t->session->site_bytes;
    for (int gaps = finally ? 1 << 16 : 0; t->sites_listed < end && !t->out->error;) {
        struct traced_site site;
        if (!read_site(t, t->sites_listed, &site)) {
            if (!gaps--)
                return;
            t->sites_listed += SITE_ALIGNMENT;
            continue;
        }
        t->sites_listed += site.record.size;

        bool is_new;
        char text[sizeof site.record + 16];
        snprintf(text, sizeof text, "%u %s\n%s", site.record.line, site.name, site.file);
        if (number_of(t, &t->sites, text, &is_new) && is_new)
            EMIT(t->out, EVENT_SITE,
                 .site = {site.name, site.file, site.record.line,
                          (site.record.flags & OWNPERF_INLINE_SPAN) != 0});
    }
}

static void add_own_field(struct field_list *list, int type, const char *name)
{
    field_list_add(list, type, name, strlen(name));
}

static bool add_counters(const struct tracing *t, struct field_list *list, uint32_t tag,
                         char names[static sizeof t->session->counter_lists->names])
{
    const size_t size = sizeof t->session->counter_lists->names;
    add_own_field(list, OWNPERF_INLINE_U8, "counter_flags");
    if (!tag || tag > COUNTER_LISTS)
        return !tag;
    memcpy(names, t->session->counter_lists[tag - 1].names, size);
    names[size - 1] = '\0';
    int count = 0;
    for (const char *name = names, *end; (end = strchr(name, '\n')); name = end + 1) {
        if (++count > OWNPERF_EVENTS_MAX)
            return false;
        field_list_add(list, OWNPERF_INLINE_U64, name, end - name);
    }
    return true;
}

/* Equal shapes from any site or process share one definition. Those with other empty strings do
 * not, because babeltrace2 2.0 shows an empty string as the last value that the field had. */
static uint32_t define(struct tracing *t, struct event *event, uint16_t empty)
{
    __typeof__(event->tracepoint) *shape = &event->tracepoint;
    char text[sizeof(struct site_record) + FIELD_LIST_TEXT_MAX + sizeof(struct counter_list)];
    snprintf(text, sizeof text, "%u %u %zu %s%s\n%s", shape->phase, empty, strlen(shape->name),
             shape->name, shape->fields, shape->counters);
    bool is_new;
    shape->id = number_of(t, &t->definitions, text, &is_new);
    if (is_new && shape->id <= SHAPES_MAX)
        output_emit(t->out, event);
    return t->out->error || shape->id > SHAPES_MAX ? 0 : shape->id;
}

/* Of the event that a site writes where it stands. */
static enum phase first_phase(uint32_t flags)
{
    if (flags & OWNPERF_INLINE_SPAN_BEGIN)
        return PHASE_FLOW_BEGIN;
    if (flags & OWNPERF_INLINE_HAND_OVER)
        return PHASE_HAND_OVER;
    if (flags & OWNPERF_INLINE_TAKE_OVER)
        return PHASE_TAKE_OVER;
    if (flags & OWNPERF_INLINE_SPAN_END)
        return PHASE_FLOW_END;
    if (flags & OWNPERF_INLINE_VALUE)
        return PHASE_VALUE;
    return flags & OWNPERF_INLINE_SPAN ? PHASE_BEGIN : PHASE_POINT;
}

/* For the phases of flows and values. */
static bool has_fields_of(enum phase phase, uint64_t types)
{
    return phase == PHASE_FLOW_BEGIN || types == (phase == PHASE_VALUE ? OWNPERF_INLINE_DOUBLE : 0);
}

static uint32_t describe(struct tracing *t, const struct traced_site *site, uint16_t tag,
                         uint16_t empty)
{
    struct field_list list = {0};
    char fields[FIELD_LIST_TEXT_MAX], counters[sizeof t->session->counter_lists->names] = "";
    enum phase phase = tag & OWNPERF_INLINE_END ? PHASE_END : first_phase(site->record.flags);
    bool counted = site->record.flags & OWNPERF_INLINE_COUNTED && phase != PHASE_BEGIN;

    if (phase != PHASE_END && !field_list_add_arguments(&list, site->record.types, site->arguments))
        return 0;
    if (phase_is_of_flow(phase))
        add_own_field(&list, OWNPERF_INLINE_U64, "id");
    if (phase == PHASE_BEGIN || phase == PHASE_END)
        add_own_field(&list, OWNPERF_INLINE_U32, "span");
    if (phase == PHASE_END)
        add_own_field(&list, OWNPERF_INLINE_U64, "duration");
    /* Only a program that has overwritten its sites gets here. */
    if (phase > PHASE_END && (counted || !has_fields_of(phase, site->record.types)))
        return 0;
    if (counted && !add_counters(t, &list, tag & UINT8_MAX, counters))
        return 0;
    field_list_spell(&list, fields);
    struct event event = {EVENT_TRACEPOINT,
                          .tracepoint = {0, site->name, phase, counted, fields, counters}};
    return define(t, &event, empty);
}

uint32_t shapes_define(struct tracing *t, uint64_t key)
{
    struct traced_site site;
    uint32_t number = (uint32_t)key, id = 0;
    if (number && read_site(t, (uint64_t)(number - 1) * SITE_ALIGNMENT, &site))
        id = describe(t, &site, key >> 48, (uint16_t)(key >> 32));
    id = id ?: SHAPES_MAX + 1;
    output_failed(t->out, map_put(&t->shape_by_key, key, id));
    return id;
}
