#include "analysis/field_choice.h"

#include <fnmatch.h>
#include <inttypes.h>
#include <stdio.h>

#include "base/error.h"

#define SEPARATORS " \t\r\n,"

static bool is_separator(char c)
{
    return c && strchr(SEPARATORS, c);
}

/* End the value that begins at *at, and move *at past it. */
static const char *take_value(char **at)
{
    char *value = *at + strspn(*at, " \t");
    bool is_quoted = *value == '"';
    value += is_quoted;
    char *end = value + strcspn(value, is_quoted ? "\"" : SEPARATORS);
    *at = *end ? end + 1 : end;
    *end = '\0';
    return value;
}

/* Where the run of separators, or else of other characters, that ends at `end` begins. */
static char *run_before(const char *limit, char *end, bool of_separators)
{
    while (end > limit && is_separator(end[-1]) == of_separators)
        end--;
    return end;
}

int field_choice_parse(struct field_choice *choice, char *text, const char **name)
{
    char *at = text;
    *name = text;
    for (char *equals; (equals = strchr(at, '='));) {
        char *key_end = run_before(at, equals, true);
        char *key = run_before(at, key_end, false);
        char *words_end = run_before(at, key, true);
        if (key == key_end || (choice->terms.count && words_end > at))
            break;
        if (words_end == text)
            *name = "";
        else if (!choice->terms.count)
            *words_end = '\0';
        *key_end = '\0';
        at = equals + 1;
        if (vec_push(&choice->terms, (struct field_term){key, take_value(&at)}))
            return fail_memory();
    }
    if (at[strspn(at, SEPARATORS)])
        return fail(EINVAL,
                    "cannot read \"%.80s\" as a field and its value. Write them as in `request "
                    "id=7 path=\"/a b\"`.",
                    at + strspn(at, SEPARATORS));
    return 0;
}

static bool real_matches(int type, uint64_t bits, const char *wanted)
{
    union {
        uint64_t bits;
        float narrow;
        double wide;
    } real = {bits};
    char *end;
    double number = strtod(wanted, &end);
    if (end == wanted || *end)
        return false;
    return type == OWNPERF_INLINE_FLOAT ? real.narrow == (float)number : real.wide == number;
}

static bool matches_glob(const char *text, const char *wanted)
{
    return !strcasecmp(text, wanted) || !fnmatch(wanted, text, FNM_CASEFOLD);
}

static bool value_matches(int type, struct field_value value, const char *wanted)
{
    if (type == OWNPERF_INLINE_BLOB)
        return false;
    if (type == OWNPERF_INLINE_STRING)
        return matches_glob(value.data, wanted);
    if (type == OWNPERF_INLINE_FLOAT || type == OWNPERF_INLINE_DOUBLE)
        return real_matches(type, value.bits, wanted);

    char text[24];
    int unused_bits = 64 - 8 * field_kinds[type].size;
    if (!strncasecmp(wanted, "0x", 2))
        snprintf(text, sizeof text, "0x%" PRIx64, value.bits);
    else if (type <= OWNPERF_INLINE_S64)
        snprintf(text, sizeof text, "%" PRId64,
                 (int64_t)(value.bits << unused_bits) >> unused_bits);
    else
        snprintf(text, sizeof text, "%" PRIu64, value.bits);
    return matches_glob(text, wanted);
}

static bool has_wanted_value(const struct field_choice *choice, const char *key,
                             const struct traced *begin)
{
    const struct shape *shape = begin->shape;
    struct cursor in = cursor_over(begin->fields, begin->size);
    for (int i = 0; i < shape->own_count; i++) {
        struct field_value value = field_read(&in, shape->types[i]);
        if (strcasecmp(shape->names[i], key) != 0)
            continue;
        vec_each (term, &choice->terms)
            if (!strcasecmp(term->key, key) && value_matches(shape->types[i], value, term->value))
                return true;
    }
    return false;
}

bool field_choice_passes(const struct field_choice *choice, const struct traced *begin)
{
    vec_each (term, &choice->terms)
        if (!begin || !has_wanted_value(choice, term->key, begin))
            return false;
    return true;
}
