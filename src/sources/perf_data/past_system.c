#include "sources/perf_data/past_system.h"

#include <fcntl.h>
#include <inttypes.h>
#include <linux/fs.h>
#include <sys/ioctl.h>
#include <sys/param.h>
#include <sys/utsname.h>

#include "base/scope.h"
#include "os/clock.h"
#include "os/machine.h"
#include "os/sys.h"

/* Where perf keeps its copy of a file: `kind` is "elf", "vdso" or "kallsyms". */
static bool cache_path(const char *build_id, const char *kind, char path[PATH_MAX])
{
    const char *home = secure_getenv("HOME");
    return home && strlen(build_id) > 2 &&
           snprintf(path, PATH_MAX, "%s/.debug/.build-id/%.2s/%s/%s", home, build_id, build_id + 2,
                    kind) < PATH_MAX;
}

/* Times */

/* perf's clock is the scheduler's, which counts from boot. This is how far it may be from ours. */
static uint64_t clock_tolerance(const struct survey *survey)
{
    return NS_PER_S + survey->last_time / 2000;
}

/* The file was last written after its last record, and a copy of it later still. If it is from
 * this boot, the time since boot gives a second bound, and otherwise that is later than the truth
 * too. */
static uint64_t estimate_beginning(const struct perf_data *file, const struct survey *survey)
{
    uint64_t length = survey->last_time - survey->first_time;
    uint64_t by_file = file->modified - MIN(length, file->modified);
    if (!survey->first_time || file->events.at[0].attr.use_clockid)
        return by_file;
    uint64_t boot = clock_read(CLOCK_REALTIME) - clock_now();
    return MIN(by_file, boot + survey->first_time + clock_tolerance(survey));
}

/* Files */

/* Returns 1 or 0, or fails. A file system may give a new file the inode of one that was deleted,
 * but then with another generation. */
