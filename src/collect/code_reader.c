/* Code comes from its file if that is still the same, since the process may be gone by now. Other
 * code is read from the process, some time after the sample. It may have been rewritten meanwhile,
 * which is one reason why the unwinder checks all that it derives. */
#include "collect/code_reader.h"

#include <fcntl.h>
#include <sys/param.h>

#include "base/scope.h"
#include "collect/collector.h"
#include "os/clock.h"

struct location {
    const struct mapping *mapping;
    const struct module *module; /* NULL unless it is an ELF file */
    struct code_key key;
};

static bool locate(struct code_source *source, uint64_t address, struct location *at)
{
    struct frames *f = ((struct code_reader *)source)->frames;
    at->mapping = code_map_find(&f->process->code, address, f->out->time);
    if (!at->mapping)
        return false;
    uint64_t offset = address;
    at->module = frames_module(f, at->mapping, &offset);
    if (at->module && at->module->file.elf) {
        at->key = (struct code_key){offset, at->module->id, 0};
    } else {
        at->module = NULL;
        at->key = (struct code_key){address, f->process->pid, 1 + f->out->time / NS_PER_S};
    }
    return true;
}

static bool identify(struct code_source *source, uint64_t address, struct code_key *key)
{
    struct location at;
    if (!locate(source, address, &at))
        return false;
    *key = at.key;
    return true;
}

size_t code_reader_read_file(const struct module *m, uint64_t offset, uint8_t *out, size_t wanted)
{
    size_t size;
    const char *image = m->file.image ? elf_rawfile(m->file.elf, &size) : NULL;
    if (image) {
        size = offset < size ? MIN(size - offset, wanted) : 0;
        if (size)
            memcpy(out, image + offset, size);
        return size;
    }

    struct stat st;
    /* Merely opening a device or a FIFO can block or have effects. */
    if (stat(m->path, &st) || !modules_same_file(&st, &m->identity))
        return 0;
    scoped_fd int fd = open(m->path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    ssize_t got = fd < 0 ? 0 : pread(fd, out, wanted, (off_t)offset);
    return MAX(got, 0);
}

/* The first thread may have ended, and its ID then reaches no memory. */
size_t code_reader_read_process(const struct process *process, uint64_t address, void *out,
                                size_t wanted)
{
    const struct thread *thread = LIST_FIRST(&process->threads);
    const struct system *system = process->collector->system;
    size_t size = SYSTEM_ASK(system, read_memory, process->pid, address, out, wanted);
    if (!size && thread && thread->tid != process->pid)
        size = SYSTEM_ASK(system, read_memory, thread->tid, address, out, wanted);
    return size;
}

/* `address` is that of a page. NULL if no code is there. */
static const struct code_page *page_at(struct code_reader *reader, uint64_t address)
{
    struct location at;
    if (!locate(&reader->source, address, &at))
        return NULL;
    struct code_page *page =
        &reader->pages[(at.key.offset / CODE_PAGE_BYTES + at.key.owner * UINT64_C(7)) % CODE_PAGES];
    /* A JIT may have added the sample's code to the page since it was read. */
    bool is_recent = at.module || page->read_at >= reader->frames->out->time;
    if (code_keys_equal(page->key, at.key) && is_recent)
        return page;

    size_t size =
        at.module ? code_reader_read_file(at.module, at.key.offset, page->bytes, CODE_PAGE_BYTES)
                  : 0;
    if (!size)
        size = code_reader_read_process(reader->frames->process, address, page->bytes,
                                        CODE_PAGE_BYTES);
    /* The last samples of a process are read after its end. Its code as it was must do for them. */
    bool is_older_copy = page->key.epoch && at.key.epoch && page->key.owner == at.key.owner &&
                         page->key.offset == at.key.offset;
    if (size || !is_older_copy)
        page->size = size;
    page->key = at.key;
    page->read_at = collector_now(reader->frames->process->collector);
    return page;
}

static size_t read_code(struct code_source *source, uint64_t address, uint8_t *out, size_t size)
{
    size_t done = 0;
    while (done < size) {
        size_t within = (address + done) % CODE_PAGE_BYTES;
        const struct code_page *page =
            page_at((struct code_reader *)source, address + done - within);
        if (!page || page->size <= within)
            break;
        size_t part = MIN(size - done, page->size - within);
        memcpy(out + done, page->bytes + within, part);
        done += part;
    }
    return done;
}

static struct code_function describe(struct code_source *source, uint64_t address)
{
    struct location at;
    uint64_t in_file;
    if (!locate(source, address, &at) || !at.module ||
        !module_address(at.module, at.key.offset, &in_file))
        return (struct code_function){.name = ""};

    struct place place = module_describe(at.module, in_file);
    bool has_start = *place.name || place.rule.kind != RULE_NONE;
    return (struct code_function){has_start ? address - (in_file - place.function_start) : 0,
                                  place.name, place.is_stub};
}

struct code_reader *code_reader_new(struct frames *frames)
{
    struct code_reader *reader = calloc(1, sizeof *reader);
    if (!reader)
        return NULL;
    reader->source = (struct code_source){identify, read_code, describe};
    reader->frames = frames;
    reader->facts.explorer.source = &reader->source;
    return reader;
}
