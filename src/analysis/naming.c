/* Naming a profile's frames, module by module. A recording leaves this for later: demangling,
 * source lines, inlined calls, and the names that only a file found now can give. */
#include <fnmatch.h>
#include <inttypes.h>
#include <limits.h>
#include <string.h>

#include "analysis/module_files.h"
#include "analysis/namesakes.h"
#include "base/error.h"
#include "base/progress.h"
#include "base/scope.h"

enum {
    /* See OWNPERF_LOAD_FOR_SUMMARY. */
    SUMMARY_ROWS = 5,
    SUMMARY_LEAST_PERCENT = 1,
};

/* A frame that needs naming. */
struct wanted {
    uint32_t module, frame;
    uint64_t address;
};

struct naming {
    struct ownperf_profile *profile;
    const struct ownperf_load_options *options;
    VEC(struct wanted) wanted; /* by module, then address */
};

static bool is_from_a_package(const char *path)
{
    return !fnmatch("/@(usr|bin|sbin|lib*)/*", path, FNM_EXTMATCH) &&
           fnmatch("/usr/local/*", path, 0);
}

/* Why a module has no debug information, and so perhaps no names either. */
static const char *why_absent(const struct profile_module *module, const struct module_files *s)
{
    if (!strcmp(module->path, "[vdso]"))
        return "It is part of the kernel";
    if (module->kind == MODULE_UNREAD)
        return "Its file was gone, replaced or closed to this user while it ran";
    if (!strncmp(module->path, "/memfd:", 7) || !strncmp(module->path, "/proc/", 6))
        return "It was loaded from memory, and has no file";
    if (s->was_rebuilt)
        return "Another build has taken its place";
    if (!s->program.elf)
        return "Its file has been deleted or replaced, or is in a container or on another machine";
    if (elf_file_section(&s->program, ".symtab", NULL) && !is_from_a_package(module->path))
        return "It was built without -g, or partly stripped";
    return "It was stripped";
}

static const char *remedy(const struct profile_module *module, const struct module_files *s)
{
    if (!strcmp(module->path, "[vdso]"))
        return "install the kernel's debug package";
    if (!*module->build_id)
        return "link it with -g -Wl,--build-id and record again, since report --symbols DIR "
               "knows a file only by its build ID";
    if (!s->program.elf)
        return "give report --symbols DIR with a copy of it";
    if (is_from_a_package(module->path))
        return s->search.download_error
                   ? "install its debug package, or give report --symbols DIR"
                   : "install its debug package, set DEBUGINFOD_URLS, or give report --symbols DIR";
    return "build it with -g, or give report --symbols DIR with its unstripped or debug file";
}

static int warn(struct ownperf_profile *p, const struct profile_module *module, const char *cause)
{
    char text[2 * LINES_TROUBLE_MAX];
    struct profile_warning warning = {0};
    snprintf(text, sizeof text, "Lines or inlined calls of %.255s are missing. %s.", module->name,
             cause);
    if (profile_keep_text(p, &warning.topic, "debug_info") ||
        profile_keep_text(p, &warning.text, text))
        return -ENOMEM;
    return vec_push(&p->caveats.warnings, warning);
}

/* Note in the module why lines are missing. Most modules never had any, so there is a warning
 * only where some were to be expected. */
static int explain(struct ownperf_profile *p, struct profile_module *module,
                   const struct module_files *s)
{
    char text[LINES_TROUBLE_MAX + 64];
    if (*s->lines.trouble) {
        snprintf(text, sizeof text, "Its debug information cannot all be read: %s",
                 s->lines.trouble);
        return profile_keep_text(p, &module->unreadable, text) ?: warn(p, module, text);
    }
    if (!s->wants_lines || s->lines.file)
        return 0;
    snprintf(text, sizeof text, "%s%s: %s", why_absent(module, s),
             debug_file_download_failure(&s->search), remedy(module, s));
    int err = profile_keep_text(p, &module->absent, text);
    return !err && s->was_rebuilt ? warn(p, module, text) : err;
}

static int add_line(struct ownperf_profile *p, struct namesakes *functions,
                    struct frame_function function, const struct source_place *place)
{
    uint32_t number = 0;
    function.definition = place->definition;
    if (!(function.file = source_place_path(place, &p->strings)))
        return fail_memory();
    int err = namesakes_add(functions, &function, &number);
    struct profile_line line = {number, *function.file ? place->line : 0, function.file};
    return err ?: vec_push(&p->code.lines, line);
}

