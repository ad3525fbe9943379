/* Turning the library's messages into steps. Any value in a message may be wrong. */
#include "sources/locks/source.h"

#include <sys/param.h>

#include "base/scope.h"

enum {
    IDLE_LOCKS_KEPT = 1024,
    LABEL_SETS_MAX = 16384,
    WARNINGS_MAX = 5,
};

struct lock_thread {
    /* The lock and the waiter of each place's latest recorded wait. */
    struct waiting_place {
        struct lock *lock;
        struct party waiter;
    } places[LOCK_PLACES];

    /* The open wait. It is unwound when it ends, since a stack's number may not last so long. */
    struct waiting_place *waits_at; /* NULL: there is none */
    uint64_t waits_for, registers[REGISTER_COUNT], stack_address;
    VEC(uint8_t) stack; /* and after its `count` bytes, the copy of Python's frames */
    size_t python_size;

    uint64_t release;  /* the number of the step that awaits its stack, counted from 1; or 0 */
    uint64_t released; /* the address of that lock */
};

static struct lock_source *source_of(struct source *self)
{
    return (struct lock_source *)self;
}

static void add_step(struct lock_source *s, struct lock_step step)
{
    output_failed(&s->source.set->collector->out, vec_push(&s->steps, step));
}

/* Locks and threads */

/* Finds or adds. NULL when out of memory, as for the next. */
static struct lock *get_lock(struct lock_source *s, const struct process *process, uint64_t address,
                             uint64_t flags)
{
    struct output *out = &process->collector->out;
    uint32_t pid = flags & LOCK_IS_SHARED ? 0 : process->pid;
    enum lock_kind kind = MIN(flags & LOCK_KIND_MASK, LOCK_SEMAPHORE);
    uint64_t key = address ^ map_pair(kind, pid) * UINT64_C(0x9e3779b97f4a7c15);
    struct lock *known = (struct lock *)map_get(&s->lock_by_key, key);
    if (known)
        return known;

    scoped_free struct lock *lock = output_allocated(out, calloc(1, sizeof *lock));
    if (!lock || output_failed(out, vec_push(&s->locks, lock)))
        return NULL;
    *lock = (struct lock){key, pid, .kind = kind, .blame.is_semaphore = kind == LOCK_SEMAPHORE};
    output_failed(out, map_put(&s->lock_by_key, key, (uintptr_t)lock));
    return take_ptr(lock);
}

static struct lock_thread *get_thread(struct lock_source *s, struct collector *c, uint32_t tid)
{
    struct lock_thread *known = (struct lock_thread *)map_get(&s->threads, tid);
    if (known)
        return known;
    scoped_free struct lock_thread *t = output_allocated(&c->out, calloc(1, sizeof *t));
    if (!t || output_failed(&c->out, map_put(&s->threads, tid, (uintptr_t)t)))
        return NULL;
    return take_ptr(t);
}

static void free_thread(struct lock_thread *t)
{
    for (size_t i = 0; i < LOCK_PLACES; i++)
        if (t->places[i].lock)
            t->places[i].lock->users--;
    vec_free(&t->stack);
    free(t);
}

static void unlist_lock(struct lock_source *s, const struct lock *lock)
{
    if (map_get(&s->lock_by_key, lock->key) == (uintptr_t)lock)
        map_remove(&s->lock_by_key, lock->key);
}

static void free_lock(struct lock *lock)
{
    blame_free(&lock->blame);
    free(lock);
}

/* Keeps memory from growing with a recording's length. The queue must be empty. */
static void prune(struct lock_source *s)
{
    if (s->labels.all.count > LABEL_SETS_MAX) {
        s->labels_forgotten += s->labels.all.count;
        intern_free(&s->labels);
        s->labels = (struct intern){0};
    }
    if (s->locks.count < 2 * s->locks_after_pruning + IDLE_LOCKS_KEPT)
        return;
    size_t kept = 0;
    vec_each (lock, &s->locks) {
        if ((*lock)->users || (*lock)->blame.waits.count) {
            s->locks.at[kept++] = *lock;
        } else {
            unlist_lock(s, *lock);
            free_lock(*lock);
        }
    }
    s->locks.count = s->locks_after_pruning = kept;
}

