/* Usage: judge [--stripped | --cut] COMMAND...
 * Records a command with the perf engine, and unwinds each sample twice more: with the call-frame
 * rules, and as if the same code had been built without them, and perhaps without symbols too.
 * With --cut it shortens each copy instead, and compares what is reread with the whole copy.
 * Its totals are then of the samples that needed rereading, but for `inferred`.
 * Prints each difference to standard error, and writes the totals to judged.json. */
#include <poll.h>
#include <stdio.h>
#include <sys/wait.h>

#include <ownperf/recording.h>

#include "collect/collector.h"
#include "support/check.h"
#include "unwind/facts.h"

void __real_collector_sample(struct collector *collector, const struct capture *capture);
void __wrap_collector_sample(struct collector *collector, const struct capture *capture);
struct place __real_module_describe(const struct module *module, uint64_t address);
struct place __wrap_module_describe(const struct module *module, uint64_t address);
void __real_reread_finish(struct collector *collector, const struct capture *capture);
void __wrap_reread_finish(struct collector *collector, const struct capture *capture);

enum {
    CUT_BYTES =
        (32 << 10) - 8 /* so that it ends at no page boundary, which would pass for a hole */
};

static bool hides_rules, hides_symbols, cuts_copies;
static const struct capture *uncut;
static FILE *differences; /* in memory, since the collector's thread may have no standard error */
static struct {
    unsigned long samples, inferred, whole, wrong;
} totals;

struct place __wrap_module_describe(const struct module *module, uint64_t address)
{
    struct place real = __real_module_describe(module, address);
    /* The code that starts threads and returns from signals belongs to no function. */
    if (!hides_rules || real.rule.kind == RULE_ROOT || real.rule.kind == RULE_SIGNAL ||
        real.rule.kind == RULE_CLONE || plt_contains(&module->plt, address))
        return real;
    if (hides_symbols || !*real.name)
        return (struct place){address, address, "", .rule.kind = RULE_NONE};
    real.rule = (struct rule){.kind = RULE_NONE};
    return real;
}

static struct code_space *real_space;

static const struct cfi *no_rules_but_signals(struct code_space *space, uint64_t *address)
{
    const struct cfi *cfi = real_space->rules(space, address);
    return cfi && cfi_rule(cfi, *address).kind == RULE_SIGNAL ? cfi : NULL;
}

/* Generated code has no rules to hide. */
static bool find_generated(struct code_space *space, uint64_t address, struct site *site)
{
    (void)space;
    return real_space->find_passing(real_space, address, site);
}

static int discard(struct consumer *self, const struct event *event)
{
    (void)self, (void)event;
    return 0;
}

struct walked {
    struct unwound unwound;
    struct unwind_place places[UNWIND_FRAMES_MAX];
};

static void walk_without_rules(struct collector *c, const struct capture *capture,
                               struct walked *out)
{
    static struct consumer nobody = {.accept = discard};
    static struct output output = {.consumer = &nobody};
    static struct frames frames;
    static struct unwind_cache cache;
    if (!frames.out) {
        frames_begin(&frames, &output);
        frames.space.find_passing = find_generated;
        frames.space.rules = no_rules_but_signals;
    }
    /* The modules stay the collector's, also those that this walk is the first to meet. */
    struct process *process = capture->thread->process;
    real_space = frames_space(&c->frames, process);
    vec_each (mapping, &process->code.mappings)
        frames_module(&c->frames, mapping, &(uint64_t){0});

    output.time = c->out.time;
    hides_rules = true;
    unwind_with_places(&cache, frames_space(&frames, process), capture->registers, &capture->stack,
                       &out->unwound, out->places);
    hides_rules = false;
}

static void print_place(struct collector *c, const char *label, uint64_t address)
{
    const struct mapping *mapping = code_map_find(&c->frames.process->code, address, c->out.time);
    const struct module *m = mapping ? frames_module(&c->frames, mapping, &address) : NULL;
    if (m && module_address(m, address, &address))
        fprintf(differences, " %s %s 0x%lx", label, m->path, (unsigned long)address);
}

