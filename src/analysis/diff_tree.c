/* Merging the runs' samples into one tree.
 *
 * Each run's samples first go into the comparison's tree, which keeps apart all functions that
 * might differ. Which of them are the same function in two builds is known only when all runs are
 * in, so diff_merge() makes a second tree with those joined. */
#include <math.h>

#include "analysis/diff.h"
#include "analysis/timeline.h"
#include "base/error.h"
#include "base/scope.h"

struct adding {
    struct timeline_consumer consumer;
    struct ownperf_comparison *comparison;
    const struct ownperf_profile *profile;
    enum side side;
    double scale; /* that the sampler's weights are multiplied by */
    /* By function and by stack of the profile, their numbers in the comparison, or 0 as yet. */
    uint32_t *functions, *nodes;
    VEC(uint32_t) new_stacks;
    struct map weight_by_node; /* from 1, in the run's `weights` */
};

static void adding_free(struct adding *a)
{
    free(a->functions);
    free(a->nodes);
    vec_free(&a->new_stacks);
    map_free(&a->weight_by_node);
}

/* The length of a name without the suffixes that compilers give to a function's copies and parts.
 */
static int lasting_length(const char *name)
{
    static const char *const suffixes[] = {" [clone .", ".isra.",     ".constprop.", ".part.",
                                           ".cold",     ".lto_priv.", ".llvm."};
    size_t length = strlen(name);
    for (size_t i = 0; i < COUNT_OF(suffixes); i++) {
        const char *suffix = strstr(name, suffixes[i]);
        if (suffix && suffix > name && (size_t)(suffix - name) < length)
            length = suffix - name;
    }
    return (int)length;
}

/* The length of a JIT's name for a function without its position, as in "work app.js:12:3". */
static int length_without_position(const char *name)
{
    const char *end = strchr(name, '\0');
    for (const char *at = end; at > name && strchr("0123456789:", at[-1]); at--)
        if (at[-1] == ':' && *at)
            end = at - 1;
    return (int)(end - name);
}

static int describe_function(struct intern *strings, const struct ownperf_profile *p,
                             uint32_t index, struct seen_function *seen)
{
    const struct profile_function *f = &p->code.functions.at[index];
    const struct profile_module *module = &p->code.modules.at[f->module];
    const char *name = f->plain_name ?: f->name;
    const char *qualifier = f->identity ? f->identity + strlen(name) : "";
    size_t prefix = strlen(module->name);
    bool is_offset =
        prefix && !strncmp(name, module->name, prefix) && !strncmp(name + prefix, "+0x", 3);
    int length = is_offset ? (int)strlen(name) : lasting_length(name);
    if (module->kind == MODULE_RUNTIME)
        length = length_without_position(name);

    char *joined;
    if (asprintf(&joined, "%.*s%s", length, name, qualifier) < 0)
        return fail_memory();
    scoped_free char *text = joined;
    seen->identity = intern(strings, text);
    text[length] = '\0';
    seen->plain_name = intern(strings, text);
    seen->module = intern(strings, module->name);
    seen->build_id = is_offset ? intern(strings, module->build_id) : NULL;
    if (!seen->identity || !seen->plain_name || !seen->module || (is_offset && !seen->build_id))
        return fail_memory();
    return 0;
}

/* Find the child of `parent` for a function, in a tree of `count` nodes. If it is new, its number
 * is `count`, and the caller adds it. */
static int find_child(struct map *child_by_function, size_t count, struct diff_node child,
                      uint32_t *node)
{
    uint64_t key = map_pair(child.parent, child.function << 1 | child.is_inlined);
    *node = map_get(child_by_function, key) ?: count;
    return map_put(child_by_function, key, *node);
}

