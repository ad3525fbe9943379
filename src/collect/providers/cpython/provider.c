/* Recognising CPython in files and processes, and taking in the copies of its frames. */
#include <fcntl.h>

#include "agent/ring/ring.h"
#include "base/scope.h"
#include "collect/providers/cpython/state.h"

#define ONLY_NATIVE ", so those samples have only native frames"

/* Each follows "N lost because". */
static const struct provider_loss losses[] = {
    [LOST_BY_CHANGE] = {"Python was in the middle of changing its frames, or in a "
                        "subinterpreter" ONLY_NATIVE,
                        LOSS_OF_DETAILS},
    [LOST_DEFINITION] = {"the names of Python's functions were in a lost record" ONLY_NATIVE,
                         LOSS_OF_DETAILS},
    [LOST_AT_START] =
        {"ownperf had not reached a Python process or thread, as at its start" ONLY_NATIVE,
         LOSS_OF_DETAILS},
    [LOST_WITHOUT_READER] = {"Python's frames can be read only with the right to load BPF "
                             "programs, or in a command that is recorded with the default or the "
                             "timer engine" ONLY_NATIVE,
                             LOSS_OF_DETAILS},
    [LOST_BY_VERSION] = {"this Python is not one of CPython 3.9 to 3.14" ONLY_NATIVE,
                         LOSS_OF_DETAILS},
};

static bool starts_with(const char *text, const char *start)
{
    return !strncmp(text, start, strlen(start));
}

/* Files */

struct exports {
    const struct elf_file *file;
    Elf_Data *symbols, *names;
    int err;
};

static bool read_contents(struct exports *e, const GElf_Sym *symbol, void *contents, uint32_t size)
{
    GElf_Shdr section;
    if (!gelf_getshdr(elf_getscn(e->file->elf, symbol->st_shndx), &section) ||
        section.sh_type == SHT_NOBITS || symbol->st_size < size)
        return false;
    int64_t offset = (int64_t)(section.sh_offset + symbol->st_value - section.sh_addr);
    Elf_Data *data =
        try_lookup(&e->err, elf_getdata_rawchunk(e->file->elf, offset, size, ELF_T_BYTE));
    if (data)
        memcpy(contents, data->d_buf, size);
    return data;
}

static uint64_t find_export(void *context, const char *name, void *contents, uint32_t size)
{
    struct exports *e = context;
    size_t length = strlen(name) + 1;
    GElf_Sym symbol;
    for (int i = 0; gelf_getsym(e->symbols, i, &symbol); i++)
        if (symbol.st_shndx != SHN_UNDEF && symbol.st_name + length <= e->names->d_size &&
            !memcmp((const char *)e->names->d_buf + symbol.st_name, name, length))
            return !size || read_contents(e, &symbol, contents, size) ? symbol.st_value : 0;
    return 0;
}

static int open_table(struct elf_file *file, void **table, size_t *bytes)
{
    static const char sign[] = "PyEval_EvalCode"; /* which every version exports */
    struct exports e = {file};
    e.names = elf_file_data(file, ".dynstr", &e.err);
    if (!e.names || !e.names->d_buf || !memmem(e.names->d_buf, e.names->d_size, sign, sizeof sign))
        return e.err;
    e.symbols = elf_file_data(file, ".dynsym", &e.err);
    if (!e.symbols || !find_export(&e, sign, NULL, 0))
        return e.err;

    struct interpreter_file *interpreter = calloc(1, sizeof *interpreter);
    if (!interpreter)
        return -ENOMEM;
    interpreter->is_known = gelf_getclass(file->elf) == ELFCLASS64 &&
                            python_identify(&interpreter->runtime, find_export, &e);
    *table = interpreter;
    *bytes = sizeof *interpreter;
    return e.err;
}

static bool describe_nothing(const void *table, uint64_t address, struct place *place)
{
    (void)table, (void)address, (void)place;
    return false;
}

/* All of the interpreter's file is, but for the garbage collector and the entries of libraries that
 * some builds link in. */
static bool is_internal(const struct module *module, const struct place *place)
{
    static const char *const others[] = {"gc_collect", "_PyGC_Collect", "PyGC_Collect", "BZ2_",
                                         "EVP_",       "SSL_",          "XML_",         "ZSTD_",
                                         "deflate",    "inflate",       "lzma_",        "sqlite3_"};
    if (!interpreter_in(module))
        return false;
    for (size_t i = 0; i < COUNT_OF(others) && !place->is_stub; i++)
        if (starts_with(place->name, others[i]))
            return false;
    return true;
}

bool cpython_is_named(const char *path)
{
    const char *name = basename(path);
    return starts_with(name, "python") || starts_with(name, "libpython") ||
           starts_with(name, "platform-python");
}

bool cpython_is_command(const char *path)
{
    char line[256] = "";
    if (cpython_is_named(path))
        return true;
    scoped_fd int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (fd < 0 || read(fd, line, sizeof line - 1) < 0)
        return false;
    line[strcspn(line, "\n")] = '\0';
    return starts_with(line, "#!") && strstr(line, "python");
}