/* The symbol of a function that was recorded without a name. */
static const struct symbol *find_symbol(const struct module_files *s, uint64_t address,
                                        uint64_t start, bool has_start)
{
    const struct symbol *found = symtab_find(&s->symbols, address, start);
    return found || has_start ? found : symtab_find(&s->symbols, address, 0);
}

static int name_frame(struct namesakes *functions, struct module_files *s,
                      struct profile_frame *frame)
{
    struct ownperf_profile *p = functions->profile;
    const struct profile_symbol *symbol = &p->code.symbols.at[frame->symbol];
    const struct profile_module *module = &p->code.modules.at[symbol->module];
    uint64_t address = frame->address;
    bool located = module->kind != MODULE_UNREAD ||
                   elf_file_address(&s->program, address, &address) ||
                   elf_file_address(&s->debug, address, &address);

    struct frame_function outermost = {symbol->name, symbol->source, symbol->aliases};
    struct symbol_details details;
    char offset[NAME_MAX + 32];
    /* Where the collector knew no function, it gave each address as a start. */
    bool has_start = symbol->start != frame->address;
    const struct symbol *found =
        located && !*symbol->name ? find_symbol(s, address, symbol->start, has_start) : NULL;
    if (found) {
        symtab_details(&s->symbols, found, &details);
        outermost = (struct frame_function){found->name, details.source, details.aliases};
    } else if (!*symbol->name) {
        snprintf(offset, sizeof offset, "%.255s+0x%" PRIx64, module->name, symbol->start);
        outermost.symbol = offset;
    } else if (module->kind == MODULE_KERNEL) {
        /* The kernel names no source files, so only their places tell its namesakes apart. */
        snprintf(offset, sizeof offset, "#%" PRIx64, symbol->start);
        outermost.source = offset;
    }

    struct source_place places[INLINE_DEPTH_MAX];
    /* A stub has no source, and learning that would take a pass over every unit. */
    bool has_source = located && !strstr(outermost.symbol, "@plt");
    int count = has_source ? lines_find(&s->lines, address, places) : 0;
    if (count < 0)
        return count;
    if (count == 0)
        places[count++] = (struct source_place){.file = frame->file, .line = frame->line};
    if (symbol->role == FUNCTION_OF_SCRIPT)
        places[0].definition = (struct definition){module->path, (uint32_t)symbol->start,
                                                   symbol->start >> 32, .is_local = true};
    frame->first_line = p->code.lines.count;
    frame->line_count = count;
    int err = add_line(p, functions, outermost, &places[0]);
    for (int i = 1; !err && i < count; i++)
        err = add_line(p, functions,
                       (struct frame_function){places[i].function, .is_inlined = true}, &places[i]);
    return err;
}

/* Where a module has neither lines nor more symbols, a frame's address adds nothing to its symbol.
 * A large program has many frames to each function, so that is then named only once. */
static bool is_named_alike(const struct module_files *s, const struct profile_frame *a,
                           const struct profile_frame *b)
{
    return !s->lines.file && !s->symbols.symbols.count && a->symbol == b->symbol &&
           a->file == b->file && a->line == b->line;
}

static int copy_name(struct profile_code *code, const struct profile_frame *from,
                     struct profile_frame *frame)
{
    const struct profile_line line = code->lines.at[from->first_line];
    frame->first_line = code->lines.count;
    frame->line_count = 1;
    return vec_push(&code->lines, line);
}

static int name_module(struct naming *n, const struct wanted *first, const struct wanted *end)
{
    struct ownperf_profile *p = n->profile;
    bool needs_names = false;
    for (const struct wanted *w = first; w < end; w++)
        needs_names |= !*p->code.symbols.at[p->code.frames.at[w->frame].symbol].name;

    scoped(module_files_close) struct module_files files = {0};
    scoped(namesakes_free) struct namesakes functions = {p, first->module};
    size_t first_line = p->code.lines.count;
    int err = module_files_open(&files, p, first->module, needs_names ? MODULE_NEEDS_NAMES : 0);
    for (const struct wanted *w = first; !err && w < end; w++) {
        progress_report(&n->options->progress, "finding names and lines",
                        (double)(w - n->wanted.at), (double)n->wanted.count);
        struct profile_frame *frames = p->code.frames.at, *frame = &frames[w->frame];
        if (w > first && is_named_alike(&files, &frames[w[-1].frame], frame))
            err = copy_name(&p->code, &frames[w[-1].frame], frame);
        else
            err = name_frame(&functions, &files, frame);
    }
    struct profile_module *module = &p->code.modules.at[first->module];
    if (err)
        return fail_reading(err, module->name);
    err = namesakes_finish(&functions, first_line);
    return err ?: explain(p, module, &files);
}

