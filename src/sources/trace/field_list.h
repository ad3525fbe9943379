/* Naming a tracepoint's fields after the text of its arguments. */
#pragma once

#include "events/tracepoint.h"

struct field_list {
    size_t count;
    uint8_t types[SHAPE_FIELDS_MAX];
    char names[SHAPE_FIELDS_MAX][FIELD_NAME_MAX];
};

enum {
    FIELD_LIST_TEXT_MAX = SHAPE_FIELDS_MAX * (FIELD_NAME_MAX + 8)
};

/* Add a field whose name is made of the words of `text`, and differs from all before it. */
void field_list_add(struct field_list *list, int type, const char *text, size_t length);

/* Add those of a struct ownperf_inline_about. False if a type is unknown. */
bool field_list_add_arguments(struct field_list *list, uint64_t types, const char *arguments);

/* As EVENT_TRACEPOINT has them. */
void field_list_spell(const struct field_list *list, char text[FIELD_LIST_TEXT_MAX]);