static struct party describe(struct lock_source *s, struct collector *c,
                             const struct capture *capture)
{
    struct thread *thread = capture->thread;
    struct party party = {thread->tid, collector_stack(c, capture)};
    const char *labels = thread->process->followers ? providers_labels(c, thread) : NULL;
    if (labels && *labels) {
        const char *copy = output_allocated(&c->out, (char *)intern(&s->labels, labels));
        party.labels = copy ? s->labels_forgotten + intern_number(copy) + 1 : 0;
    }
    tasks_announce(&c->tasks, thread);
    return party;
}

/* Waits */

static void end_wait(struct lock_source *s, struct collector *c, struct thread *thread,
                     struct lock_thread *t, enum wait_outcome outcome)
{
    struct waiting_place *place = take_ptr(t->waits_at);
    if (!place)
        return;
    struct capture capture = {thread, .registers = t->registers,
                              .stack = {t->stack_address, t->stack.at, t->stack.count},
                              .python = {t->stack.at + t->stack.count, t->python_size}};
    place->waiter = describe(s, c, &capture);
    add_step(s, (struct lock_step){STEP_WAIT_ENDS, place->lock, c->out.time, place->waiter,
                                   .outcome = outcome});
}

/* The recording's ID for a thread that a lock names as its owner, or 0 if it is not known. */
static uint32_t find_owner(struct collector *c, const struct process *process, uint64_t tid)
{
    uint32_t base = process->pid - process->pid % ID_LIMIT;
    struct thread *owner = tid && tid < ID_LIMIT ? tasks_find_thread(&c->tasks, base + tid) : NULL;
    if (!owner)
        return 0;
    tasks_announce(&c->tasks, owner);
    return owner->tid;
}

static void on_wait_begins(struct lock_source *s, struct collector *c, struct lock_thread *t,
                           const uint64_t *values, const struct capture *capture)
{
    struct process *process = capture->thread->process;
    uint64_t address = values[0], flags = values[1], made_at = values[3];
    uint64_t waited = MIN(values[2], c->out.time - c->began);
    /* The thread has left an earlier one by longjmp(). */
    end_wait(s, c, capture->thread, t, WAIT_VOID);
    struct lock *lock = get_lock(s, process, address, flags);
    if (!lock || !capture->registers ||
        output_failed(&c->out,
                      vec_reserve(&t->stack, capture->stack.size + capture->python.size + 1)))
        return;
    if (!*lock->name || (made_at && made_at != lock->made_at))
        lock->is_ours = !lock_name(c, process, address, made_at, lock->name);
    lock->made_at = made_at;

    struct waiting_place *place = &t->places[(flags >> LOCK_PLACE_SHIFT) % LOCK_PLACES];
    if (place->lock)
        place->lock->users--;
    place->lock = lock;
    lock->users++;

    t->waits_at = place;
    t->waits_for = address;
    t->stack_address = capture->stack.address;
    t->stack.count = capture->stack.size;
    memcpy(t->stack.at, capture->stack.bytes, capture->stack.size);
    t->python_size = capture->python.size;
    if (t->python_size)
        memcpy(t->stack.at + t->stack.count, capture->python.bytes, t->python_size);
    memcpy(t->registers, capture->registers, sizeof t->registers);
    add_step(s, (struct lock_step){STEP_WAIT_BEGINS,
                                   lock,
                                   c->out.time - waited,
                                   {capture->thread->tid},
                                   .owner = find_owner(c, process, values[4])});
}

static void on_sums(struct lock_source *s, struct collector *c, const struct lock_thread *t,
                    const uint64_t *values)
{
    const struct waiting_place *place = &t->places[values[0] % LOCK_PLACES];
    uint64_t total = MIN(values[2], c->out.time - c->began);
    if (place->waiter.tid)
        add_step(s, (struct lock_step){STEP_SUMS, place->lock, c->out.time, place->waiter,
                                       .sums = {values[1], total, MIN(values[3], total)}});
}

/* Releases */

/* Let the queue go on past the thread's latest release. Returns its step, if that is still there.
 */
static struct lock_step *stop_awaiting_stack(struct lock_source *s, struct lock_thread *t)
{
    uint64_t number = t->release;
    t->release = 0;
    if (number <= s->steps_removed + s->next_step)
        return NULL;
    struct lock_step *step = &s->steps.at[number - 1 - s->steps_removed];
    step->awaits_stack = false;
    return step;
}