static int is_mapped_inode(const struct perf_data_record *r, const struct stat *st)
{
    if (st->st_ino != r->mapping.inode)
        return 0;
    if (!r->mapping.generation)
        return 1;
    long generation = 0;
    scoped_fd int fd = open(r->name, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    if (fd < 0)
        return is_shortage(errno) ? fail_errno("cannot open %s", r->name) : 0;
    return ioctl(fd, FS_IOC_GETVERSION, &generation) ||
           (uint32_t)generation == (uint32_t)r->mapping.generation;
}

static uint64_t nanoseconds(struct timespec t)
{
    return t.tv_sec * NS_PER_S + t.tv_nsec;
}

/* What has become of a mapped file. */
enum fate {
    FATE_UNKNOWN,
    FATE_UNCHANGED,
    FATE_CHANGED_WHILE_RECORDED, /* so perf has put another file's build ID in its table */
};

/* Returns an enum fate, or fails. */
static int find_fate(const struct past_system *past, const struct perf_data_record *r)
{
    struct stat st;
    int err = 0;
    if (!past->is_this_host || !r->mapping.inode || r->name[0] != '/' ||
        !try_lookup(&err, stat(r->name, &st) == 0) || !S_ISREG(st.st_mode))
        return fail_reading(err, r->name);
    int is_same = is_mapped_inode(r, &st);
    if (is_same < 0)
        return is_same;

    uint64_t mapped = past->began + (r->time ? r->time - past->survey->first_time : 0);
    if (is_same && nanoseconds(st.st_ctim) <= mapped)
        return FATE_UNCHANGED;
    /* perf changes the ctime itself, when it links a file into its cache. */
    uint64_t changed = nanoseconds(is_same ? st.st_mtim : st.st_ctim);
    uint64_t margin = is_same ? 0 : 2 * clock_tolerance(past->survey);
    if (changed + margin > mapped && changed <= past->file->modified)
        return FATE_CHANGED_WHILE_RECORDED;
    return FATE_UNKNOWN;
}

int past_system_identify(const struct past_system *past, const struct perf_data_record *r,
                         struct code *code)
{
    const struct perf_data_mapping *m = &r->mapping;
    *code = (struct code){m->start, m->start + m->length, m->offset, r->name};
    if (m->build_id_size) {
        code->build_id = m->build_id;
        code->build_id_size = m->build_id_size;
        return 0;
    }

    int fate = find_fate(past, r);
    if (fate < 0)
        return fate;
    if (fate == FATE_UNCHANGED)
        code->inode = m->inode;
    const struct perf_data_build_id *id = perf_data_build_id(past->file, r->name);
    if (id && !id->is_ambiguous && fate != FATE_CHANGED_WHILE_RECORDED) {
        code->build_id = id->bytes;
        code->build_id_size = id->size;
    }
    return 0;
}

static bool locate_file(const struct system *self, const struct origin *origin, unsigned attempt,
                        char path[PATH_MAX])
{
    (void)self;
    if (attempt == 0 && (*origin->build_id || origin->inode))
        return snprintf(path, PATH_MAX, "%s", origin->path) < PATH_MAX;
    return attempt == 1 && cache_path(origin->build_id, "elf", path);
}

/* The kernel */

static bool runs_kernel(const char *wanted)
{
    char notes[4096], found[BUILD_ID_TEXT] = "";
    ssize_t size = machine_read(MACHINE_KERNEL_NOTES, notes, sizeof notes);
    for (struct cursor in = cursor_over(notes, MAX(size, 0)); cursor_left(&in);) {
        Elf64_Nhdr note = cursor_read(&in, Elf64_Nhdr);
        const char *owner = cursor_take(&in, roundup((size_t)note.n_namesz, 4));
        const uint8_t *value = cursor_take(&in, roundup((size_t)note.n_descsz, 4));
        if (!in.overrun && note.n_type == NT_GNU_BUILD_ID && note.n_namesz == 4 &&
            !memcmp(owner, "GNU", 4))
            build_id_format(found, value, note.n_descsz);
    }
    return !strcmp(found, wanted);
}

/* Each boot puts the kernel at another address. So keep the symbols from `start` to `end`, and
 * move them to where they were. */
static void relocate(struct kernel_symbols *kernel, uint64_t start, uint64_t end, uint64_t shift)
{
    size_t kept = 0;
    vec_each (symbol, &kernel->table.symbols) {
        if (symbol->start < start || symbol->start >= end)
            continue;
        symbol->start += shift;
        kernel->table.symbols.at[kept++] = *symbol;
    }
    kernel->table.symbols.count = kept;
    kernel->text_start += shift;
}

/* Takes over `fd`, which is a descriptor of kallsyms or a negative errno value. */
static int read_symbols(const struct survey *survey, int fd, struct kernel_symbols *kernel)
{
    const char *what = "the kernel's symbols";
    if (fd < 0)
        return fail_reading(is_shortage(-fd) ? fd : 0, what);
    scoped_file FILE *file = file_from_fd(fd, "r");
    if (!file)
        return fail_memory();

    /* A table keeps one name for each address, so these two may be missing from it. */
    uint64_t start = 0, end = 0, address;
    for (char line[1024], name[64]; !(start && end) && fgets(line, sizeof line, file);) {
        if (sscanf(line, "%" SCNx64 " %*c %63s", &address, name) != 2)
            continue;
        if (!strcmp(name, survey->kernel_symbol))
            start = address;
        else if (!strcmp(name, "_etext"))
            end = address;
    }
    /* Without a build ID, only the same address shows that it is the same boot. */
    uint64_t shift = survey->kernel_address - start;
    bool fits = start && start + shift < end + shift && (!shift || *survey->kernel_build_id);
    int err = 0;
    if (fits && !ferror(file)) {
        rewind(file);
        err = kernel_symbols_parse(kernel, file);
        relocate(kernel, start, end, shift);
    }
    return !err && ferror(file) ? fail_errno("cannot read %s", what) : err;
}

int past_system_read_kernel(const struct past_system *past, struct kernel_symbols *kernel)
{
    const struct survey *survey = past->survey;
    char path[PATH_MAX];
    int err = 0;
    if (survey->kernel_address && past->is_running_kernel)
        err = read_symbols(survey, machine_open(MACHINE_KERNEL_SYMBOLS), kernel);
    if (!err && survey->kernel_address && !kernel->names.count &&
        cache_path(survey->kernel_build_id, "kallsyms", path))
        err = read_symbols(survey, sys_open(path), kernel);
    return err;
}

static const void *vdso(const struct system *self, size_t *size)
{
    const struct past_system *past = (const struct past_system *)self;
    if (past->is_running_kernel)
        return SYSTEM_ASK(&live_system, vdso, size);
    return elf_rawfile(past->cached_vdso.elf, size);
}

static int open_cached_vdso(struct past_system *past)
{
    char wanted[BUILD_ID_TEXT] = "", path[PATH_MAX];
    const struct perf_data_build_id *id = perf_data_build_id(past->file, "[vdso]");
    if (id)
        build_id_format(wanted, id->bytes, id->size);
    if (cache_path(wanted, "vdso", path) && elf_file_open(&past->cached_vdso, path) &&
        strcmp(past->cached_vdso.build_id, wanted) != 0)
        elf_file_close(&past->cached_vdso);
    return fail_reading(past->cached_vdso.error, "perf's copy of the vDSO");
}

int past_system_open(struct past_system *past, const struct perf_data *file,
                     const struct survey *survey)
{
    struct utsname here = {0};
    uname(&here);
    *past = (struct past_system){
        .system = {.vdso = vdso, .locate_file = locate_file},
        .file = file,
        .survey = survey,
        .began = estimate_beginning(file, survey),
        .is_this_host = !strcmp(file->host, here.nodename),
    };
    uint64_t boot = clock_read(CLOCK_REALTIME) - clock_read(CLOCK_BOOTTIME);
    if (*survey->kernel_build_id)
        past->is_running_kernel = runs_kernel(survey->kernel_build_id);
    else
        past->is_running_kernel =
            past->is_this_host && !strcmp(file->release, here.release) && past->began >= boot;
    return past->is_running_kernel ? 0 : open_cached_vdso(past);
}

void past_system_close(struct past_system *past)
{
    elf_file_close(&past->cached_vdso);
}
