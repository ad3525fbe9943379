#include "base/patterns.h"

#include <fnmatch.h>
#include <regex.h>
#include <string.h>

#include "base/error.h"
#include "base/scope.h"

#define SPACE " \t\r\n"

enum {
    REPEATS_MAX = 4096,
    THREAD_NAME_LENGTH = 15
};

struct pattern {
    const char *glob; /* NULL: it is the regular expression */
    regex_t regex;
    bool excludes;
};

struct patterns {
    char *text;
    size_t count;
    struct pattern items[];
};

/* regcomp() writes every repetition out, so nested counts take it minutes and gigabytes. */
static bool repeats_too_much(const char *text)
{
    double product = 1;
    for (const char *at = text; (at = strchr(at, '{')); at++) {
        char *end;
        double least = (double)strtoul(at + 1, &end, 10);
        double most = *end == ',' ? (double)strtoul(end + 1, NULL, 10) : 0;
        product *= 1 + (least > most ? least : most);
    }
    /* X+ is written out as XX*, so it doubles whatever repetitions X has. */
    for (const char *at = text; *at && (at = strchr(at + 1, '+'));)
        product *= strchr(")+*?}", at[-1]) ? 2 : 1;
    return product > REPEATS_MAX;
}

/* Each of these two takes one item off the front of *rest. */
static int take_regex(struct pattern *item, char **rest)
{
    char *text = *rest + 1, *end = text;
    while ((end = strchr(end, '/')) && !strchr(",", end[1 + strspn(end + 1, SPACE)]))
        end++;
    if (!end)
        return fail(EINVAL, "the regular expression \"%.200s\" lacks its closing /", *rest);
    *end = '\0';
    *rest = end + 1;
    if (repeats_too_much(text))
        return fail(E2BIG, "the repetitions in /%.200s/ multiply to more than %d", text,
                    REPEATS_MAX);

    char why[128];
    int code = regcomp(&item->regex, text, REG_EXTENDED | REG_ICASE | REG_NOSUB);
    if (!code || code == REG_ESPACE)
        return code ? fail_memory() : 0;
    regerror(code, &item->regex, why, sizeof why);
    return fail(EINVAL, "/%.200s/ is not a regular expression: %s", text, why);
}

static int take_glob(struct pattern *item, char **rest)
{
    char *text = *rest, *end = strchrnul(text, ',');
    *rest = end + (*end != '\0');
    while (end > text && strchr(SPACE, end[-1]))
        end--;
    *end = '\0';
    item->glob = text;
    return *text ? 0 : fail(EINVAL, "a ! must be followed by the pattern to leave out");
}

static int take_items(struct patterns *patterns)
{
    for (char *rest = patterns->text; *(rest += strspn(rest, SPACE ","));) {
        struct pattern *item = &patterns->items[patterns->count];
        item->excludes = *rest == '!';
        rest += item->excludes;
        rest += strspn(rest, SPACE);
        int err = *rest == '/' ? take_regex(item, &rest) : take_glob(item, &rest);
        if (err)
            return err;
        patterns->count++;
    }
    return patterns->count ? 0 : fail(EINVAL, "the list of patterns is empty: \"*\" matches all");
}

int patterns_parse(const char *text, struct patterns **patterns)
{
    size_t most = 1;
    *patterns = NULL;
    text = text ?: "";
    if (strnlen(text, PATTERNS_TEXT_MAX) == PATTERNS_TEXT_MAX)
        return fail(E2BIG, "a list of patterns may be at most %d bytes long",
                    PATTERNS_TEXT_MAX - 1);
    for (const char *at = text; *at; at++)
        most += *at == ',';

    struct patterns *p = calloc(1, sizeof *p + most * sizeof *p->items);
    int err = p && (p->text = strdup(text)) ? take_items(p) : fail_memory();
    if (err)
        patterns_free(p);
    else
        *patterns = p;
    return err;
}

static bool item_matches(const struct pattern *item, const char *name, bool may_be_cut)
{
    if (!item->glob)
        return regexec(&item->regex, name, 0, NULL, 0) == 0;
    return !strcasecmp(item->glob, name) || !fnmatch(item->glob, name, FNM_CASEFOLD) ||
           (may_be_cut && !strncasecmp(item->glob, name, THREAD_NAME_LENGTH));
}

static bool match(const struct patterns *patterns, const char *name, bool may_be_cut)
{
    for (size_t i = patterns->count; i--;)
        if (item_matches(&patterns->items[i], name, may_be_cut))
            return !patterns->items[i].excludes;
    return patterns->items[0].excludes;
}

bool patterns_match(const struct patterns *patterns, const char *name)
{
    return match(patterns, name, false);
}

bool patterns_match_thread(const struct patterns *patterns, const char *name)
{
    return match(patterns, name, strlen(name) == THREAD_NAME_LENGTH);
}

void patterns_free(struct patterns *patterns)
{
    if (!patterns)
        return;
    for (size_t i = 0; i < patterns->count; i++)
        if (!patterns->items[i].glob)
            regfree(&patterns->items[i].regex);
    free(patterns->text);
    free(patterns);
}

int patterns_check(const char *text)
{
    struct patterns *patterns;
    int err = patterns_parse(text, &patterns);
    patterns_free(patterns);
    return err;
}
