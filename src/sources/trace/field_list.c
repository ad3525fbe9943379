#include "sources/trace/field_list.h"

#include <ctype.h>
#include <stdio.h>

enum {
    STEM_MAX = FIELD_NAME_MAX - 8
};

static bool is_word(char c)
{
    return c == '_' || (isascii(c) && isalnum(c));
}

/* The metadata puts an underscore before every name, which makes keywords of these three. */
static bool is_taken(const struct field_list *list, const char *name)
{
    for (size_t i = 0; i < list->count; i++)
        if (!strcmp(list->names[i], name))
            return true;
    return !strcmp(name, "Bool") || !strcmp(name, "Complex") || !strcmp(name, "Imaginary");
}

void field_list_add(struct field_list *list, int type, const char *text, size_t length)
{
    char *name = list->names[list->count], *at = name;
    for (size_t i = 0; i < length && at - name < STEM_MAX - 1; i++) {
        if (is_word(text[i]) && at > name && !is_word(text[i - 1]))
            *at++ = '_';
        if (is_word(text[i]))
            *at++ = text[i];
    }
    at = stpcpy(at, at == name ? "field" : "");
    for (uint8_t number = 2; is_taken(list, name); number++)
        snprintf(at, FIELD_NAME_MAX - STEM_MAX, "_%u", number);
    list->types[list->count++] = type;
}

/* Where an argument ends, as the preprocessor finds it. */
static const char *argument_end(const char *at)
{
    int depth = 0;
    for (char quote = 0, before = 0; *at; before = *at++) {
        if (quote && *at == '\\' && at[1])
            at++;
        else if (quote && *at == quote)
            quote = 0;
        else if (!quote && (*at == '"' || (*at == '\'' && !isxdigit((unsigned char)before))))
            quote = *at;
        else if (!quote && !depth && (*at == ',' || *at == ')'))
            break;
        else if (!quote)
            depth += (*at == '(') - (*at == ')');
    }
    return at;
}

static void add_argument(struct field_list *list, int type, const char *text, const char *end)
{
    static const char named[] = "OWNPERF_NAMED(", blob[] = "ownperf_blob(";
    const char *inner = memmem(text, end - text, named, strlen(named));
    if (inner) {
        text = inner + strlen(named);
        end = text + strcspn(text, ",");
    } else if ((inner = memmem(text, end - text, blob, strlen(blob)))) {
        text = inner + strlen(blob);
        end = argument_end(text);
    }
    field_list_add(list, type, text, end - text);
}

bool field_list_add_arguments(struct field_list *list, uint64_t types, const char *arguments)
{
    int count = types ? (67 - __builtin_clzll(types)) / 4 : 0, typed = 0;
    for (const char *at = argument_end(arguments); *at; at = argument_end(at + 1))
        typed++;

    const char *end = argument_end(arguments);
    for (int i = count; i--;) {
        int type = (int)(types >> 4 * i & 15);
        if (!type || type >= TYPE_COUNT)
            return false;
        /* Where a macro stood for several arguments, no name is better than another's. */
        const char *text = typed == count ? end + 1 : end;
        end = typed == count ? argument_end(text) : end;
        add_argument(list, type, text, end);
    }
    return true;
}

void field_list_spell(const struct field_list *list, char text[FIELD_LIST_TEXT_MAX])
{
    *text = '\0';
    for (size_t i = 0; i < list->count; i++)
        text += sprintf(text, "%s%s:%s", i ? " " : "", field_kinds[list->types[i]].name,
                        list->names[i]);
}
