#include "collect/frames.h"

#include <stdio.h>

#include "collect/code_reader.h"
#include "collect/collector.h"
#include "collect/module_memory.h"

enum {
    SITES_MAX = 96 << 10
};

uint32_t frames_define_module(struct frames *f, enum module_kind kind, const char *path,
                              const char *build_id)
{
    EMIT(f->out, EVENT_MODULE, .module = {++f->module_count, kind, path, build_id});
    return f->module_count;
}

uint32_t frames_define_function(struct frames *f, uint32_t module, uint64_t start, const char *name)
{
    EMIT(f->out, EVENT_FUNCTION, .function = {++f->function_count, module, start, name});
    return f->function_count;
}

uint32_t frames_define_internal(struct frames *f, uint32_t module, const char *name)
{
    EMIT(f->out, EVENT_FUNCTION,
         .function = {++f->function_count, module, 0, name, .role = FUNCTION_INTERNAL});
    return f->function_count;
}

uint32_t frames_define_frame(struct frames *f, uint32_t function, uint64_t address)
{
    EMIT(f->out, EVENT_FRAME, .frame = {++f->frame_count, function, address});
    return f->frame_count;
}

/* Modules are smaller than 2^40 bytes. */
static uint64_t key_in(uint32_t module, uint64_t address)
{
    return (uint64_t)module << 40 | (address & ((UINT64_C(1) << 40) - 1));
}

static uint32_t define_function(struct frames *f, const struct module *m, const struct place *place)
{
    char stub[1024];
    struct symbol_details details;
    if (place->is_stub)
        snprintf(stub, sizeof stub, "%.1000s@plt", place->name);
    symtab_details(&m->symbols, place->symbol, &details);
    bool is_internal = providers_is_internal(f->process->collector, m, place);
    EMIT(f->out, EVENT_FUNCTION,
         .function = {++f->function_count, m->id, place->function_start,
                      place->is_stub ? stub : place->name, details.source, details.aliases,
                      is_internal ? FUNCTION_INTERNAL : FUNCTION_PLAIN});
    return f->function_count;
}

static uint32_t frame_for(struct frames *f, const struct module *m, const struct place *place)
{
    uint64_t key = key_in(m->id, place->function_start);
    uint32_t function = map_get(&f->function_by_start, key);
    if (!function) {
        function = define_function(f, m, place);
        output_failed(f->out, map_put(&f->function_by_start, key, function));
    }
    return frames_define_frame(f, function, place->address);
}

struct module *frames_module(struct frames *f, const struct mapping *mapping, uint64_t *address)
{
    struct origin *origin = mapping->origin;
    if (!origin)
        return NULL;
    if (!origin->module) {
        const struct process *p = f->process;
        struct mapped_by by = {
            p->collector->system, &p->collector->providers, p->pid, p->parent, mapping->start,
            mapping->end};
        if (output_failed(f->out, modules_bind(&f->modules, origin, &by)))
            return NULL;
    }

    struct module *m = origin->module;
    if (!m->id && m->has_tracepoints)
        EMIT(f->out, EVENT_INSTRUMENTED, .instrumented = {m->path});
    if (!m->id)
        m->id =
            frames_define_module(f, m->file.elf ? MODULE_ELF : MODULE_UNREAD, m->path, m->build_id);
    *address += mapping->offset - mapping->start;
    return m;
}

static struct code_facts *facts(struct code_space *space)
{
    struct frames *f = (struct frames *)space;
    if (!f->reader && !f->out->error)
        f->reader = output_allocated(f->out, code_reader_new(f));
    return f->reader ? &f->reader->facts : NULL;
}

/* musl gives no rules for the code that signal handlers return to. */
static bool precedes_signal_return(struct frames *f, uint64_t address)
{
    uint8_t code[SIGRETURN_BYTES];
    struct code_facts *known = facts(&f->space);
    return known && facts_read(known, address + 1, code, sizeof code) == sizeof code &&
           instructions_return_from_signal(code);
}

/* A table may only say that a function which starts threads replaces SP, as Go's does. In the
 * system call itself it has not done so yet. */
static bool follows_clone_call(struct frames *f, uint64_t address)
{
    static const uint8_t call[] = {0xb8, 56, 0, 0, 0, 0x0f, 0x05}; /* mov $56, %eax; syscall */
    uint8_t code[sizeof call];
    struct code_facts *known = HAS_LINK_REGISTER ? NULL : facts(&f->space);
    return known && facts_read(known, address - sizeof code, code, sizeof code) == sizeof code &&
           memcmp(code, call, sizeof code) == 0;
}

/* How far into its function an address is, where neither symbols nor rules say. 0 if unknown. */
static uint64_t guess_offset_in_function(struct frames *f, uint64_t address)
{
    struct code_facts *known = facts(&f->space);
    uint64_t start = known ? starts_guess(&f->reader->starts, &f->reader->source, address) : 0;
    return start && !facts_function(known, start) ? address - start : 0;
}

/* `offset` is in the module's file, and `running` is the same place in the process. */
static bool add_site(struct frames *f, const struct module *m, uint64_t offset, uint64_t running,
                     struct site *site)
{
    uint64_t address;
    if (!module_address(m, offset, &address))
        return false;
    if (f->sites.count == SITES_MAX) {
        f->sites.count = 0;
        map_clear(&f->site_by_place);
        map_clear(&f->function_by_start);
    }

