#include "collect/provider.h"

#include <sys/param.h>
#include <unistd.h>

#include "collect/collector.h"

/* Runs the next statement with `p` set to each of a collector's providers that has the hook. */
// NOLINTBEGIN(bugprone-macro-parentheses): `p` is declared here
#define each_provider_with(hook, p, collector)                              \
    for (struct provider *const *next_ = (collector)->providers.at, *p;     \
         next_ < (collector)->providers.at + (collector)->providers.count;) \
        if ((p = *next_++), p->ops->hook)

#define each_follower(f, process) \
    for (struct follower *f = (process)->followers; f; f = f->next_of_process)
// NOLINTEND(bugprone-macro-parentheses)

static size_t state_size(const struct provider_ops *ops)
{
    return MAX(ops->size, sizeof(struct provider));
}

static void initialise(struct provider *p, const struct provider_ops *ops, struct collector *c)
{
    memset(p + 1, 0, state_size(ops) - sizeof *p);
    *p = (struct provider){ops, c, .fd = -1};
    c->providers.due = 0;
}

int providers_add(struct collector *c, const struct provider_ops *ops)
{
    if (c->providers.count == PROVIDERS_MAX)
        return fail(E2BIG, "there are more than %d frame providers", PROVIDERS_MAX);
    struct provider *p = malloc(state_size(ops));
    if (!p)
        return fail_memory();
    initialise(p, ops, c);
    c->providers.at[c->providers.count++] = p;
    return 0;
}

struct provider *providers_find(const struct collector *c, const struct provider_ops *ops)
{
    for (size_t i = 0; i < c->providers.count; i++)
        if (c->providers.at[i]->ops == ops)
            return c->providers.at[i];
    return NULL;
}

void providers_reset(struct collector *c)
{
    providers_leave_self(c);
    for (size_t i = 0; i < c->providers.count; i++) {
        struct provider *p = c->providers.at[i];
        for (struct follower *f = LIST_FIRST(&p->followers), *next; f; f = next) {
            next = LIST_NEXT(f, link);
            provider_unfollow(f);
        }
        if (p->ops->close)
            p->ops->close(p);
        initialise(p, p->ops, c);
    }
}

void providers_free(struct collector *c)
{
    providers_reset(c);
    while (c->providers.count)
        free(c->providers.at[--c->providers.count]);
}

/* Processes. */

struct follower *provider_follow(struct provider *p, struct process *process)
{
    struct follower *f = provider_follower(p, process);
    if (f)
        return f;
    f = output_allocated(&p->collector->out, calloc(1, MAX(p->ops->follower_size, sizeof *f)));
    if (!f)
        return NULL;
    *f = (struct follower){p, process, .next_of_process = process->followers};
    process->followers = f;
    LIST_INSERT_HEAD(&p->followers, f, link);
    p->due = p->collector->providers.due = 0;
    return f;
}

void provider_unfollow(struct follower *f)
{
    if (f->provider->ops->release)
        f->provider->ops->release(f);
    struct follower **link = &f->process->followers;
    while (*link != f)
        link = &(*link)->next_of_process;
    *link = f->next_of_process;
    LIST_REMOVE(f, link);
    free(f);
}

bool providers_see_mapping(struct process *process, struct thread *thread, const struct code *code)
{
    each_provider_with (mapping, p, process->collector)
        if (p->ops->mapping(p, process, thread, code))
            return true;
    return false;
}

void providers_see_fork(struct process *parent, struct process *child)
{
    each_follower (f, parent)
        if (f->provider->ops->forked)
            f->provider->ops->forked(f, child);
}

void providers_see_end(struct process *process)
{
    for (struct follower *f = process->followers, *next; f; f = next) {
        next = f->next_of_process;
        if (f->provider->ops->settle)
            f->provider->ops->settle(f);
        provider_unfollow(f);
    }
}

/* Samples. */

void providers_advance(struct collector *c, struct process *process)
{
    (void)c;
    each_follower (f, process)
        if (f->provider->ops->advance)
            f->provider->ops->advance(f);
}

bool providers_find_code(struct process *process, uint64_t address, bool is_generated,
                         struct site *site)
{
    each_provider_with (find_code, p, process->collector)
        if (p->ops->find_code(p, process, address, is_generated, site))
            return true;
    return false;
}

bool providers_have_step(const struct process *process)
{
    each_follower (f, process)
        if (f->provider->ops->step)
            return true;
    return false;
}

bool providers_step(struct process *process, struct runtime_step *step)
{
    each_follower (f, process)
        if (f->provider->ops->step && f->provider->ops->step(f, step))
            return true;
    return false;
}

