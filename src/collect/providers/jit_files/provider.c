/* Opening and following a process's perf map or jitdump. */
#include <fcntl.h>
#include <fnmatch.h>
#include <sys/param.h>

#include "base/scope.h"
#include "collect/providers/jit_files/jit_files.h"

#define POLL_INTERVAL (25 * NS_PER_MS)

enum {
    WINDOW_BYTES = 64 << 10
};

const uint8_t *growing_file_peek(struct growing_file *f, size_t *size)
{
    uint64_t left = f->size > f->offset ? f->size - f->offset : 0;
    *size = MIN(*size, left);
    if (*size && f->offset + *size > f->window_offset + f->window.count) {
        size_t wanted = MIN(MAX(*size, WINDOW_BYTES), left);
        bool has_room = vec_reserve(&f->window, wanted) == 0;
        ssize_t got = has_room ? pread(f->fd, f->window.at, wanted, (off_t)f->offset) : -1;
        if (got < 0)
            f->error = has_room ? errno : ENOMEM;
        f->window_offset = f->offset;
        f->window.count = MAX(got, 0);
        *size = MIN(*size, f->window.count);
    }
    return *size ? f->window.at + (f->offset - f->window_offset) : (const uint8_t *)"";
}

void growing_file_adopt(struct growing_file *file, int fd, const struct stat *identity)
{
    if (file->is_open)
        close(file->fd);
    file->fd = fd;
    file->identity = *identity;
    file->is_open = true;
}

bool growing_file_stat(struct growing_file *file, struct stat *status)
{
    if (fstat(file->fd, status))
        file->error = errno;
    return !file->error;
}

/* Once the process has gone, our own root is the best guess. */
void jit_path(const struct jit_process *jit, const char *path, char *out, size_t size)
{
    const struct process *process = jit->follower.process;
    char root[PROC_PATH_MAX];
    if (!SYSTEM_ASK(process->collector->system, path, process->pid, "root", root) ||
        access(root, X_OK))
        *root = '\0';
    snprintf(out, size, "%s%s", root, path);
}