static void on_release(struct lock_source *s, struct collector *c, struct lock_thread *t,
                       const uint64_t *values, struct thread *thread)
{
    stop_awaiting_stack(s, t);
    struct lock *lock = get_lock(s, thread->process, values[0], values[1]);
    if (!lock)
        return;
    tasks_announce(&c->tasks, thread);
    add_step(s, (struct lock_step){STEP_RELEASE,
                                   lock,
                                   c->out.time,
                                   {thread->tid},
                                   .awaits_stack = true,
                                   .is_signal = (values[1] & LOCK_KIND_MASK) == LOCK_SIGNAL});
    t->release = s->steps_removed + s->steps.count;
    t->released = values[0];
}

/* The frame of the function that took the lock, if that has ended in a tail call to release it and
 * so is missing from the stack. Its frame then reached just up to the present stack pointer. */
static uint32_t find_missing_frame(struct collector *c, const struct capture *capture,
                                   struct call_site taken_at)
{
    struct code_space *space = frames_space(&c->frames, capture->thread->process);
    struct site site;
    if (!taken_at.return_address || !space->find(space, taken_at.return_address - 1, &site) ||
        (site.rule.kind != RULE_SP && site.rule.kind != RULE_FP))
        return 0;
    uint64_t base = site.rule.kind == RULE_SP ? taken_at.stack_pointer : taken_at.frame_pointer;
    return base + site.rule.frame_size == capture->registers[REGISTER_SP] ? site.frame : 0;
}

static void on_release_stack(struct lock_source *s, struct collector *c, struct lock_thread *t,
                             const uint64_t *values, const struct capture *capture)
{
    struct lock_step *step = stop_awaiting_stack(s, t);
    if (!step || values[0] != t->released || !capture->registers)
        return;
    step->party = describe(s, c, capture);
    uint32_t frame =
        find_missing_frame(c, capture, (struct call_site){values[1], values[2], values[3]});
    if (frame)
        step->party.stack = stacks_extend(&c->stacks, &c->out, step->party.stack, frame);
}

/* The hooks */

static void take(struct source *self, struct collector *c, const struct message *message,
                 const struct capture *capture)
{
    struct lock_source *s = source_of(self);
    struct thread *thread = capture->thread;
    const uint64_t *values = message->values;
    if (message->kind == LOCK_HELLO) {
        output_failed(&c->out, map_put(&s->has_library, thread->process->pid, 1));
        return;
    }
    struct lock_thread *t = get_thread(s, c, thread->tid);
    if (!t)
        return;
    if (message->kind == LOCK_WAIT_BEGINS)
        on_wait_begins(s, c, t, values, capture);
    else if (message->kind == LOCK_WAIT_ENDS && values[0] == t->waits_for)
        end_wait(s, c, thread, t, MIN(values[1], WAIT_VOID));
    else if (message->kind == LOCK_RELEASE)
        on_release(s, c, t, values, thread);
    else if (message->kind == LOCK_RELEASE_STACK)
        on_release_stack(s, c, t, values, capture);
    else if (message->kind == LOCK_SUMS)
        on_sums(s, c, t, values);
    lock_steps_run(s);
}

static void dropped(struct source *self, struct collector *c, uint32_t pid, unsigned kind,
                    uint64_t count)
{
    struct lock_source *s = source_of(self);
    if (kind == LOCK_HELLO) {
        output_failed(&c->out, map_put(&s->has_library, pid, 1));
        return;
    }
    if (kind == LOCK_WAIT_ENDS)
        output_failed(&c->out, vec_push(&s->lost_ends, pid));
    if (kind == LOCK_RELEASE || kind == LOCK_RELEASE_STACK)
        EMIT(&c->out, EVENT_LOST,
             .lost = {"a ring had no room for the holder of a lock", count, LOSS_OF_DETAILS});
    else
        EMIT(&c->out, EVENT_LOST,
             .lost = {"a ring had no room for a record of a wait for a lock", count});
}

static bool has_lost_ends(const struct lock_source *s, uint32_t pid)
{
    vec_each (each, &s->lost_ends)
        if (*each == pid)
            return true;
    return false;
}

/* A wait that is still open lasts until now, as in a deadlock. */
static void forget_thread(struct source *self, struct collector *c, struct thread *thread)
{
    struct lock_source *s = source_of(self);
    struct lock_thread *t = (struct lock_thread *)map_get(&s->threads, thread->tid);
    if (!t)
        return;
    end_wait(s, c, thread, t, has_lost_ends(s, thread->process->pid) ? WAIT_VOID : WAIT_GAVE_UP);
    stop_awaiting_stack(s, t);
    lock_steps_run(s);
    map_remove(&s->threads, thread->tid);
    free_thread(t);
}

