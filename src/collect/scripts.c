#include "collect/scripts.h"

#include <stdio.h>

#include "collect/frames.h"
#include "collect/output.h"

enum {
    LINES_MAX = 96 << 10 /* at which the tables start afresh */
};

/* Returns 0 when out of memory, like the next. */
static uint32_t module_of(struct frames *f, const char *path)
{
    struct scripts *s = &f->scripts;
    const char *file = intern(&s->texts, path);
    if (!file)
        return 0;
    uint32_t module = map_get(&s->module_by_file, (uintptr_t)file);
    if (!module)
        module = frames_define_module(f, MODULE_RUNTIME, file, "");
    return map_put(&s->module_by_file, (uintptr_t)file, module) ? 0 : module;
}

static uint32_t function_of(struct frames *f, const struct script_line *line)
{
    struct scripts *s = &f->scripts;
    uint32_t module = module_of(f, line->file);
    const char *name = intern(&s->texts, line->function);
    if (!module || !name)
        return 0;

    char text[48];
    snprintf(text, sizeof text, "%x %x %x %x", module, intern_number(name), line->first_line,
             line->first_column);
    const char *place = intern(&s->texts, text);
    if (!place)
        return 0;
    uint32_t function = map_get(&s->function_by_place, (uintptr_t)place);
    if (function)
        return function;

    function = ++f->function_count;
    uint64_t start = (uint64_t)line->first_column << 32 | line->first_line;
    EMIT(f->out, EVENT_FUNCTION,
         .function = {function, module, start, name, .role = FUNCTION_OF_SCRIPT});
    return map_put(&s->function_by_place, (uintptr_t)place, function) ? 0 : function;
}

uint32_t scripts_frame(struct frames *f, const struct script_line *line)
{
    struct scripts *s = &f->scripts;
    if (s->frame_by_line.count >= LINES_MAX)
        scripts_clear(s);
    uint32_t function = function_of(f, line);
    if (!function) {
        output_failed(f->out, fail_memory());
        return 0;
    }

    uint64_t key = map_pair(function, line->line);
    uint32_t frame = map_get(&s->frame_by_line, key);
    if (frame)
        return frame;
    frame = frames_define_frame(f, function, 0);
    EMIT(f->out, EVENT_FRAME_SOURCE, .frame_source = {frame, function, line->line, line->file});
    output_failed(f->out, map_put(&s->frame_by_line, key, frame));
    return frame;
}

void scripts_clear(struct scripts *s)
{
    intern_free(&s->texts);
    map_free(&s->module_by_file);
    map_free(&s->function_by_place);
    map_free(&s->frame_by_line);
    *s = (struct scripts){0};
}
