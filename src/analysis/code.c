#include "analysis/code.h"

#include <fnmatch.h>
#include <string.h>

#include "agent/channel/extension.h"
#include "base/error.h"
#include "base/scope.h"

/* Whether `number` is that of an entry in the table, other than the one for none. */
#define is_defined(table, number) ((number)-1 < (table)->count - 1)

/* Every package has a file of such a name, so the name is shown with its folder. */
static const char *module_name(const struct event_module *e)
{
    const char *name = basename(e->path);
    if (e->kind != MODULE_RUNTIME || name == e->path ||
        fnmatch("@(__init__|__main__|index).*", name, FNM_EXTMATCH) != 0)
        return name;
    const char *slash = memrchr(e->path, '/', name - 1 - e->path);
    return slash ? slash + 1 : e->path;
}

/* The collector defines a file again after it has unloaded it. Both get one entry. */
static int on_module(struct profile_code *code, struct intern *strings,
                     const struct event_module *e)
{
    if (e->id != code->module_by_id.count || e->kind > MODULE_RUNTIME ||
        e->build_id[strspn(e->build_id, "0123456789abcdef")])
        return -EBADMSG;
    struct profile_module module = {e->kind, intern(strings, e->path), intern(strings, e->build_id),
                                    intern_printable(strings, module_name(e))};
    if (!module.path || !module.build_id || !module.name)
        return fail_memory();

    uint64_t key =
        map_pair(intern_number(module.path), intern_number(module.build_id) << 2 | module.kind);
    uint32_t index = map_get(&code->module_by_file, key);
    if (!index) {
        index = code->modules.count;
        if (vec_push(&code->modules, module) || map_put(&code->module_by_file, key, index))
            return -ENOMEM;
    }
    return vec_push(&code->module_by_id, index);
}

static int on_function(struct profile_code *code, struct intern *strings,
                       const struct event_function *e)
{
    if (e->id != code->symbols.count || e->module >= code->module_by_id.count)
        return -EBADMSG;
    struct profile_symbol symbol = {code->module_by_id.at[e->module],
                                    e->role,
                                    e->start,
                                    intern(strings, e->name),
                                    intern_printable(strings, e->source ?: ""),
                                    intern_printable(strings, e->aliases ?: "")};
    if (!symbol.name || !symbol.source || !symbol.aliases)
        return fail_memory();
    return vec_push(&code->symbols, symbol);
}

static int on_frame(struct profile_code *code, const struct event_frame *e)
{
    if (e->id != code->frames.count || !is_defined(&code->symbols, e->function))
        return -EBADMSG;
    if (e->id >> FRAME_BITS)
        return fail(EFBIG, "it has too many frames to read at once: name one of its pieces");
    return vec_push(&code->frames, (struct profile_frame){e->function, .address = e->address});
}

static int on_frame_source(struct profile_code *code, struct intern *strings,
                           const struct event_frame_source *e)
{
    if (!is_defined(&code->frames, e->frame) || !is_defined(&code->symbols, e->function))
        return -EBADMSG;
    struct profile_frame *frame = &code->frames.at[e->frame];
    frame->symbol = e->function;
    frame->line = e->line;
    if (code->symbols.at[e->function].machine_code)
        frame->address = e->offset;
    frame->file = intern_printable(strings, e->file);
    return frame->file ? 0 : fail_memory();
}

static int on_machine_code(struct profile_code *code, struct intern *strings,
                           const struct event_machine_code *e)
{
    if (!is_defined(&code->symbols, e->function) || e->size > e->words.count * sizeof(uint32_t))
        return -EBADMSG;
    struct profile_symbol *symbol = &code->symbols.at[e->function];
    if (code->modules.at[symbol->module].kind != MODULE_RUNTIME)
        return -EBADMSG;
    scoped_free char *text = calloc(e->size + 1, 2);
    if (!text)
        return fail_memory();
    const uint8_t *bytes = e->words.ids;
    for (size_t i = 0; i < 2 * (size_t)e->size; i++)
        text[i] = "0123456789abcdef"[i % 2 ? bytes[i / 2] & 15 : bytes[i / 2] >> 4];
    symbol->machine = e->machine;
    symbol->machine_code = intern(strings, text);
    return symbol->machine_code ? 0 : fail_memory();
}

bool code_ends_in(const struct profile_code *code, uint32_t stack, const char *marker)
{
    const struct profile_frame *frame = &code->frames.at[code->stacks.at[stack].frame];
    const struct profile_symbol *symbol = &code->symbols.at[frame->symbol];
    return !symbol->module && strcmp(symbol->name, marker) == 0;
}

static const char *module_of_frame(const struct profile_code *code, uint32_t frame)
{
    return code->modules.at[code->symbols.at[code->frames.at[frame].symbol].module].name;
}