    struct place place = module_describe(m, address);
    output_failed(f->out, fail_reading(place.shortage, m->path));
    if (place.rule.kind == RULE_NONE && m->file.elf && precedes_signal_return(f, running))
        place = (struct place){address, address, "[signal]", .rule.kind = RULE_SIGRETURN};
    else if (place.rule.kind == RULE_NONE && m->file.elf && !*place.name)
        place.function_start = address - guess_offset_in_function(f, running);
    else if (place.rule.kind == RULE_UNKNOWABLE && follows_clone_call(f, running))
        place.rule.kind = RULE_CLONE;
    *site = (struct site){frame_for(f, m, &place), place.rule};
    if (!output_failed(f->out, vec_push(&f->sites, *site)))
        output_failed(f->out, map_put(&f->site_by_place, key_in(m->id, offset), f->sites.count));
    return true;
}

static bool site_in(struct frames *f, const struct module *m, uint64_t offset, uint64_t running,
                    struct site *site)
{
    uint64_t known = map_get(&f->site_by_place, key_in(m->id, offset));
    if (known)
        *site = f->sites.at[known - 1];
    return known || add_site(f, m, offset, running, site);
}

/* A JIT may map a memfd twice, to write its code in one place and run it in another. */
static bool is_generated(const struct mapping *mapping)
{
    return !mapping->origin || !strncmp(mapping->origin->path, "/memfd:", 7);
}

static bool find(struct code_space *space, uint64_t address, struct site *site)
{
    struct frames *f = (struct frames *)space;
    const struct mapping *mapping = code_map_find(&f->process->code, address, f->out->time);
    uint64_t offset = address;
    const struct module *m = mapping ? frames_module(f, mapping, &offset) : NULL;
    return m && m->file.elf && site_in(f, m, offset, address, site);
}

static bool find_passing(struct code_space *space, uint64_t address, struct site *site)
{
    struct frames *f = (struct frames *)space;
    const struct mapping *mapping = code_map_find(&f->process->code, address, f->out->time);
    if (providers_find_code(f->process, address, mapping && is_generated(mapping), site))
        return true;
    f->process->saw_unknown_code |= !mapping;
    uint64_t offset = address;
    const struct module *m = mapping ? frames_module(f, mapping, &offset) : NULL;
    return m && site_in(f, m, offset, address, site);
}

static bool step_by_provider(struct code_space *space, struct runtime_step *step)
{
    return providers_step(((struct frames *)space)->process, step);
}

static const struct cfi *rules(struct code_space *space, uint64_t *address)
{
    struct frames *f = (struct frames *)space;
    const struct mapping *mapping = code_map_find(&f->process->code, *address, f->out->time);
    const struct module *m = mapping ? frames_module(f, mapping, address) : NULL;
    return m && module_address(m, *address, address) ? &m->cfi : NULL;
}

void frames_begin(struct frames *f, struct output *out)
{
    static const char *const names[MARKERS] = {
        [MARKER_TRUNCATED] = TRUNCATED_NAME,     [MARKER_UNKNOWN] = "[unknown]",
        [MARKER_ANONYMOUS] = "[generated code]", [MARKER_KERNEL] = "[kernel]",
        [MARKER_MORE] = "[more frames]",         [MARKER_OWNPERF] = "[ownperf]"};
    f->out = out;
    f->forgotten = f->function_count;
    f->jit_module = 0;
    f->unnamed_function = f->function_count + 1 + MARKER_ANONYMOUS;
    for (int i = 0; i < MARKERS; i++)
        f->markers[i] = frames_define_frame(f, frames_define_function(f, 0, 0, names[i]), 0);
    f->space = (struct code_space){
        0, find, rules, f->markers[MARKER_UNKNOWN], find_passing, .facts = facts};
}

void frames_forget(struct frames *f)
{
    f->sites.count = f->kernel_module = 0;
    map_clear(&f->site_by_place);
    map_clear(&f->function_by_start);
    map_clear(&f->kernel_frames);
    scripts_clear(&f->scripts);
    vec_each (module, &f->modules.loaded)
        (*module)->id = 0;
    frames_begin(f, f->out);
}

struct code_space *frames_space(struct frames *f, struct process *process)
{
    if (process->code.may_hide_files)
        output_failed(f->out,
                      module_memory_find_moved_code(&process->code, process->collector->system,
                                                    process->pid, f->out->time));
    while (!process->code.space)
        process->code.space = ++f->space_count;
    f->process = process;
    f->space.id = process->code.space;
    f->space.pid = process->pid;
    f->space.step = process->followers && providers_have_step(process) ? step_by_provider : NULL;
    return &f->space;
}

/* A kernel frame stands for its whole function, since no lines are ever looked up for it. */
uint32_t frames_kernel(struct frames *f, uint64_t address)
{
    uint32_t frame = map_get(&f->kernel_frames, address);
    if (frame)
        return frame;
    const struct symbol *symbol = kernel_symbols_find(&f->kernel, address);
    if (!symbol)
        return f->markers[MARKER_KERNEL];

    if (f->kernel_frames.count >= SITES_MAX)
        map_clear(&f->kernel_frames);
    if (!f->kernel_module)
        f->kernel_module = frames_define_module(f, MODULE_KERNEL, "[kernel]", "");
    frame = map_get(&f->kernel_frames, symbol->start);
    if (!frame) {
        /* The real address would give away the kernel's randomised layout. */
        uint64_t start = symbol->start - f->kernel.text_start;
        frame = frames_define_frame(
            f, frames_define_function(f, f->kernel_module, start, symbol->name), start);
    }
    output_failed(f->out, map_put(&f->kernel_frames, symbol->start, frame));
    output_failed(f->out, map_put(&f->kernel_frames, address, frame));
    return frame;
}

void frames_free(struct frames *f)
{
    free(f->reader);
    modules_free(&f->modules);
    kernel_symbols_free(&f->kernel);
    map_free(&f->site_by_place);
    map_free(&f->function_by_start);
    map_free(&f->kernel_frames);
    vec_free(&f->sites);
    scripts_clear(&f->scripts);
}