static int compare_wanted(const void *left, const void *right)
{
    const struct wanted *a = left, *b = right;
    return COMPARE(a->module, b->module) ?: COMPARE(a->address, b->address);
}

static int find_wanted(struct naming *n)
{
    struct ownperf_profile *p = n->profile;
    scoped_free bool *stack_used = calloc(p->code.stacks.count, sizeof *stack_used);
    if (!stack_used)
        return fail_memory();
    vec_each (tally, &p->tallies)
        stack_used[tally->stack] = true;
    vec_each (tally, &p->other_tallies)
        stack_used[tally->stack] = true;
    vec_each (site, &p->heap.sites)
        stack_used[site->stack] = true;
    syscalls_mark_stacks(p, stack_used);
    if (profile_cuts_spans(p))
        memset(stack_used, true, p->code.stacks.count * sizeof *stack_used);

    int err = 0;
    for (size_t i = p->code.stacks.count - 1; !err && i > 0; i--) {
        const struct profile_stack *stack = &p->code.stacks.at[i];
        struct profile_frame *frame = &p->code.frames.at[stack->frame];
        stack_used[stack->parent] |= stack_used[i];
        if (!stack_used[i] || frame->line_count)
            continue;
        frame->line_count = 1;
        /* Markers have no addresses, and go in the order of their definitions. */
        uint32_t module = p->code.symbols.at[frame->symbol].module;
        struct wanted wanted = {module, stack->frame, module ? frame->address : stack->frame};
        err = vec_push(&n->wanted, wanted);
    }
    vec_sort(&n->wanted, compare_wanted);
    return err;
}

/* Reading libc's debug file alone takes longer than all else that `record` does in a short run. */
static int pass_over_cold_modules(struct ownperf_profile *p)
{
    scoped_free uint64_t *self = calloc(p->code.symbols.count, sizeof *self);
    if (!self)
        return fail_memory();
    vec_each (tally, &p->tallies)
        self[p->code.frames.at[p->code.stacks.at[tally->stack].frame].symbol] +=
            tally->amount.weight;
    for (size_t i = 1; i < p->code.modules.count; i++)
        p->code.modules.at[i].is_passed_over = p->code.modules.at[i].kind < MODULE_KERNEL;
    /* Which functions asked for the heap's memory is known only after naming. */
    if (measure_is_heaps(p->measure->id)) {
        vec_each (module, &p->code.modules)
            module->is_passed_over &= is_from_a_package(module->path);
        return 0;
    }

    for (int row = 0; row < SUMMARY_ROWS; row++) {
        size_t hottest = 0;
        for (size_t i = 1; i < p->code.symbols.count; i++)
            hottest = self[i] > self[hottest] ? i : hottest;
        if (profile_percent(p, self[hottest]) >= SUMMARY_LEAST_PERCENT)
            p->code.modules.at[p->code.symbols.at[hottest].module].is_passed_over = false;
        self[hottest] = 0;
    }
    return 0;
}

int profile_name(struct ownperf_profile *p, const struct ownperf_load_options *options)
{
    if (options->flags & OWNPERF_LOAD_FOR_SUMMARY && pass_over_cold_modules(p))
        return fail_memory();
    struct naming n = {p, options};
    int err = module_search_start(p, options);
    err = err ?: find_wanted(&n);

    for (size_t first = 0, end = 0; !err && first < n.wanted.count; first = end) {
        while (end < n.wanted.count && n.wanted.at[end].module == n.wanted.at[first].module)
            end++;
        err = name_module(&n, n.wanted.at + first, n.wanted.at + end);
    }
    vec_free(&n.wanted);
    return err;
}