/* Processes */

static bool on_mapping(struct provider *self, struct process *process, struct thread *thread,
                       const struct code *code)
{
    (void)thread;
    if (!cpython_is_named(code->path))
        return false;
    struct python_process *python = (struct python_process *)provider_follow(self, process);
    if (python && !python->code)
        python->must_look = true;
    return false;
}

static void on_fork(struct follower *self, struct process *child)
{
    const struct python_process *parent = (const struct python_process *)self;
    struct python_process *python = (struct python_process *)provider_follow(self->provider, child);
    if (!python)
        return;
    python->must_look = parent->must_look;
    python->copies_itself = parent->copies_itself;
    python->code = parent->code;
    python->interpreter = parent->interpreter;
    /* The kernel's reader knows a program by what a fork leaves as it is. */
    python->told = parent->told & CPYTHON_FOR_SAMPLES;
}

bool python_find_interpreter(struct python_process *python)
{
    struct process *process = python->follower.process;
    struct frames *frames = &process->collector->frames;
    if (!python->must_look)
        return python->code;
    python->must_look = false;
    frames_space(frames, process);
    vec_each (mapping, &process->code.mappings) {
        /* A program that embeds Python can have any name, if it has shown that it has frames. */
        if (!mapping->origin || !(python->copies_itself || cpython_is_named(mapping->origin->path)))
            continue;
        /* The first and last pages of a mapping may hold other things than code. */
        uint64_t running = mapping->start + (mapping->end - mapping->start) / 2, address = running;
        const struct module *module = frames_module(frames, mapping, &address);
        if (!interpreter_in(module) || !module_address(module, address, &address))
            continue;
        python->code = running;
        python->interpreter = *interpreter_in(module);
        python->interpreter.runtime.address += running - address;
        break;
    }
    return python->code;
}

bool cpython_tell(struct collector *c, enum cpython_listener listener, cpython_tell_fn *tell,
                  void *context)
{
    struct provider *provider = providers_find(c, &cpython_provider);
    bool has_told_all = true;
    for (struct follower *f = provider ? LIST_FIRST(&provider->followers) : NULL; f;
         f = LIST_NEXT(f, link)) {
        struct python_process *python = (struct python_process *)f;
        if (python->told & listener || !python_find_interpreter(python) ||
            !python->interpreter.is_known)
            continue;
        if (tell(context, f->process, &python->interpreter.runtime, python->code))
            python->told |= listener;
        else
            has_told_all = false;
    }
    return has_told_all;
}

void cpython_note_reader_in_kernel(struct collector *c, bool is_there)
{
    struct cpython *s = (struct cpython *)providers_find(c, &cpython_provider);
    if (s)
        s->has_reader_in_kernel = is_there;
}

/* Copies */

bool python_next_item(struct cursor *in, struct python_item *item, struct cursor *definition)
{
    *item = cursor_read(in, struct python_item);
    const void *bytes = cursor_take(in, item->definition_size);
    if (in->overrun)
        return false;
    *definition = cursor_over(bytes, item->definition_size);
    return true;
}

struct python_frames cpython_accept(struct collector *c, struct process *process, const void *copy,
                                    size_t size)
{
    struct cpython *s = (struct cpython *)providers_find(c, &cpython_provider);
    struct cursor in = cursor_over(copy, size), definition;
    struct python_copy head = cursor_read(&in, struct python_copy);
    if (!s || head.size < sizeof head || head.size > size || head.size > PYTHON_COPY_MAX)
        return (struct python_frames){0};

    in.end = (const uint8_t *)copy + head.size;
    for (struct python_item item; python_next_item(&in, &item, &definition);)
        if (item.definition_size)
            python_codes_define(&s->codes, c, item.value, head.minor_version, definition);

    struct python_process *python =
        process ? (struct python_process *)provider_follow(&s->provider, process) : NULL;
    if (python) {
        python->copies_itself = true;
        python->must_look = !python->code;
    }
    return (struct python_frames){copy, head.size};
}

struct python_frames cpython_accept_after(struct collector *c, struct process *process,
                                          const void *record, size_t used, size_t size)
{
    used = record_size(used);
    if (used >= size)
        return (struct python_frames){0};
    return cpython_accept(c, process, (const uint8_t *)record + used, size - used);
}

static void close_provider(struct provider *self)
{
    struct cpython *s = (struct cpython *)self;
    python_codes_free(&s->codes);
    map_free(&s->roles);
    vec_free(&s->frames);
    vec_free(&s->calls);
}

const struct provider_ops cpython_provider = {
    .size = sizeof(struct cpython),
    .follower_size = sizeof(struct python_process),
    .losses = losses,
    .open_table = open_table,
    .describe = describe_nothing,
    .is_internal = is_internal,
    .find_frames = python_find_frames,
    .add_frames = python_add_frames,
    .mapping = on_mapping,
    .forked = on_fork,
    .close = close_provider,
};
