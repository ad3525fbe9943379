/* Usage: judge [--stripped | --cut KIB] COMMAND...
 * Records a command with the perf engine, and unwinds each sample twice more: with the call-frame
 * rules, and as if the same code had been built without them, and perhaps without symbols too.
 * With --cut it shortens each copy to KIB instead, and compares the result with the whole copy.
 * `samples` are then those that outran the shortened copy, and `inferred` those of them that were
 * given outer frames.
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

static bool hides_rules, hides_symbols;
static size_t cut_bytes;  /* 0 without --cut */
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

/* Copies that are cut short. */

/* A whole stack's functions, and for each the frame that names it but no place in it. */
struct functions {
    size_t count;
    uint64_t addresses[UNWIND_FRAMES_MAX];
    uint32_t frames[UNWIND_FRAMES_MAX], frames_at_start[UNWIND_FRAMES_MAX];
};

static void list_functions(struct code_space *space, const struct walked *walk,
                           struct functions *out)
{
    out->count = walk->unwound.count;
    for (size_t i = 0; i < out->count; i++) {
        struct site site = {0};
        out->addresses[i] = facts_function(space->facts(space), walk->places[i].pc - (i > 0));
        space->find(space, out->addresses[i], &site);
        out->frames[i] = walk->unwound.frames[i];
        out->frames_at_start[i] = site.frame;
    }
}

/* The frame may be at any of that function's places in the stack, since one frame can stand for a
 * whole recursion. */
static bool is_in_function(uint32_t frame, const struct functions *right, size_t index)
{
    if (frame == right->frames[index] || frame == right->frames_at_start[index])
        return true;
    for (size_t i = 0; i < right->count; i++)
        if (frame == right->frames[i])
            return right->addresses[i] && right->addresses[i] == right->addresses[index];
    return false;
}

/* `gap` matches any number of frames, as the end of a truncated stack does. */
static bool matches(const struct unwound *found, uint32_t gap, const struct functions *right)
{
    size_t next = 0, after_gap = 0, gap_end = 0;
    for (size_t i = 0; i < right->count;) {
        if (next == found->count && !found->complete)
            return true;
        if (next < found->count && found->frames[next] == gap) {
            after_gap = ++next;
            gap_end = i;
        } else if (next < found->count && is_in_function(found->frames[next], right, i)) {
            next++;
            i++;
        } else if (after_gap) {
            next = after_gap;
            i = ++gap_end;
        } else {
            return false;
        }
    }
    return next == found->count;
}

static void judge_cut(struct collector *c, const struct capture *capture)
{
    static struct walked right, copied;
    static struct functions functions;
    struct capture cut = *capture;
    cut.kernel_count = cut.stack.chain_count = 0;
    cut.stack.size = cut_bytes;
    __real_collector_sample(c, &cut);

    struct code_space *space = frames_space(&c->frames, capture->thread->process);
    unwind_with_places(&c->cache, space, cut.registers, &cut.stack, &copied.unwound, copied.places);
    unwind_with_places(&c->cache, space, capture->registers, &capture->stack, &right.unwound,
                       right.places);
    if (copied.unwound.complete || !right.unwound.complete)
        return;
    totals.samples++;
    if (c->unwound.count == copied.unwound.count)
        return;

    totals.inferred++;
    totals.whole += c->unwound.complete;
    list_functions(space, &right, &functions);
    if (!matches(&c->unwound, c->frames.markers[MARKER_MORE], &functions)) {
        totals.wrong++;
        print_place(c, "wrong beyond", copied.places[copied.unwound.count - 1].pc);
        fputc('\n', differences);
    }
}

void __wrap_collector_sample(struct collector *collector, const struct capture *capture)
{
    if (cut_bytes && capture->registers && capture->stack.size > cut_bytes) {
        judge_cut(collector, capture);
        return;
    }
    __real_collector_sample(collector, capture);
    if (!cut_bytes && capture->registers)
        judge(collector, capture);
}

int main(int argc, char **argv)
{
    hides_symbols = argc > 1 && strcmp(argv[1], "--stripped") == 0;
    /* A word less, so that it ends at no page boundary, which would pass for a hole. */
    if (argc > 2 && strcmp(argv[1], "--cut") == 0)
        cut_bytes = (strtoul(argv[2], NULL, 10) << 10) - 8;
    char **command = argv + 1 + hides_symbols + (cut_bytes ? 2 : 0);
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