/* Unwind the native stack, and let the followers that have frames add them to each of its own. */
static size_t merge_with_native(struct collector *c, const struct capture *capture)
{
    struct process *process = capture->thread->process;
    const struct unwound *unwound = &c->unwound;
    size_t depth = 0, room = PROVIDED_FRAMES_MAX;
    collector_unwind(c, capture, c->places);
    if (!unwound->complete)
        c->stack[depth++] = c->frames.markers[MARKER_TRUNCATED];

    for (size_t i = unwound->count; i-- > capture->requested;) {
        struct native_frame native = {unwound->frames[i], &c->places[i],
                                      i + 1 < unwound->count ? &c->places[i + 1] : NULL};
        const size_t own_depth = depth++;
        each_follower (f, process) {
            if (!f->has_frames)
                continue;
            size_t added = f->provider->ops->add_frames(f, &native, c->stack + depth, room);
            depth += added;
            room -= added;
        }
        c->stack[own_depth] = native.frame;
        if (!native.frame)
            memmove(c->stack + own_depth, c->stack + own_depth + 1,
                    (--depth - own_depth) * sizeof *c->stack);
    }
    return depth;
}

size_t providers_build_stack(struct collector *c, const struct capture *capture)
{
    bool has_frames = false;
    each_follower (f, capture->thread->process) {
        const struct provider_ops *ops = f->provider->ops;
        enum provided_frames found =
            ops->find_frames ? ops->find_frames(f, capture) : PROVIDED_NONE;
        if (found == PROVIDED_ALONE)
            return ops->add_frames(f, NULL, c->stack, PROVIDED_FRAMES_MAX);
        f->has_frames = found == PROVIDED_WITHIN_NATIVE;
        has_frames |= f->has_frames;
    }
    return has_frames ? merge_with_native(c, capture) : 0;
}

bool providers_is_internal(struct collector *c, const struct module *module,
                           const struct place *place)
{
    each_provider_with (is_internal, p, c)
        if (p->ops->is_internal(module, place))
            return true;
    return false;
}

const char *providers_labels(struct collector *c, struct thread *thread)
{
    (void)c;
    each_follower (f, thread->process) {
        const char *labels = f->provider->ops->labels ? f->provider->ops->labels(f, thread) : NULL;
        if (labels)
            return labels;
    }
    return NULL;
}

/* The recording. */

int providers_prepare_command(struct collector *c, char ***envp)
{
    each_provider_with (prepare_command, p, c) {
        int err = p->ops->prepare_command(p, envp);
        if (err)
            return err;
    }
    return 0;
}

void providers_attach(struct collector *c, uint32_t pid)
{
    each_provider_with (attach, p, c)
        p->ops->attach(p, pid);
}

void providers_observe_self(struct collector *c, void (*wake)(void *context), void *context)
{
    each_provider_with (observe_self, p, c) {
        p->ops->observe_self(p, wake, context);
        p->due = c->providers.due = 0;
    }
}

void providers_start_threads(struct collector *c)
{
    each_provider_with (start_threads, p, c)
        p->ops->start_threads(p);
}

void providers_leave_self(struct collector *c)
{
    each_provider_with (leave_self, p, c)
        p->ops->leave_self(p);
}

void providers_begin(struct collector *c)
{
    each_provider_with (begin, p, c)
        p->ops->begin(p);
}

void providers_close_in_child(struct collector *c)
{
    each_provider_with (close_in_child, p, c)
        p->ops->close_in_child(p);
}

void provider_close_in_child(int fd, const struct stat *identity)
{
    struct stat status;
    if (fstat(fd, &status) == 0 && is_same_inode(&status, identity))
        close(fd);
}

int providers_fd(const struct collector *c, size_t index)
{
    return index < c->providers.count ? c->providers.at[index]->fd : -1;
}

static void update_due(struct collector *c)
{
    c->providers.due = UINT64_MAX;
    each_provider_with (catch_up, p, c)
        if (!p->is_catching_up)
            c->providers.due = MIN(c->providers.due, p->due);
}

/* A provider that adds samples sets the time, which calls this again for the other providers. */
void providers_catch_up(struct collector *c, uint64_t time)
{
    each_provider_with (catch_up, p, c) {
        if (p->due > time || p->is_catching_up)
            continue;
        p->is_catching_up = true;
        update_due(c);
        p->due = p->ops->catch_up(p, time);
        p->is_catching_up = false;
    }
    update_due(c);
}

static void report_losses(struct collector *c)
{
    each_provider_with (losses, p, c) {
        for (size_t i = 0; i < PROVIDER_LOSSES_MAX; i++) {
            if (p->lost[i])
                EMIT(&c->out, EVENT_LOST,
                     .lost = {p->ops->losses[i].cause, p->lost[i], p->ops->losses[i].what});
            p->lost[i] = 0;
        }
    }
}

uint64_t providers_drain(struct collector *c)
{
    struct follower *f;
    each_provider_with (advance, p, c)
        LIST_FOREACH (f, &p->followers, link)
            p->ops->advance(f);

    uint64_t wait = UINT64_MAX;
    each_provider_with (drain, p, c) {
        uint64_t wanted = p->ops->drain(p);
        wait = MIN(wait, wanted);
    }
    report_losses(c);
    return wait;
}

void providers_settle(struct collector *c)
{
    struct follower *f;
    each_provider_with (settle, p, c)
        LIST_FOREACH (f, &p->followers, link)
            p->ops->settle(f);
    report_losses(c);
}
