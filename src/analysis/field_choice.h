/* Choosing spans by their fields, with text such as `request id=7 path="/cart*"`.
 *
 * A term is a key and a value. A span passes if each key that the terms name is a field of it, with
 * one of the values given for that key. Letter case never counts. */
#pragma once

#include "events/tracepoint.h"

struct field_term {
    const char *key, *value;
};

/* A zeroed one passes everything. Free its terms with vec_free(). */
struct field_choice {
    VEC(struct field_term) terms;
};

/* Cut `text`, which must outlive the choice, into terms. *name becomes what stands before them. */
int field_choice_parse(struct field_choice *choice, char *text, const char **name);

/* `begin` is a span's beginning, or NULL if that was lost. */
bool field_choice_passes(const struct field_choice *choice, const struct traced *begin);
