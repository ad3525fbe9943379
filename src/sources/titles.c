/* The source that reports titles. A title is what a server writes over its own arguments, so that
 * ps shows its job: "nginx: worker process". No record tells of that, so /proc is read. */
#include "sources/source.h"

enum {
    TITLE_MAX = 256
};

static bool is_wanted(const struct recording_request *request)
{
    return request->options.rate && !request->target.includes_caller;
}

/* A title is a single argument with spaces in it. It may be padded with NULs or spaces. */
static bool read_title(uint32_t pid, char text[TITLE_MAX])
{
    ssize_t size = proc_command(pid, text, TITLE_MAX);
    while (size > 0 && (!text[size - 1] || text[size - 1] == ' '))
        text[--size] = '\0';
    return size > 0 && strlen(text) == (size_t)size && *text != '/' && strchr(text, ' ');
}

static uint64_t hash_text(uint64_t hash, const char *text)
{
    while (*text)
        hash = (hash ^ (unsigned char)*text++) * UINT64_C(0x100000001b3);
    return hash;
}

/* Only a process that has run can have changed its title. */
static void report_totals(struct source *self, struct collector *c)
{
    (void)self;
    struct process *p;
    LIST_FOREACH (p, &c->tasks.processes, link) {
        char text[TITLE_MAX];
        bool has_run = p->ledger_entry.read.own.total != p->title_read_at_time;
        p->title_read_at_time = p->ledger_entry.read.own.total;
        if (!has_run || !read_title(p->pid, text))
            continue;
        /* An exec ends a title, so the same one is news again under another program. */
        uint64_t hash = hash_text(hash_text(1, p->name), text);
        if (hash != p->title_hash)
            EMIT(&c->out, EVENT_TITLE, .title = {p->pid, text});
        p->title_hash = hash;
    }
}

const struct source_type title_source = {
    .size = sizeof(struct source),
    .is_wanted = is_wanted,
    .start = report_totals,
    .report_totals = report_totals,
};
