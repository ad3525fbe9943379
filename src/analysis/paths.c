#include "analysis/paths.h"

int paths_start(struct paths *g)
{
    return g->error = vec_push(&g->nodes, (struct call){0});
}

void paths_free(struct paths *g)
{
    vec_free(&g->nodes);
    vec_free(&g->path);
    map_free(&g->child_by_function);
    map_free(&g->node_by_stack);
}

uint32_t paths_child(struct paths *g, uint32_t parent, uint32_t key, uint32_t function)
{
    uint32_t node = map_get(&g->child_by_function, map_pair(parent, key));
    if (node || g->error)
        return node;
    struct call call = {function, parent, .depth = g->nodes.at[parent].depth + 1};
    g->error = vec_push(&g->nodes, call);
    g->error =
        g->error ?: map_put(&g->child_by_function, map_pair(parent, key), g->nodes.count - 1);
    return g->error ? 0 : g->nodes.count - 1;
}

uint32_t paths_of_stack(struct paths *g, uint32_t top, uint32_t stack)
{
    const struct ownperf_profile *p = g->profile;
    uint32_t node = 0;
    for (; stack && !g->error && !(node = map_get(&g->node_by_stack, map_pair(top, stack)));
         stack = p->code.stacks.at[stack].parent)
        g->error = vec_push(&g->path, stack);

    for (node = node ?: top; g->path.count && !g->error;) {
        stack = g->path.at[--g->path.count];
        const struct profile_frame *frame = &p->code.frames.at[p->code.stacks.at[stack].frame];
        for (uint32_t i = 0; i < frame->line_count; i++) {
            uint32_t function = p->code.lines.at[frame->first_line + i].function;
            node = paths_child(g, node, function, function);
        }
        g->error = g->error ?: map_put(&g->node_by_stack, map_pair(top, stack), node);
    }
    return node;
}
