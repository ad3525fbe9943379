#include "analysis/short_name.h"

#include <stdbool.h>
#include <string.h>

enum {
    LEVELS_MAX = 4
};

/* The length of what must be taken whole, since its angle brackets are none. */
static size_t token_length(const char *at)
{
    static const char keyword[] = "operator";
    size_t length = sizeof keyword - 1;
    if (!strncmp(at, keyword, length))
        return length + strspn(at + length, "<=>-");
    return at[0] == '-' && at[1] == '>' ? 2 : 1;
}

/* Keep so many levels of arguments, and put `mark` for each list below them. Rust's
 * `<Type as Trait>::method` begins with a bracket that holds no arguments. False if the brackets
 * do not pair, or there is no room. */
static bool elide(const char *name, int levels, const char *mark, char room[SHORT_NAME_MAX])
{
    size_t used = 0;
    int depth = 0, uncounted = 0;
    for (const char *at = name, *next; *at; at = next) {
        next = at + token_length(at);
        uncounted |= at == name && *at == '<';
        depth += *at == '<';
        bool hidden = depth - uncounted > levels;
        bool begins = *at == '<' && depth - uncounted == levels + 1;
        size_t length = begins ? strlen(mark) : hidden ? 0 : (size_t)(next - at);
        depth -= *at == '>';
        uncounted &= depth > 0;
        if (depth < 0 || used + length >= SHORT_NAME_MAX)
            return false;
        memcpy(room + used, begins ? mark : at, length);
        used += length;
    }
    room[used] = '\0';
    return depth == 0;
}

const char *short_name(const char *name, char room[SHORT_NAME_MAX])
{
    if (strlen(name) <= SHORT_NAME_FITS)
        return name;
    for (int levels = LEVELS_MAX; levels >= 0; levels--)
        if (elide(name, levels, "<...>", room) && (!levels || strlen(room) <= SHORT_NAME_FITS))
            return room;
    return name;
}

const char *bare_name(const char *name, char room[SHORT_NAME_MAX])
{
    return elide(name, 0, "", room) ? room : name;
}

/* Shorten *length by `end`, if that much of the text ends with it. */
static bool cut_end(const char *text, size_t *length, const char *end)
{
    size_t size = strlen(end);
    if (size > *length || memcmp(text + *length - size, end, size) != 0)
        return false;
    *length -= size;
    return true;
}

size_t length_without_module(const char *text, const char *module)
{
    size_t length = strlen(text);
    if (!cut_end(text, &length, ")") || !cut_end(text, &length, module))
        return strlen(text);
    cut_end(text, &length, "inlined, ");
    if (!cut_end(text, &length, " ("))
        return strlen(text);
    cut_end(text, &length, " ");
    return length;
}