static void warn_if_unreached(struct lock_source *s, struct collector *c,
                              const struct process *process)
{
    char text[400];
    if (map_get(&s->has_library, process->pid) || s->warnings++ >= WARNINGS_MAX)
        return;
    snprintf(text, sizeof text,
             "The locks of %s (%u) were not recorded. That needs a program which is linked "
             "dynamically with glibc, is not setuid, has no sanitizer, is not written in Go, and "
             "keeps LD_PRELOAD. Use --wall to see where it waits.",
             process->name, process->pid);
    EMIT(&c->out, EVENT_WARNING, .warning = {process->pid, 0, "locks", text});
}

/* Those of a process, or with 0 the shared ones. */
static void finish_locks(struct lock_source *s, struct collector *c, uint32_t pid)
{
    vec_each (lock, &s->locks) {
        if ((*lock)->pid == pid) {
            add_step(s, (struct lock_step){STEP_LAST, *lock, c->out.time});
            unlist_lock(s, *lock);
        }
    }
    lock_steps_run(s);
}

static void program_ends(struct source *self, struct collector *c, struct process *process,
                         bool by_exec)
{
    struct lock_source *s = source_of(self);
    struct thread *thread;
    LIST_FOREACH (thread, &process->threads, link)
        forget_thread(self, c, thread);
    finish_locks(s, c, process->pid);
    /* Before an exec it may have been the child of vfork(), which says no hello. */
    if (!by_exec)
        warn_if_unreached(s, c, process);
    map_remove(&s->has_library, process->pid);
}

/* Any of the process's open waits may be one that has ended, so they all count only so far. */
static void abandon_waits(struct lock_source *s, struct collector *c, struct process *process)
{
    struct thread *thread;
    LIST_FOREACH (thread, &process->threads, link) {
        struct lock_thread *t = (struct lock_thread *)map_get(&s->threads, thread->tid);
        if (t)
            end_wait(s, c, thread, t, WAIT_VOID);
    }
}

static uint64_t end_pass(struct source *self, struct collector *c)
{
    struct lock_source *s = source_of(self);
    vec_each (pid, &s->lost_ends)
        if (tasks_process(&c->tasks, *pid))
            abandon_waits(s, c, tasks_process(&c->tasks, *pid));
    s->lost_ends.count = 0;
    lock_steps_run(s);
    if (!s->steps.count)
        prune(s);
    return NEVER;
}

static bool is_wanted(const struct recording_request *request)
{
    return request->options.flags & OWNPERF_RECORDING_LOCKS;
}

static int open_source(struct source *self, struct collector *c)
{
    (void)c;
    if (self->request->target.kind == TARGET_COMMAND)
        return 0;
    return fail(EINVAL,
                "locks can be recorded only in a command that ownperf starts, since a "
                "library must be loaded before it runs. For a running program, use --wall.");
}

static void start(struct source *self, struct collector *c)
{
    (void)c;
    struct lock_source *s = source_of(self);
    s->wait_measure = source_define_measure(self, LOCK_WAIT_MEASURE, UNIT_NANOSECONDS);
    s->blame_measure = source_define_measure(self, LOCK_BLAME_MEASURE, UNIT_NANOSECONDS);
}

static void stop(struct source *self, struct collector *c)
{
    struct process *process;
    LIST_FOREACH (process, &c->tasks.processes, link)
        program_ends(self, c, process, false);
    finish_locks(source_of(self), c, 0);
}

static void close_source(struct source *self)
{
    struct lock_source *s = source_of(self);
    for (size_t i = 0; i < s->threads.size; i++)
        if (s->threads.slots[i].value)
            free_thread((struct lock_thread *)s->threads.slots[i].value);
    vec_each (lock, &s->locks)
        free_lock(*lock);
    vec_free(&s->locks);
    map_free(&s->lock_by_key);
    map_free(&s->threads);
    map_free(&s->has_library);
    vec_free(&s->lost_ends);
    intern_free(&s->labels);
    vec_free(&s->steps);
}

static const struct extension_type extension = {EXTENSION_LOCKS, .take = take, .dropped = dropped,
                                                .program_ends = program_ends};

const struct source_type lock_source = {
    .size = sizeof(struct lock_source),
    .extension = &extension,
    .is_wanted = is_wanted,
    .open = open_source,
    .start = start,
    .end_pass = end_pass,
    .forget_thread = forget_thread,
    .stop = stop,
    .close = close_source,
};