/* Fill in a->functions[index]. */
static int add_function(struct adding *a, uint32_t index)
{
    struct ownperf_comparison *c = a->comparison;
    const struct ownperf_profile *p = a->profile;
    struct seen_function seen = {0};
    int err = describe_function(&c->strings, p, index, &seen);
    if (err)
        return err;

    uint64_t key = map_pair(intern_number(seen.identity),
                            seen.build_id ? intern_number(seen.build_id) + 1 : 0);
    a->functions[index] = map_get(&c->function_by_identity, key) ?: c->functions.count;
    err = map_put(&c->function_by_identity, key, a->functions[index]);
    if (!err && a->functions[index] == c->functions.count)
        err = vec_push(&c->functions, seen);
    if (err)
        return err;

    struct seen_function *function = &c->functions.at[a->functions[index]];
    function->seen[a->side] = true;
    function->lacks_debug_info |=
        p->code.modules.at[p->code.functions.at[index].module].absent != NULL;
    if (a->side == NEW)
        function->module = seen.module;
    return 0;
}

/* Fill in a->nodes[stack], once its parent has been. */
static int add_frame(struct adding *a, uint32_t stack)
{
    struct ownperf_comparison *c = a->comparison;
    const struct ownperf_profile *p = a->profile;
    const struct profile_frame *frame = &p->code.frames.at[p->code.stacks.at[stack].frame];
    uint32_t node = a->nodes[p->code.stacks.at[stack].parent];
    for (uint32_t i = 0; i < frame->line_count; i++) {
        uint32_t function = p->code.lines.at[frame->first_line + i].function;
        int err = a->functions[function] ? 0 : add_function(a, function);
        struct diff_node child = {a->functions[function], node, .is_inlined = i > 0};
        err = err ?: find_child(&c->child_by_function, c->nodes.count, child, &node);
        if (!err && node == c->nodes.count)
            err = vec_push(&c->nodes, child);
        if (err)
            return err;
    }
    a->nodes[stack] = node;
    return 0;
}

static int add_stack(struct adding *a, uint32_t stack)
{
    int err = 0;
    for (; !err && stack && !a->nodes[stack]; stack = a->profile->code.stacks.at[stack].parent)
        err = vec_push(&a->new_stacks, stack);
    while (!err && a->new_stacks.count)
        err = add_frame(a, a->new_stacks.at[--a->new_stacks.count]);
    return err;
}

static int on_sample(struct timeline_consumer *self, const struct timed_sample *sample)
{
    struct adding *a = (struct adding *)self;
    const struct ownperf_profile *p = a->profile;
    const struct profile_stack *stack = &p->code.stacks.at[sample->stack];
    int err = add_stack(a, sample->stack);
    uint32_t node = a->nodes[sample->stack];
    if (err || !node)
        return err;

    struct diff_run *run = vec_last(&a->comparison->runs[a->side]);
    if (!map_get(&a->weight_by_node, node)) {
        err = vec_push(&run->weights, (struct node_weight){node});
        err = err ?: map_put(&a->weight_by_node, node, run->weights.count);
        if (err)
            return err;
    }
    /* Waits, and time that no sample covers, come in lumps. But they are known to a period, so
     * chance moves them no more than it would move as many periods' samples. */
    bool is_lump = stack->uncovered || sample->measure == MEASURE_OFF_CPU;
    double weight = (double)sample->weight * (sample->measure == MEASURE_SAMPLED ? a->scale : 1);
    double grain = is_lump && p->sampler.period ? (double)p->sampler.period : weight;
    moments_add(&run->weights.at[map_get(&a->weight_by_node, node) - 1].self,
                (struct moments){weight, weight * grain});
    run->weight += weight;
    return 0;
}

/* Lost samples are made up for in proportion, unless their time has a row of its own. */
static double scale_for_losses(const struct ownperf_profile *p)
{
    if (!p->totals.all.weight || p->totals.uncovered.weight)
        return 1;
    double scale = 1 + (double)p->totals.lost / (double)p->totals.all.samples;
    return p->sampler.is_clock
               ? fmin(scale, fmax(1, (double)p->totals.cpu_time / (double)p->totals.all.weight))
               : scale;
}

