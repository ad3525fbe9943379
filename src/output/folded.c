#include <inttypes.h>
#include <string.h>

#include "analysis/call_tree.h"
#include "base/error.h"
#include "base/scope.h"
#include "output/formats.h"

int export_folded(const struct ownperf_profile *p, FILE *out)
{
    scoped(call_tree_free) struct call_tree tree;
    int err = call_tree_build(p, false, 0, &tree);
    scoped_free size_t *length_at = calloc(tree.max_depth + 1, sizeof *length_at);
    if (err || !length_at)
        return fail_memory();

    uint64_t period = p->measure->period ?: 1;
    VEC(char) line = {0};
    for (size_t i = 1; i < tree.calls.count; i++) {
        const struct call *call = &tree.calls.at[i];
        const char *name = p->code.functions.at[call->function].name;
        size_t length = length_at[call->depth - 1];
        if ((err = vec_reserve(&line, length + strlen(name) + 1)))
            break;
        /* The format has no escapes, so a semicolon in a name becomes a colon. */
        for (; *name; name++)
            line.at[length++] = *name == ';' ? ':' : *name;
        line.at[length] = ';';
        length_at[call->depth] = length + 1;
        uint64_t count = (call->self + period / 2) / period;
        if (count) {
            fwrite(line.at, 1, length, out);
            fprintf(out, " %" PRIu64 "\n", count);
        }
    }
    vec_free(&line);
    return err;
}
