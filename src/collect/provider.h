/* Frame providers: how a language or a runtime adds what native unwinding cannot give.
 *
 * A provider fills in the hooks of struct provider_ops that it needs, and has a line in
 * providers/list.c. It can contribute in four ways:
 *
 *   names and unwind rules from a table in an ELF file, as Go has       open_table, describe
 *   names and unwind rules for code that is generated at run time       find_code
 *   frames whose layout only the runtime knows, as in a JVM             step
 *   frames that run within native ones, as an interpreter's do          find_frames, add_frames
 *
 * A provider "follows" the processes that it cares about, mostly from the moment that its `mapping`
 * hook sees their runtime. Its state for one such process is a "follower". The hooks that run for
 * each sample are those of followers, so any other process pays for one test of a pointer.
 *
 * Hooks run on the collector's thread unless they say otherwise. They reach the process through
 * collector->system, and report a failure with output_failed(). */
#pragma once

#include <sys/stat.h>

#include "collect/tasks.h"
#include "unwind/unwind.h"

enum {
    PROVIDERS_MAX = 8,
    PROVIDER_LOSSES_MAX = 8,
};

struct capture;
struct collector;
struct module;
struct place;

/* The first member of a provider's state, of which each collector has one. */
struct provider {
    const struct provider_ops *ops;
    struct collector *collector;
    LIST_HEAD(, follower) followers;
    int fd;       /* becomes readable when the provider wants a drain; -1 at first */
    uint64_t due; /* when to call its `catch_up` */
    bool is_catching_up;
    uint64_t lost[PROVIDER_LOSSES_MAX]; /* counts to report, in the order of ops->losses */
};

/* The first member of a provider's state for one process. It lasts until exit or exec. */
struct follower {
    struct provider *provider;
    struct process *process;
    LIST_ENTRY(follower) link;
    struct follower *next_of_process;
    bool has_frames; /* in the stack that is being built */
};

/* Something that a provider may fail to deliver. */
struct provider_loss {
    const char *cause; /* for the user: what happened, and what can be done about it */
    enum loss_kind what;
};

/* What find_frames() has found for a sample. */
enum provided_frames {
    PROVIDED_NONE,
    PROVIDED_WITHIN_NATIVE, /* add_frames() is then called for each native frame */
    PROVIDED_ALONE,         /* it is called once, with NULL, and its frames are the whole stack */
};

struct native_frame {
    uint32_t frame; /* add_frames() may put another in its place, or 0 to leave it out */
    const struct unwind_place *place;
    const struct unwind_place *caller; /* NULL for the outermost frame, whose end is unknown */
};

/* Every hook may be NULL. */
struct provider_ops {
    /* Of its state and of each follower, which start zeroed. 0 if it adds no members. */
    size_t size, follower_size;
    const struct provider_loss *losses;

    /* Tables in files. They are shared by all processes, and outlive a recording. */

    /* If the file has the provider's table, set *table to something that free() releases, and
     * *bytes to the memory that it holds on to. Returns 0 or a negative errno value. */
    int (*open_table)(struct elf_file *file, void **table, size_t *bytes);
    /* Describe an address in that file which has no call-frame rules. False if it is not listed. */
    bool (*describe)(const void *table, uint64_t address, struct place *place);
    /* Whether a function of any file is one of the runtime's own: see enum function_role. It is
     * asked once, for all processes. */
    bool (*is_internal)(const struct module *module, const struct place *place);

    /* Samples. Frame numbers come from scripts_frame() or frames_define_frame(), and are valid as
     * frames.h says. */

    /* Bring the state up to the output's time. Called before each sample and after each drain. */
    void (*advance)(struct follower *self);
    /* Give the site of an address that is in no ELF file, in any process. `is_generated` says that
     * it is in executable memory of the kind that JITs use. generated_code.h does most of this. */
    bool (*find_code)(struct provider *self, struct process *process, uint64_t address,
                      bool is_generated, struct site *site);
    /* Name a frame and step out of it, or return false if it is not the runtime's. This is asked
     * first for every frame of a followed process, and may be asked again for the same sample. */
    bool (*step)(struct follower *self, struct runtime_step *step);
    enum provided_frames (*find_frames)(struct follower *self, const struct capture *capture);
    /* Write the frames that run within a native frame, outermost first, and return how many there
     * are: at most `room`. Native frames come outermost first too. */
    size_t (*add_frames)(struct follower *self, struct native_frame *native, uint32_t *frames,
                         size_t room);
    /* The thread's labels as a sample carries them, valid until the next call; or NULL. */
    const char *(*labels)(struct follower *self, struct thread *thread);

    /* Processes. */