/* Where the library of --locks has passed a call on to libc, its frames are left out. So a wait has
 * the stack that it would have without it, while the library's own work still shows. */
static uint32_t skip_interposers(const struct profile_code *code, uint32_t parent, uint32_t frame)
{
    const char *ours = extension_file(EXTENSION_LOCKS);
    if (strncmp(module_of_frame(code, frame), "libc.so", 7) != 0)
        return parent;
    while (parent && !strcmp(module_of_frame(code, code->stacks.at[parent].frame), ours))
        parent = code->stacks.at[parent].parent;
    return parent;
}

static enum function_role role_of_frame(const struct profile_code *code, uint32_t frame)
{
    return code->symbols.at[code->frames.at[frame].symbol].role;
}

/* A runtime's internal frames are left out where they lead to a script's frame or work for one. A
 * stack without a script, such as a garbage collector's, keeps them. */
static struct profile_stack put_on(const struct profile_code *code, uint32_t parent, uint32_t frame)
{
    const struct profile_stack *stacks = code->stacks.at;
    enum function_role role = code->keeps_internals ? FUNCTION_PLAIN : role_of_frame(code, frame);
    if (role == FUNCTION_INTERNAL && stacks[parent].in_script)
        return stacks[parent];

    parent = skip_interposers(code, parent, frame);
    while (role == FUNCTION_OF_SCRIPT && parent &&
           role_of_frame(code, stacks[parent].frame) == FUNCTION_INTERNAL)
        parent = stacks[parent].parent;
    bool in_script = role == FUNCTION_OF_SCRIPT || stacks[parent].in_script;
    return (struct profile_stack){parent, frame, .in_script = in_script, .state = RUN_ON_CPU};
}

static int on_stack(struct profile_code *code, const struct event_stack *e)
{
    uint32_t parent = e->parent;
    if (parent >= code->stacks.count || e->id != code->stacks.count - 1 + e->frames.count)
        return -EBADMSG;
    if (vec_reserve(&code->stacks, code->stacks.count + e->frames.count))
        return -ENOMEM;

    for (unsigned i = 0; i < e->frames.count; i++) {
        uint32_t frame = id_list_at(&e->frames, i);
        if (!is_defined(&code->frames, frame))
            return -EBADMSG;
        uint32_t index = code->stacks.count++;
        struct profile_stack *stack = &code->stacks.at[index];
        *stack = put_on(code, parent, frame);
        stack->truncated = stack->parent ? code->stacks.at[stack->parent].truncated
                                         : code_ends_in(code, index, TRUNCATED_NAME);
        stack->uncovered = code_ends_in(code, index, NOT_SAMPLED_NAME) ||
                           code_ends_in(code, index, SYSTEM_TIME_NAME);
        parent = index;
    }
    return 0;
}

int code_accept(struct profile_code *code, struct intern *strings, const struct event *e)
{
    switch (e->kind) {
    case EVENT_MODULE:
        return on_module(code, strings, &e->module);
    case EVENT_FUNCTION:
        return on_function(code, strings, &e->function);
    case EVENT_FRAME:
        return on_frame(code, &e->frame);
    case EVENT_FRAME_SOURCE:
        return on_frame_source(code, strings, &e->frame_source);
    case EVENT_MACHINE_CODE:
        return on_machine_code(code, strings, &e->machine_code);
    default:
        return on_stack(code, &e->stack);
    }
}

int code_add_marker(struct profile_code *code, struct intern *strings, const char *name)
{
    uint32_t symbol = code->symbols.count;
    int err = on_function(code, strings, &(struct event_function){symbol, .name = name});
    return err ?: on_frame(code, &(struct event_frame){code->frames.count, symbol});
}

int code_init(struct profile_code *code, const char *empty)
{
    struct profile_function no_function = {empty, empty, empty, .plain_name = empty, empty};
    if (vec_push(&code->modules, (struct profile_module){.path = empty, empty, empty}) ||
        vec_push(&code->symbols, (struct profile_symbol){.name = empty}) ||
        vec_push(&code->functions, no_function) ||
        vec_push(&code->lines, (struct profile_line){.file = empty}) ||
        vec_push(&code->frames, (struct profile_frame){0}) ||
        vec_push(&code->stacks, (struct profile_stack){0}) || vec_push(&code->module_by_id, 0))
        return -ENOMEM;
    return 0;
}

void code_free(struct profile_code *code)
{
    vec_free(&code->modules);
    vec_free(&code->symbols);
    vec_free(&code->functions);
    vec_free(&code->lines);
    vec_free(&code->frames);
    vec_free(&code->stacks);
    vec_free(&code->module_by_id);
    map_free(&code->module_by_file);
}
