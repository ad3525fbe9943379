/* Following JVMs from the mapping of libjvm.so to their end. */
#include <stdio.h>
#include <sys/param.h>

#include "base/scope.h"
#include "collect/providers/hotspot/hotspot.h"
#include "os/clock.h"

#define LIBRARY "libjvm.so"

/* A JVM can be read only while it lives, so its samples must not wait long in a ring. */
#define DRAIN_INTERVAL_MIN (10 * NS_PER_MS)

enum {
    SAMPLES_PER_DRAIN = 10,
    CACHED_BYTES_MAX = 32 << 20,
};

struct java_provider {
    struct provider provider;
    bool has_command; /* so every JVM is one that we have started */
};

static const struct provider_loss losses[] = {
    [LOST_JAVA_FRAMES] = {"a JVM had ended, or had freed code, before the Java frames of a stack "
                          "could be read",
                          LOSS_OF_DETAILS},
};

static bool is_jvm_library(const char *path)
{
    const char *name = basename(path);
    return code_map_path_length(name) == strlen(LIBRARY) &&
           !strncmp(name, LIBRARY, strlen(LIBRARY));
}

static bool is_internal(const struct module *module, const struct place *place)
{
    (void)place;
    return is_jvm_library(module->path);
}

static bool on_mapping(struct provider *self, struct process *process, struct thread *thread,
                       const struct code *code)
{
    (void)thread;
    /* An imported recording has no processes to read. */
    if (!is_jvm_library(code->path) || !self->collector->system->read_memory)
        return false;
    struct jvm *jvm = (struct jvm *)provider_follow(self, process);
    if (jvm) {
        jvm->collector = self->collector;
        jvm->library = code->start + (code->end - code->start) / 2;
    }
    return false;
}

/* Starting. */

static int prepare_command(struct provider *self, char ***envp)
{
    (void)envp;
    ((struct java_provider *)self)->has_command = true;
    return 0;
}

static void warn(struct jvm *jvm, const char *cause)
{
    const struct process *process = jvm->follower.process;
    char text[256];
    snprintf(text, sizeof text, "Java methods are not shown for %s (%u), because %s.",
             process->name, process->pid, cause);
    if (!jvm->has_warned)
        EMIT(&jvm->collector->out, EVENT_WARNING, .warning = {process->pid, 0, "java", text});
    jvm->has_warned = true;
}

static void give_up(struct jvm *jvm, const char *cause)
{
    jvm->state = JVM_UNSUPPORTED;
    warn(jvm, cause);
}

static bool find_exports(struct jvm *jvm)
{
    struct frames *f = &jvm->collector->frames;
    struct process *process = jvm->follower.process;
    frames_space(f, process);
    const struct mapping *mapping = code_map_find(&process->code, jvm->library, f->out->time);
    uint64_t offset = jvm->library, in_file;
    const struct module *module = mapping ? frames_module(f, mapping, &offset) : NULL;
    if (!module)
        return false;
    if (!module->file.elf) {
        give_up(jvm, "its " LIBRARY " cannot be read");
        return false;
    }

    for (size_t i = 0; i < JVM_EXPORTS; i++) {
        const uint64_t address = module_export(module, hotspot_export_names[i]);
        if (!address || !module_address(module, offset, &in_file)) {
            give_up(jvm, "its JVM is not HotSpot");
            return false;
        }
        jvm->exports[i] = address + jvm->library - in_file;
    }
    return true;
}

static void try_to_start(struct jvm *jvm)
{
    if (!jvm->exports[0] && !find_exports(jvm))
        return;
    jvm->state = hotspot_start(jvm);
    if (jvm->state == JVM_RUNNING)
        hotspot_prepare_flags(jvm, ((struct java_provider *)jvm->follower.provider)->has_command);
    if (jvm->state != JVM_UNSUPPORTED)
        return;

    /* Before JDK 9, this was the version of HotSpot itself. */
    char cause[96] = "ownperf knows only the standard JVMs of JDK 17, 21 and 25";
    if (jvm->version >= 9 && jvm->version < 100 && jvm->version != 25)
        snprintf(cause, sizeof cause, "it runs JDK %u, and ownperf knows only 17, 21 and 25",
                 jvm->version);
    warn(jvm, cause);
}

/* Samples. */

static void empty_caches(struct jvm *jvm)
{
    vec_each (method, &jvm->all_methods)
        free(*method);
    vec_each (blob, &jvm->all_blobs)
        hotspot_free_blob(*blob);
    vec_free(&jvm->all_methods);
    vec_free(&jvm->all_blobs);
    vec_free(&jvm->scope_frames);
    ranges_clear(&jvm->blobs);
    map_free(&jvm->methods);
    map_free(&jvm->internal_frames);
    map_free(&jvm->carrier_frames);
    intern_free(&jvm->names);
    jvm->names = (struct intern){0};
    jvm->module = jvm->cached_bytes = 0;
}

/* This is also called after each drain, when there may have been no sample. */
static void advance(struct follower *self)
{
    struct jvm *jvm = (struct jvm *)self;
    const uint32_t forgotten = jvm->collector->frames.forgotten;
    if (jvm->forgotten != forgotten || jvm->cached_bytes > CACHED_BYTES_MAX)
        empty_caches(jvm);
    jvm->forgotten = forgotten;
}

/* Frames come from hotspot_step(). This only prepares for a sample. One look at the process serves
 * for all the samples that were taken before it. */
static enum provided_frames find_frames(struct follower *self, const struct capture *capture)
{
    struct jvm *jvm = (struct jvm *)self;
    (void)capture;
    jvm->java_caller_sp = 0;
    jvm->has_doubted = jvm->has_counted_loss = false;
    if (jvm->looked >= jvm->collector->out.time)
        return PROVIDED_NONE;

    jvm->looked = collector_now(jvm->collector);
    if (jvm->state == JVM_STARTING)
        try_to_start(jvm);
    else if (jvm->state == JVM_RUNNING)
        hotspot_last_unloading(jvm);
    return PROVIDED_NONE;
}

static uint64_t drain(struct provider *self)
{
    const uint32_t rate = self->collector->rate;
    struct follower *follower;
    LIST_FOREACH (follower, &self->followers, link) {
        const struct jvm *jvm = (const struct jvm *)follower;
        if (rate && jvm->state != JVM_UNSUPPORTED && !jvm->is_unreadable)
            return MAX(DRAIN_INTERVAL_MIN, SAMPLES_PER_DRAIN * NS_PER_S / rate);
    }
    return UINT64_MAX;
}

static void settle(struct follower *self)
{
    struct jvm *jvm = (struct jvm *)self;
    if (jvm->state == JVM_STARTING && jvm->is_unreadable)
        warn(jvm, "its memory could not be read: it ended too soon, or you may not trace it");
}

static void release(struct follower *self)
{
    empty_caches((struct jvm *)self);
}

const struct provider_ops hotspot_provider = {
    .size = sizeof(struct java_provider),
    .follower_size = sizeof(struct jvm),
    .losses = losses,
    .is_internal = is_internal,
    .advance = advance,
    .step = hotspot_step,
    .find_frames = find_frames,
    .mapping = on_mapping,
    .settle = settle,
    .release = release,
    .prepare_command = prepare_command,
    .drain = drain,
};
