/* A language is added by a provider alone, and a stand-in system serves it with no live process.
 *
 * The toy language's runtime is libtoy.so. Its code is generated: toy_main() calls toy_eval(),
 * whose frame points at the name of the script's function that it runs. */
#include "support/stand_in.h"

enum {
    TOY_MAIN = 0x1000,
    TOY_EVAL = 0x2000,
    LIBRARY = 0x8000,
    STACK = 0x10000,
    NAME = 0x20000,
};

struct toy_process {
    struct follower follower;
    const struct capture *capture;
};

static int samples_seen, processes_released;

static uint32_t frame_named(struct collector *c, const char *name)
{
    return frames_define_frame(&c->frames, frames_define_function(&c->frames, 0, 0, name), 0);
}

static bool on_mapping(struct provider *self, struct process *process, struct thread *thread,
                       const struct code *code)
{
    (void)thread;
    if (!strcmp(code->path, "/toy/libtoy.so"))
        provider_follow(self, process);
    return false;
}

static void on_fork(struct follower *self, struct process *child)
{
    provider_follow(self->provider, child);
}

static bool find_code(struct provider *self, struct process *process, uint64_t address,
                      bool is_generated, struct site *site)
{
    if (!is_generated || !provider_follower(self, process))
        return false;
    if (address < TOY_EVAL)
        *site = (struct site){frame_named(self->collector, "toy_main"), {.kind = RULE_ROOT}};
    else
        *site = (struct site){frame_named(self->collector, "toy_eval"), {16, 8, 0, RULE_SP}};
    return true;
}

static enum provided_frames find_frames(struct follower *self, const struct capture *capture)
{
    samples_seen++;
    ((struct toy_process *)self)->capture = capture;
    return PROVIDED_WITHIN_NATIVE;
}

static size_t add_frames(struct follower *self, struct native_frame *native, uint32_t *frames,
                         size_t room)
{
    struct collector *c = self->provider->collector;
    const struct capture *capture = ((struct toy_process *)self)->capture;
    char name[8] = "";
    uint64_t address;
    if (native->place->pc < TOY_EVAL || !room ||
        !stack_read(&capture->stack, native->place->sp, &address) ||
        !SYSTEM_ASK(c->system, read_memory, capture->thread->tid, address, name, sizeof name - 1))
        return 0;
    frames[0] = frame_named(c, name);
    return 1;
}

static void release(struct follower *self)
{
    (void)self;
    processes_released++;
}

static const struct provider_ops toy_provider = {
    .follower_size = sizeof(struct toy_process),
    .find_code = find_code,
    .find_frames = find_frames,
    .add_frames = add_frames,
    .mapping = on_mapping,
    .forked = on_fork,
    .release = release,
};

/* The stand-in system, in which only process 100 has the runtime. */

static int visit_mappings(const struct system *self, uint32_t pid, mapping_visit_fn *visit,
                          void *context)
{
    static const struct proc_mapping mappings[] = {
        {TOY_MAIN, TOY_EVAL + 0x1000, .is_executable = true},
        {LIBRARY, LIBRARY + 0x1000, .is_executable = true, .path = "/toy/libtoy.so"},
    };
    (void)self;
    int result = visit(context, &mappings[0]);
    return result || pid != 100 ? result : visit(context, &mappings[1]);
}

static size_t read_memory(const struct system *self, uint32_t tid, uint64_t address, void *out,
                          size_t size)
{
    static const char names[] = "outer\0\0\0inner\0\0";
    (void)self, (void)tid;
    if (address < NAME || address + size > NAME + sizeof names)
        return 0; /* the unwinder also asks for code that has no rules */
    memcpy(out, names + (address - NAME), size);
    return size;
}

/* toy_eval() has called itself. */
static void check_sample(struct collector *c, struct process *process, const char *expected)
{
    const uint64_t words[] = {NAME + 8, TOY_EVAL + 32, NAME, TOY_MAIN + 32};
    const uint64_t registers[REGISTER_COUNT] = {[REGISTER_SP] = STACK, [REGISTER_PC] = TOY_EVAL};
    struct thread *thread = tasks_thread(&c->tasks, process, process->pid);
    collector_set_time(c, c->out.time + NS_PER_MS);
    collector_sample(
        c, &(struct capture){thread, 1, registers, {STACK, (const void *)words, sizeof words}});
    if (strcmp(spelt.last_sample, expected) != 0)
        FAIL("the stack is %s, not %s", spelt.last_sample, expected);
}

int main(void)
{
    static const struct system system = {.visit_mappings = visit_mappings,
                                         .read_memory = read_memory};
    static const char whole[] = "toy_main;toy_eval;outer;toy_eval;inner";
    struct collector *c = collector_new();
    CHECK(c && providers_add(c, &toy_provider) == 0);
    begin_with_system(c, &system);

    struct process *toy = tasks_fork(&c->tasks, 100, 0), *other = tasks_fork(&c->tasks, 200, 0);
    CHECK(tasks_read_maps(&c->tasks, toy, 0) && tasks_read_maps(&c->tasks, other, 0));
    check_sample(c, toy, whole);
    check_sample(c, other, "[truncated];[unknown]");
    CHECK_EQ(samples_seen, 1);

    struct process *child = tasks_fork(&c->tasks, 101, 100);
    check_sample(c, child, whole);
    tasks_exec(&c->tasks, child, "other");
    CHECK_EQ(processes_released, 1);
    check_sample(c, child, "[truncated];[unknown]");
    CHECK_EQ(samples_seen, 2);

    CHECK_EQ(c->out.error, 0);
    collector_free(c);
    CHECK_EQ(processes_released, 2);
    return 0;
}