    /* Any process is mapping code. `thread` may be NULL. Returns true if the mapping is only a
     * message to the provider, and must stay out of the code map. */
    bool (*mapping)(struct provider *self, struct process *process, struct thread *thread,
                    const struct code *code);
    /* The child inherits its parent's mappings, but is followed only if this asks for it. */
    void (*forked)(struct follower *self, struct process *child);
    /* Last chance to name past samples, since the process or a stream of events is about to end. */
    void (*settle)(struct follower *self);
    /* Free what the follower holds. It must emit nothing. */
    void (*release)(struct follower *self);

    /* The recording. The providers_*() function of the same name says when each is called. */

    int (*prepare_command)(struct provider *self, char ***envp);
    void (*attach)(struct provider *self, uint32_t pid);
    void (*observe_self)(struct provider *self, void (*wake)(void *context), void *context);
    void (*start_threads)(struct provider *self);
    void (*leave_self)(struct provider *self);
    void (*begin)(struct provider *self);
    uint64_t (*catch_up)(struct provider *self, uint64_t time);
    uint64_t (*drain)(struct provider *self);
    void (*close_in_child)(struct provider *self);
    void (*close)(struct provider *self);
};

/* A collector's providers. A zeroed one has none. */
struct providers {
    uint64_t due; /* the earliest of theirs */
    size_t count;
    struct provider *at[PROVIDERS_MAX];
};

/* For providers. */

/* The provider's follower of the process, or NULL. */
static inline struct follower *provider_follower(const struct provider *provider,
                                                 const struct process *process)
{
    struct follower *follower = process->followers;
    while (follower && follower->provider != provider)
        follower = follower->next_of_process;
    return follower;
}

/* Finds or adds it. NULL when out of memory, which fails the output. */
struct follower *provider_follow(struct provider *provider, struct process *process);
void provider_unfollow(struct follower *follower);

/* For `close_in_child`: close a descriptor, unless its number had just passed to another file. */
void provider_close_in_child(int fd, const struct stat *identity);

/* For a session, in the order in which it calls them. */

/* Where two providers could answer, the one added first does. Returns 0 or -ENOMEM. */
int providers_add(struct collector *collector, const struct provider_ops *ops);

/* The collector's provider that has these hooks, or NULL. */
struct provider *providers_find(const struct collector *collector, const struct provider_ops *ops);

/* Before a command starts. May replace *envp, which is a malloc'ed array. */
int providers_prepare_command(struct collector *collector, char ***envp);

/* For a process that is running already, or for the caller's own. Labels are known only from then
 * on, so call these before choosing the time of EVENT_BEGIN. Any thread may call `wake`, when a
 * provider wants a drain. */
void providers_attach(struct collector *collector, uint32_t pid);
void providers_observe_self(struct collector *collector, void (*wake)(void *context),
                            void *context);

/* After providers_observe_self(), on one of the program's threads: start the threads that have to
 * share the program's descriptors. */
void providers_start_threads(struct collector *collector);

/* A descriptor that becomes readable when a drain is wanted, or -1. `index` < PROVIDERS_MAX. */
int providers_fd(const struct collector *collector, size_t index);

/* After each drain of the sources. Returns how many nanoseconds may pass before the next. */
uint64_t providers_drain(struct collector *collector);

/* Before a stream of events ends: name past samples as far as possible, and report losses. */
void providers_settle(struct collector *collector);

/* Undo providers_observe_self() and providers_start_threads(). It uses no descriptor. */
void providers_leave_self(struct collector *collector);

/* In a forked child, while the collector may have been at work: only close descriptors. */
void providers_close_in_child(struct collector *collector);

/* For sources that build a stack or an event of their own. See the hooks of the same names. */

void providers_advance(struct collector *collector, struct process *process);
const char *providers_labels(struct collector *collector, struct thread *thread);

/* For the collector itself. */

/* Just before EVENT_BEGIN. */
void providers_begin(struct collector *collector);

/* Before a record of this time, if that is not before `due`. Each provider takes in what has
 * happened until then, and returns when to be called again; following a new process makes that
 * at once. It may set the collector's time to an earlier one, and add samples of its own. */
void providers_catch_up(struct collector *collector, uint64_t time);

bool providers_is_internal(struct collector *collector, const struct module *module,
                           const struct place *place);
bool providers_find_code(struct process *process, uint64_t address, bool is_generated,
                         struct site *site);

/* Whether any of the process's followers has a `step` hook, and a call of those hooks. */
bool providers_have_step(const struct process *process);
bool providers_step(struct process *process, struct runtime_step *step);

/* If a follower has frames for the sample, build its user stack in collector->stack and return the
 * depth. Otherwise 0. */
size_t providers_build_stack(struct collector *collector, const struct capture *capture);

bool providers_see_mapping(struct process *process, struct thread *thread, const struct code *code);
void providers_see_fork(struct process *parent, struct process *child);
/* It has exited, or has begun another program. */
void providers_see_end(struct process *process);

/* Release all followers and make each provider as new. It emits nothing. */
void providers_reset(struct collector *collector);
void providers_free(struct collector *collector);