static int note_build_ids(struct ownperf_comparison *c, enum side side,
                          const struct ownperf_profile *p)
{
    vec_each (module, &p->code.modules) {
        if (!*module->build_id)
            continue;
        const char *id = intern(&c->strings, module->build_id);
        if (!id)
            return fail_memory();
        uint64_t sides = map_get(&c->sides_by_build_id, intern_number(id)) | 1U << side;
        int err = map_put(&c->sides_by_build_id, intern_number(id), sides);
        if (err)
            return err;
    }
    return 0;
}

int diff_add_samples(struct ownperf_comparison *c, enum side side, const struct ownperf_profile *p)
{
    scoped(adding_free) struct adding a = {{on_sample},
                                           c,
                                           p,
                                           side,
                                           scale_for_losses(p),
                                           calloc(p->code.functions.count, sizeof *a.functions),
                                           calloc(p->code.stacks.count, sizeof *a.nodes)};
    if (!a.functions || !a.nodes)
        return fail_memory();
    int err = note_build_ids(c, side, p);
    if (err || !vec_last(&c->runs[side])->is_sampling)
        return err;
    struct ownperf_profile view = profile_view_of(p, profile_plain_measure(p));
    return timeline_play(&view, &a.consumer);
}

/* One function's weights in the pair of runs in hand. */
struct function_in_run {
    double own[SIDES], below[SIDES];
    size_t last_stack; /* that was counted in `below` */
};

struct merging {
    struct diff *diff;
    struct map function_by_name, child_by_function, namesakes;
    /* By function and by node of the comparison, their numbers in the diff. */
    uint32_t *functions, *nodes;
    struct function_in_run *in_run;
    size_t stacks;
};

static void merging_free(struct merging *m)
{
    map_free(&m->function_by_name);
    map_free(&m->child_by_function);
    map_free(&m->namesakes);
    free(m->functions);
    free(m->nodes);
    free(m->in_run);
}

static uint64_t namesakes_key(const struct seen_function *f, enum side side)
{
    return map_pair(intern_number(f->plain_name), side);
}

static int count_namesakes(struct merging *m)
{
    int err = 0;
    vec_each (f, &m->diff->comparison->functions)
        for (int side = 0; !err && side < SIDES; side++)
            if (f->seen[side])
                err = map_put(&m->namesakes, namesakes_key(f, side),
                              map_get(&m->namesakes, namesakes_key(f, side)) + 1);
    return err;
}

/* Functions with the same result are one. Equal results have equal addresses. */
static const char *matching_name(const struct merging *m, const struct seen_function *f)
{
    static const char unnamed[] = "[unnamed]";
    /* Offsets mean the same on both sides only if both ran this very file. */
    if (f->build_id) {
        uint64_t sides =
            map_get(&m->diff->comparison->sides_by_build_id, intern_number(f->build_id));
        return sides == (1U << OLD | 1U << NEW) ? f->plain_name : unnamed;
    }
    /* One without namesakes still matches after its parameters or its file have changed. */
    bool is_unique = map_get(&m->namesakes, namesakes_key(f, OLD)) <= 1 &&
                     map_get(&m->namesakes, namesakes_key(f, NEW)) <= 1;
    return is_unique ? f->plain_name : f->identity;
}

static int match_functions(struct merging *m)
{
    struct diff *d = m->diff;
    int err = count_namesakes(m);
    for (size_t i = 1; !err && i < d->comparison->functions.count; i++) {
        const struct seen_function *f = &d->comparison->functions.at[i];
        const char *name = matching_name(m, f);
        m->functions[i] = map_get(&m->function_by_name, (uintptr_t)name) ?: d->functions.count;
        err = map_put(&m->function_by_name, (uintptr_t)name, m->functions[i]);
        if (!err && m->functions[i] == d->functions.count)
            err = vec_push(&d->functions, (struct diff_function){name, f->module});
        if (!err)
            d->functions.at[m->functions[i]].lacks_debug_info |= f->lacks_debug_info;
    }
    return err;
}

