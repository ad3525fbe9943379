/* Folding an allocation's stack down to the function that asked for the memory.
 *
 * A recorded stack ends at the caller of malloc(), which is often operator new, strdup() or the
 * inside of a container. Such functions may also be inlined into the program's own, so a folded
 * stack can end in a copy of a frame that has fewer of its lines. */
#include <fnmatch.h>
#include <string.h>

#include "analysis/profile.h"
#include "analysis/short_name.h"
#include "base/scope.h"

/* Patterns for fnmatch(). The names have no template arguments or return type. */
static const char allocator_modules[] =
    "@(libc.so.*|libstdc++.so*|libc++*.so*|libjemalloc*|libtcmalloc*|libownperf-*)";
static const char allocator_functions[] =
    "@(operator new*|?(x|g_)@(malloc?(0)?(_n)|calloc|realloc|strdup|strndup)|"
    "@(std|__gnu_cxx)::*|"
    /* Rust's library, with what it implements for the built-in types. */
    "?(<?(&?(mut )))@(std|alloc|core|hashbrown)::*|?(__rustc::)__@(rust|rdl|rg)_*alloc*|"
    "<?(&)@([iuf]@(8|16|32|64|128|size)|str|char|T|\\[*\\]) as *)";

enum owner {
    UNJUDGED,
    IS_ALLOCATORS,
    IS_PROGRAMS,
};

struct folding {
    struct ownperf_profile *profile;
    uint8_t *owners;         /* by function */
    struct map short_frames; /* by the frame and its number of lines */
};

static void folding_free(struct folding *f)
{
    free(f->owners);
    map_free(&f->short_frames);
}

/* Only that of a C++ template is part of its name. */
static const char *without_return_type(const char *name)
{
    const char *end = strstr(name, "operator") ?: strchrnul(name, '(');
    const char *space = *name == '<' ? NULL : memrchr(name, ' ', end - name);
    return space ? space + 1 : name;
}

static bool is_allocators(struct folding *f, uint32_t function)
{
    const struct ownperf_profile *p = f->profile;
    if (f->owners[function] == UNJUDGED) {
        char room[SHORT_NAME_MAX];
        const char *name =
            without_return_type(bare_name(p->code.functions.at[function].name, room));
        bool matches =
            !fnmatch(allocator_modules, profile_module_name(p, function), FNM_EXTMATCH) ||
            !fnmatch(allocator_functions, name, FNM_EXTMATCH);
        f->owners[function] = matches ? IS_ALLOCATORS : IS_PROGRAMS;
    }
    return f->owners[function] == IS_ALLOCATORS;
}

/* A stack that has only these beyond the allocator says more as it is. */
static bool is_beyond_program(const struct ownperf_profile *p, uint32_t function)
{
    const char *module = profile_module_name(p, function);
    return !*module || !strncmp(module, "ld-", 3) ||
           !strcmp(p->code.functions.at[function].name, "_start");
}

/* Sets *frame to one with just the outermost `count` of its lines. */
static int shorten_frame(struct folding *f, uint32_t *frame, uint32_t count)
{
    struct profile_code *code = &f->profile->code;
    struct profile_frame copy = code->frames.at[*frame];
    uint64_t key = map_pair(*frame, count);
    *frame = map_get(&f->short_frames, key);
    if (*frame)
        return 0;

    *frame = code->frames.count;
    if (*frame >> FRAME_BITS || vec_reserve(&code->lines, code->lines.count + count))
        return fail_memory();
    memcpy(code->lines.at + code->lines.count, code->lines.at + copy.first_line,
           count * sizeof *code->lines.at);
    copy.first_line = code->lines.count;
    copy.line_count = count;
    code->lines.count += count;
    return vec_push(&code->frames, copy) ?: map_put(&f->short_frames, key, *frame);
}

static int find_folded(struct folding *f, uint32_t *stack)
{
    struct profile_code *code = &f->profile->code;
    struct line_walk walk = {code, .stack = *stack};
    const struct profile_line *line;
    do
        line = line_walk_next(&walk);
    while (line && is_allocators(f, line->function));
    if (!line || is_beyond_program(f->profile, line->function))
        return 0;
    *stack = walk.stack;
    if (walk.passed == 1)
        return 0;

    struct profile_stack top = code->stacks.at[walk.stack];
    uint32_t frame = top.frame;
    if (shorten_frame(f, &frame, code->frames.at[frame].line_count - walk.passed + 1))
        return -ENOMEM;
    top.frame = frame;
    *stack = code->stacks.count;
    return vec_push(&code->stacks, top);
}

static int fold(struct folding *f, uint32_t *stack)
{
    struct map *folded = &f->profile->heap.folded_stacks;
    uint32_t recorded = *stack, known = map_get(folded, recorded);
    *stack = known ?: recorded;
    return known ? 0 : find_folded(f, stack) ?: map_put(folded, recorded, *stack);
}

int heap_fold(struct ownperf_profile *p)
{
    if (!p->heap.is_recorded && !measures_find(&p->measures, MEASURE_PEAK))
        return 0;
    scoped(folding_free) struct folding f = {p, .owners = calloc(p->code.functions.count, 1)};
    if (!f.owners)
        return fail_memory();
    vec_each (tally, &p->tallies)
        if (measure_is_heaps(tally->measure) && fold(&f, &tally->stack))
            return -ENOMEM;
    vec_each (tally, &p->other_tallies)
        if (measure_is_heaps(tally->measure) && fold(&f, &tally->stack))
            return -ENOMEM;
    vec_each (site, &p->heap.sites)
        if (fold(&f, &site->stack))
            return -ENOMEM;
    return 0;
}
