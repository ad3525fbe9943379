#include "recording/layouts.h"

#include <errno.h>

#include "recording/format1.h"

/* For a kind that only a later release knows, this has no name and no fields. */
static const struct event_class *class_of(unsigned kind)
{
    return &event_classes[kind < EVENT_KINDS ? kind : 0];
}

static struct layout undeclared_layout(unsigned kind)
{
    int count = kind == EVENT_LAYOUT ? 2 : format1_field_count(kind);
    return (struct layout){.is_defined = count >= 0, .known = count >= 0 ? count : 0};
}

void layouts_init(struct layouts *layouts)
{
    for (unsigned kind = 0; kind <= UINT8_MAX; kind++)
        layouts->of[kind] = undeclared_layout(kind);
    layouts->unknown_events = 0;
}

bool layout_declaration(enum event_kind kind, char types[LAYOUT_FIELDS_MAX + 1],
                        struct event *declaration)
{
    size_t count = 0;
    for (const struct field *f = class_of(kind)->fields; f->type; f++)
        types[count++] = (char)f->type;
    types[count] = '\0';
    *declaration = (struct event){EVENT_LAYOUT, .layout = {kind, types}};
    struct layout undeclared = undeclared_layout(kind);
    return !undeclared.is_defined || undeclared.known != count;
}

static bool declare(struct layouts *layouts, uint8_t kind, const char *types)
{
    if (kind == EVENT_LAYOUT || strlen(types) > LAYOUT_FIELDS_MAX ||
        types[strspn(types, FIELD_TYPES)])
        return false;
    struct layout layout = {.is_defined = true};
    for (const struct field *f = class_of(kind)->fields; f->type && *types;
         f++, types++, layout.known++)
        if (*types != (char)f->type)
            return false;
    strcpy(layout.unknown, types);
    layouts->of[kind] = layout;
    return true;
}

int layouts_next(struct layouts *layouts, struct cursor *in, struct event *event)
{
    while (cursor_left(in)) {
        uint8_t kind = *in->at;
        const struct layout *layout = &layouts->of[kind];
        if (!layout->is_defined)
            return -EBADMSG;
        event_decode_fields(in, event, class_of(kind), layout->known);
        for (const char *type = layout->unknown; *type; type++)
            field_skip(in, (enum field_type)(*type));
        if (in->overrun)
            return -EBADMSG;

        if (!class_of(kind)->name)
            layouts->unknown_events++;
        else if (kind != EVENT_LAYOUT)
            return 1;
        else if (!declare(layouts, event->layout.kind, event->layout.types))
            return -EBADMSG;
    }
    return 0;
}