static void judge(struct collector *c, const struct capture *capture)
{
    static struct walked right, tried;
    unwind_with_places(&c->cache, frames_space(&c->frames, capture->thread->process),
                       capture->registers, &capture->stack, &right.unwound, right.places);
    if (!right.unwound.complete) {
        const struct unwind_place *last = &right.places[right.unwound.count - 1];
        print_place(c, "unjudged: ends at", last->pc);
        fprintf(differences, " after %zu frames, %ld bytes up a copy of %zu\n", right.unwound.count,
                (long)(last->sp - capture->stack.address), capture->stack.size);
    }
    if (!right.unwound.complete || right.unwound.inferred)
        return;
    walk_without_rules(c, capture, &tried);

    size_t same = 0;
    while (same < tried.unwound.count && same < right.unwound.count &&
           tried.places[same].pc == right.places[same].pc)
        same++;
    bool is_wrong =
        same < tried.unwound.count || (tried.unwound.complete && same < right.unwound.count);
    totals.samples++;
    totals.inferred += tried.unwound.inferred || is_wrong;
    totals.whole += tried.unwound.complete;
    totals.wrong += is_wrong;
    if (is_wrong || !tried.unwound.complete) {
        print_place(c, is_wrong ? "wrong at" : "truncated at", right.places[same - 1].pc);
        if (same < right.unwound.count)
            print_place(c, "right", right.places[same].pc);
        if (same < tried.unwound.count)
            print_place(c, "found", tried.places[same].pc);
        fputc('\n', differences);
    }
}

/* The frame that names the function at this address, but no place in it. */
static uint32_t frame_at_start(struct collector *c, uint64_t address)
{
    struct code_space *space = &c->frames.space;
    struct site site = {0};
    space->find(space, facts_function(space->facts(space), address), &site);
    return site.frame;
}

void __wrap_reread_finish(struct collector *c, const struct capture *capture)
{
    static struct walked right;
    __real_reread_finish(c, capture);
    if (!cuts_copies)
        return;
    unwind_with_places(&c->cache, frames_space(&c->frames, uncut->thread->process),
                       uncut->registers, &uncut->stack, &right.unwound, right.places);
    if (!right.unwound.complete)
        return;
    totals.samples++;
    if (!c->unwound.complete)
        return;

    size_t same = 0;
    while (same < c->unwound.count && same < right.unwound.count &&
           (c->unwound.frames[same] == right.unwound.frames[same] ||
            c->unwound.frames[same] == frame_at_start(c, right.places[same].pc - 1)))
        same++;
    totals.whole++;
    if (same < c->unwound.count || same < right.unwound.count) {
        totals.wrong++;
        print_place(c, "wrong at", right.places[same - 1].pc);
        if (same < right.unwound.count)
            print_place(c, "right", right.places[same].pc);
        fputc('\n', differences);
    }
}

static void take_cut_sample(struct collector *c, const struct capture *capture)
{
    struct capture cut = *capture;
    cut.kernel_count = 0;
    if (cut.stack.size > CUT_BYTES)
        cut.stack.size = CUT_BYTES;
    uncut = capture;
    __real_collector_sample(c, &cut);
    totals.inferred += c->unwound.inferred;
}

void __wrap_collector_sample(struct collector *collector, const struct capture *capture)
{
    if (cuts_copies) {
        take_cut_sample(collector, capture);
        return;
    }
    __real_collector_sample(collector, capture);
    if (capture->registers)
        judge(collector, capture);
}

int main(int argc, char **argv)
{
    hides_symbols = argc > 1 && strcmp(argv[1], "--stripped") == 0;
    cuts_copies = argc > 1 && strcmp(argv[1], "--cut") == 0;
    char **command = argv + 1 + hides_symbols + cuts_copies;
    CHECK(*command);
    struct ownperf_recording_options options = {sizeof options, .engine = OWNPERF_ENGINE_PERF};
    struct ownperf_recording *recording;
    char *text;
    size_t size;
    CHECK(differences = open_memstream(&text, &size));
    pid_t pid;
    int status;
    if (ownperf_recording_spawn("ownperf.data", command, &options, &pid, &recording))
        FAIL("%s", ownperf_error());
    CHECK_EQ(poll(&(struct pollfd){ownperf_recording_fd(recording), POLLIN}, 1, -1), 1);
    CHECK_EQ(ownperf_recording_stop(recording), 0);
    CHECK_EQ(waitpid(pid, &status, 0), pid);
    CHECK_EQ(status, 0);
    CHECK_EQ(fclose(differences), 0);
    fputs(text, stderr);
    free(text);

    FILE *out = fopen("judged.json", "w");
    CHECK(out);
    fprintf(out, "{\"samples\": %lu, \"inferred\": %lu, \"whole\": %lu, \"wrong\": %lu}\n",
            totals.samples, totals.inferred, totals.whole, totals.wrong);
    return fclose(out) != 0;
}