int jit_open(struct jit_process *jit, const char *path, struct stat *status)
{
    scoped_fd int fd = open(path, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    if (fd >= 0 && fstat(fd, status) == 0)
        return S_ISREG(status->st_mode) ? take_fd(fd) : -1;
    if (fd >= 0 || is_shortage(errno))
        jit->file.error = errno;
    return -1;
}

/* Forget the file and all that it said. */
static void close_file(struct jit_process *jit)
{
    generated_clear(&jit->code);
    if (jit->file.is_open)
        close(jit->file.fd);
    vec_free(&jit->file.window);
    if (jit->jitdump)
        vec_free(&jit->jitdump->lines);
    free(take_ptr(jit->jitdump));
    jit->file = (struct growing_file){0};
    jit->map = (struct perf_map){0};
}

/* What was not read may have given an address to other code, so no name is kept. */
static void close_if_failed(struct jit_process *jit)
{
    if (!jit->file.error)
        return;
    char reason[160];
    snprintf(reason, sizeof reason,
             "its perf map or jitdump could not be read, so generated code may lack names: %s",
             strerror(jit->file.error));
    if (!jit->has_reported_failure)
        EMIT(jit->code.frames->out, EVENT_UNSAMPLED,
             .unsampled = {jit->follower.process->pid, 0, reason});
    jit->has_reported_failure = true;
    close_file(jit);
}

void jit_poll(struct jit_process *jit)
{
    if (jit->jitdump) {
        /* A dump that shrinks was begun anew, as by a program that this one has become. */
        if (!jitdump_poll(jit))
            close_file(jit);
    } else if (jit->file.is_open) {
        perf_map_poll(jit);
    }
    close_if_failed(jit);
}

static struct jit_process *follow(struct provider *self, struct process *process)
{
    struct jit_process *jit = (struct jit_process *)provider_follow(self, process);
    if (jit)
        jit->code.frames = &self->collector->frames;
    return jit;
}

/* A jitdump takes the place of any perf map. */
static void open_jitdump(struct jit_process *jit, const char *path)
{
    char reachable[PROC_PATH_MAX + PATH_MAX];
    struct stat status;
    jit_path(jit, path, reachable, sizeof reachable);
    scoped_fd int fd = jit_open(jit, reachable, &status);
    close_if_failed(jit);
    if (fd < 0)
        return;

    close_file(jit);
    jit->jitdump = output_allocated(jit->code.frames->out, calloc(1, sizeof *jit->jitdump));
    if (!jit->jitdump)
        return;
    growing_file_adopt(&jit->file, take_fd(fd), &status);
    jit_poll(jit);
}

static bool on_mapping(struct provider *self, struct process *process, struct thread *thread,
                       const struct code *code)
{
    (void)thread;
    if (code->path[0] != '/' || fnmatch("jit-*.dump", basename(code->path), 0) != 0)
        return false;
    struct jit_process *jit = follow(self, process);
    if (jit && !jit->jitdump)
        open_jitdump(jit, code->path);
    return false;
}

static bool find_code(struct provider *self, struct process *process, uint64_t address,
                      bool is_generated, struct site *site)
{
    struct jit_process *jit = follow(self, process);
    if (!jit)
        return false;
    perf_map_search(jit);
    return generated_site(&jit->code, address, is_generated, site);
}

bool jit_files_look_for(struct process *process)
{
    struct provider *self = providers_find(process->collector, &jit_files_provider);
    struct jit_process *jit = self ? follow(self, process) : NULL;
    if (!jit)
        return false;
    perf_map_search(jit);
    return jit->file.is_open;
}

static void advance(struct follower *self)
{
    struct jit_process *jit = (struct jit_process *)self;
    if (!jit->jitdump)
        return;
    jitdump_advance(jit, self->provider->collector->out.time);
    close_if_failed(jit);
}

/* A JIT may write its file only as it exits. */
static void settle(struct follower *self)
{
    struct jit_process *jit = (struct jit_process *)self;
    jit->next_search = 0;
    jit_poll(jit);
    if (jit->code.site_count)
        perf_map_search(jit);
    advance(self);
}

static void release(struct follower *self)
{
    close_file((struct jit_process *)self);
}

static void begin(struct provider *self)
{
    ((struct jit_files *)self)->start = jitdump_read_clocks();
}

/* One poll serves for all the samples that were taken before it. */
static uint64_t catch_up(struct provider *self, uint64_t time)
{
    struct jit_files *files = (struct jit_files *)self;
    struct follower *follower;
    if (time > files->polled) {
        files->polled = collector_now(self->collector);
        LIST_FOREACH (follower, &self->followers, link)
            jit_poll((struct jit_process *)follower);
    }
    return LIST_EMPTY(&self->followers) ? UINT64_MAX : files->polled + 1;
}

static uint64_t drain(struct provider *self)
{
    struct follower *follower;
    LIST_FOREACH (follower, &self->followers, link)
        if (((struct jit_process *)follower)->file.is_open)
            return POLL_INTERVAL;
    return UINT64_MAX;
}

static void close_in_child(struct provider *self)
{
    struct follower *follower;
    LIST_FOREACH (follower, &self->followers, link) {
        const struct growing_file *file = &((struct jit_process *)follower)->file;
        if (file->is_open)
            provider_close_in_child(file->fd, &file->identity);
    }
}

const struct provider_ops jit_files_provider = {
    .size = sizeof(struct jit_files),
    .follower_size = sizeof(struct jit_process),
    .advance = advance,
    .find_code = find_code,
    .mapping = on_mapping,
    .settle = settle,
    .release = release,
    .begin = begin,
    .catch_up = catch_up,
    .drain = drain,
    .close_in_child = close_in_child,
};