static int match_nodes(struct merging *m)
{
    struct diff *d = m->diff;
    int err = 0;
    for (size_t i = 1; !err && i < d->comparison->nodes.count; i++) {
        const struct diff_node *seen = &d->comparison->nodes.at[i];
        struct diff_node child = {m->functions[seen->function], m->nodes[seen->parent]};
        /* A side without debug information has this time in the caller, as after a rebuild. */
        if (seen->is_inlined &&
            d->functions.at[d->nodes.at[child.parent].function].lacks_debug_info) {
            m->nodes[i] = child.parent;
            d->folds_inlined = true;
            continue;
        }
        err = find_child(&m->child_by_function, d->nodes.count, child, &m->nodes[i]);
        if (!err && m->nodes[i] == d->nodes.count)
            err = vec_push(&d->nodes, child);
    }
    return err;
}

/* `scale` turns the run's weights into the terms of the comparison. */
static void add_run(struct merging *m, enum side side, const struct diff_run *run, double scale)
{
    struct diff *d = m->diff;
    double part = scale / (double)d->run_count[side];
    vec_each (weight, &run->weights) {
        struct moments of_mean = {weight->self.sum * part, weight->self.squares * part * part};
        uint32_t node = m->nodes[weight->node], function = d->nodes.at[node].function;
        moments_add(&d->nodes.at[node].self[side], of_mean);
        moments_add(&d->functions.at[function].own[side], of_mean);
        m->in_run[function].own[side] += weight->self.sum * scale;

        /* A stack that has a function twice counts once. The root, function 0, has every stack. */
        m->stacks++;
        for (bool is_last = false; !is_last; node = d->nodes.at[node].parent) {
            is_last = node == 0;
            function = d->nodes.at[node].function;
            if (m->in_run[function].last_stack == m->stacks)
                continue;
            m->in_run[function].last_stack = m->stacks;
            m->in_run[function].below[side] += weight->self.sum * scale;
            moments_add(&d->functions.at[function].below[side], of_mean);
        }
    }
}

static void add_runs(struct merging *m)
{
    struct diff *d = m->diff;
    /* Shares are put in the terms of the mean new run. */
    double new_weight = 0;
    for (size_t i = 0; i < d->run_count[NEW]; i++)
        new_weight += d->runs[NEW][i].weight / (double)d->run_count[NEW];

    for (size_t i = 0; i < d->run_count[OLD] || i < d->run_count[NEW]; i++) {
        double start[SIDES];
        for (int side = 0; side < SIDES; side++)
            start[side] = i < d->run_count[side] ? 0 : NAN;
        for (size_t f = 0; f < d->functions.count; f++)
            m->in_run[f] =
                (struct function_in_run){{start[OLD], start[NEW]}, {start[OLD], start[NEW]}};

        for (int side = 0; side < SIDES; side++)
            if (i < d->run_count[side])
                add_run(m, side, &d->runs[side][i],
                        d->by_shares ? new_weight / d->runs[side][i].weight : 1);
        for (size_t f = 0; f < d->functions.count; f++) {
            const struct function_in_run *in_run = &m->in_run[f];
            spread_add(&d->functions.at[f].own_spread, in_run->own[OLD], in_run->own[NEW]);
            spread_add(&d->functions.at[f].below_spread, in_run->below[OLD], in_run->below[NEW]);
        }
    }
}

int diff_merge(struct diff *d)
{
    const struct ownperf_comparison *c = d->comparison;
    int err = vec_push(&d->functions, (struct diff_function){"", ""});
    err = err ?: vec_push(&d->nodes, (struct diff_node){0});
    if (err || !d->sampled)
        return err;

    scoped(merging_free) struct merging m = {
        d, .functions = calloc(c->functions.count, sizeof *m.functions),
        .nodes = calloc(c->nodes.count, sizeof *m.nodes),
        .in_run = calloc(c->functions.count, sizeof *m.in_run)};
    if (!m.functions || !m.nodes || !m.in_run)
        return fail_memory();
    err = match_functions(&m) ?: match_nodes(&m);
    if (!err)
        add_runs(&m);
    return err;
}
