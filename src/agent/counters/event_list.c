/* A list of events: "a, pmu/b=1,c=2/, {d,e}:u". A line break serves as a comma. */
#include "agent/counters/event.h"
#include "agent/counters/words.h"
#include "base/scope.h"

enum {
    LIST_MAX = OWNPERF_EVENTS_MAX * (EVENT_NAME_MAX + 8)
};

struct list {
    const struct vendor_names *vendor;
    struct named_event *at;
    size_t count;
    unsigned braces;
};

/* The length of the first item. Commas between slashes or braces are part of it. */
static size_t item_length(const char *text)
{
    bool slashes = false, braces = false;
    size_t length = 0;
    for (; text[length] && (slashes || braces || !strchr(",\n", text[length])); length++) {
        slashes ^= text[length] == '/';
        braces = text[length] == '{' || (braces && text[length] != '}');
    }
    return length;
}

/* NULL at the end. Empty items are passed over. */
static char *next_item(char **text)
{
    char *item = *text + strspn(*text, WORDS_SPACE ",");
    *text = item + item_length(item);
    if (**text)
        *(*text)++ = '\0';
    return *item ? words_trim(item) : NULL;
}

static int add(struct list *list, const char *name, const char *modifiers, unsigned braces)
{
    if (list->count == OWNPERF_EVENTS_MAX)
        return fail(E2BIG, "the list has more than the limit of %d events", OWNPERF_EVENTS_MAX);
    struct named_event *grown = reallocarray(list->at, list->count + 1, sizeof *grown);
    if (!grown)
        return fail_memory();
    list->at = grown;

    char text[EVENT_NAME_MAX + 1];
    snprintf(text, sizeof text, "%s%s", name, modifiers);
    int err = event_parse(text, list->vendor, &grown[list->count]);
    grown[list->count++].braces = braces;
    return err;
}

static int add_braces(struct list *list, char *item)
{
    char *end = strchr(item, '}'), *inside = item + 1;
    const char *modifiers = end ? words_trim(end + 1) : "";
    if (!end || strchr(inside, '{') || (*modifiers && *modifiers != ':'))
        return fail(EINVAL, "cannot read \"%.80s\": write a group as {a,b} or {a,b}:u", item);
    *end = '\0';

    int err = 0;
    list->braces++;
    for (const char *name; !err && (name = next_item(&inside));)
        err = add(list, name, modifiers, list->braces);
    return err;
}

int event_parse_list(const char *text, const struct vendor_names *vendor,
                     struct named_event **events, size_t *count)
{
    if (text && strnlen(text, LIST_MAX) == LIST_MAX)
        return fail(E2BIG, "the list is too long: the limit is %d events of %d bytes each",
                    OWNPERF_EVENTS_MAX, EVENT_NAME_MAX - 1);
    scoped_free char *copy = strdup(text ?: "");
    if (!copy)
        return fail_memory();

    struct list list = {.vendor = vendor};
    int err = 0;
    for (char *rest = copy, *item; !err && (item = next_item(&rest));)
        err = *item == '{' ? add_braces(&list, item) : add(&list, item, "", 0);
    if (!err && !list.count)
        err = fail(EINVAL, "no event is named: give a list such as \"task-clock,page-faults\"");
    if (err) {
        free(list.at);
        return err;
    }
    *events = list.at;
    *count = list.count;
    return 0;
}
