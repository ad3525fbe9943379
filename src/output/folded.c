/* Folded stacks, which flame graph tools read: a line "root;...;leaf COUNT" for each stack. With
 * several programs, the root is the program's name. */
#include <inttypes.h>
#include <string.h>

#include "analysis/call_tree.h"
#include "output/formats.h"

struct folding {
    const struct ownperf_profile *profile;
    FILE *out;
    VEC(char) line;        /* the names down to the latest node, each with a semicolon after it */
    VEC(size_t) length_at; /* of that, by depth */
};

static int put_node(void *context, const struct call *call)
{
    struct folding *f = context;
    f->length_at.count = call->depth;
    if (!call->depth)
        return vec_push(&f->length_at, 0);

    const char *name = call_name(f->profile, f->profile->programs.are_several, call);
    size_t length = *vec_last(&f->length_at);
    if (vec_reserve(&f->line, length + strlen(name) + 1))
        return -ENOMEM;
    /* The format has no escapes, so a semicolon in a name becomes a colon. */
    for (; *name; name++)
        f->line.at[length++] = *name == ';' ? ':' : *name;
    f->line.at[length] = ';';

    uint64_t period = f->profile->measure->period ?: 1;
    uint64_t count = (call->self + period / 2) / period;
    if (count) {
        fwrite(f->line.at, 1, length, f->out);
        fprintf(f->out, " %" PRIu64 "\n", count);
    }
    return vec_push(&f->length_at, length + 1);
}

int export_folded(const struct ownperf_profile *p, FILE *out)
{
    struct folding folding = {p, .out = out};
    int err = call_tree_visit(p, p->programs.are_several, put_node, &folding);
    vec_free(&folding.line);
    vec_free(&folding.length_at);
    return err;
}
