/* Finding the classes and functions around a line of Python source, by indentation. */
#include <ctype.h>
#include <stdio.h>

#include "collect/providers/cpython/codes.h"

enum {
    SCOPES_MAX = 32
};

struct scanner {
    const char *at;
    uint32_t line;
};

/* A `def` or a `class`. */
struct scope {
    const char *name;
    int length;
    size_t indent;
    bool is_function;
};

static void advance(struct scanner *s)
{
    s->line += *s->at++ == '\n';
}

static void skip_string(struct scanner *s)
{
    const char *opening = s->at;
    size_t quotes = opening[1] == *opening && opening[2] == *opening ? 3 : 1;
    for (s->at += quotes; *s->at && strncmp(s->at, opening, quotes) != 0; advance(s))
        if (*s->at == '\\' && s->at[1])
            advance(s);
    s->at += *s->at ? quotes : 0;
}

/* To the end of a logical line, which goes on within brackets and strings and after a backslash. */
static void skip_statement(struct scanner *s)
{
    for (int depth = 0; *s->at && (*s->at != '\n' || depth > 0);) {
        char c = *s->at;
        if (c == '#') {
            s->at += strcspn(s->at, "\n");
        } else if (c == '"' || c == '\'') {
            skip_string(s);
        } else {
            depth += (c == '(' || c == '[' || c == '{') - (c == ')' || c == ']' || c == '}');
            advance(s);
            s->at += c == '\\' && *s->at == '\r';
            if (c == '\\' && *s->at == '\n')
                advance(s);
        }
    }
}

static bool take_keyword(const char **at, const char *word)
{
    size_t length = strlen(word);
    if (strncmp(*at, word, length) != 0 || !isblank((unsigned char)(*at)[length]))
        return false;
    *at += length + strspn(*at + length, " \t");
    return true;
}

static bool read_scope(const char *at, struct scope *scope)
{
    take_keyword(&at, "async");
    scope->is_function = take_keyword(&at, "def");
    if (!scope->is_function && !take_keyword(&at, "class"))
        return false;
    scope->name = at;
    scope->length = (int)strcspn(at, " \t\r\n\\(:");
    return true;
}

static bool join(const struct scope *scopes, size_t count, const char *name, char *out)
{
    size_t used = 0;
    for (const struct scope *s = scopes; s < scopes + count && used < QUALIFIED_NAME_MAX; s++)
        used += snprintf(out + used, QUALIFIED_NAME_MAX - used, "%.*s.%s", s->length, s->name,
                         s->is_function ? "<locals>." : "");
    if (used + strlen(name) >= QUALIFIED_NAME_MAX)
        return false;
    strcpy(out + used, name);
    return true;
}

bool python_qualify(const char *source, const char *name, uint32_t first_line,
                    char qualified[QUALIFIED_NAME_MAX])
{
    struct scope scopes[SCOPES_MAX];
    size_t count = 0;
    for (struct scanner s = {source, 1}; *s.at; *s.at ? advance(&s) : (void)0) {
        struct scope scope = {.indent = strspn(s.at, " \t\f")};
        const char *statement = s.at += scope.indent;
        skip_statement(&s);
        if (strchr("#\r\n", *statement))
            continue;
        while (count && scopes[count - 1].indent >= scope.indent)
            count--;

        bool is_scope = read_scope(statement, &scope);
        /* A lambda or a comprehension has no statement of its own to check. Within a `def` or a
         * `class` statement it may belong to that scope or to the one around it. */
        if (s.line >= first_line && *name == '<')
            return !is_scope && join(scopes, count, name, qualified);
        /* A function's first line is that of its first decorator. */
        if (s.line >= first_line && *statement != '@')
            return is_scope && !strncmp(name, scope.name, scope.length) && !name[scope.length] &&
                   join(scopes, count, name, qualified);
        if (is_scope && count == SCOPES_MAX)
            return false;
        if (is_scope)
            scopes[count++] = scope;
    }
    return false;
}
