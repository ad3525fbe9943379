/* The ownperf command, with a check of inference added. Each sample is unwound twice more: with the
 * call-frame rules, and as if the same code had been built without them. With JUDGE_STRIPPED set it
 * loses its symbols too. The totals go to the file that JUDGE_OUTPUT names, as JSON, and with
 * JUDGE_VERBOSE each difference goes to standard error. */
#include <stdio.h>

#include "collect/collector.h"

void __real_collector_sample(struct collector *collector, const struct capture *capture);
void __wrap_collector_sample(struct collector *collector, const struct capture *capture);
struct place __real_module_describe(const struct module *module, uint64_t address);
struct place __wrap_module_describe(const struct module *module, uint64_t address);

static bool hides_rules;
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
    if (getenv("JUDGE_STRIPPED") || !*real.name)
        return (struct place){address, address, "", .rule.kind = RULE_NONE};
    real.rule = (struct rule){.kind = RULE_NONE};
    return real;
}

static const struct cfi *(*real_rules)(struct code_space *, uint64_t *);

static const struct cfi *no_rules_but_signals(struct code_space *space, uint64_t *address)
{
    const struct cfi *cfi = real_rules(space, address);
    return cfi && cfi_rule(cfi, *address).kind == RULE_SIGNAL ? cfi : NULL;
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
        real_rules = frames.space.rules;
        frames.space.rules = no_rules_but_signals;
    }
    /* The modules stay the collector's, also those that this walk is the first to meet. */
    struct process *process = capture->thread->process;
    frames_space(&c->frames, process);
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
        fprintf(stderr, " %s %s 0x%lx", label, m->path, (unsigned long)address);
}

static void judge(struct collector *c, const struct capture *capture)
{
    static struct walked right, tried;
    unwind_with_places(&c->cache, frames_space(&c->frames, capture->thread->process),
                       capture->registers, &capture->stack, &right.unwound, right.places);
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
    if ((is_wrong || !tried.unwound.complete) && getenv("JUDGE_VERBOSE")) {
        print_place(c, is_wrong ? "wrong at" : "truncated at", right.places[same - 1].pc);
        if (same < right.unwound.count)
            print_place(c, "right", right.places[same].pc);
        if (same < tried.unwound.count)
            print_place(c, "found", tried.places[same].pc);
        fputc('\n', stderr);
    }
}

void __wrap_collector_sample(struct collector *collector, const struct capture *capture)
{
    __real_collector_sample(collector, capture);
    if (capture->registers)
        judge(collector, capture);
}

__attribute__((destructor)) static void write_totals(void)
{
    const char *path = getenv("JUDGE_OUTPUT");
    FILE *out = path && totals.samples ? fopen(path, "w") : NULL;
    if (!out)
        return;
    fprintf(out, "{\"samples\": %lu, \"inferred\": %lu, \"whole\": %lu, \"wrong\": %lu}\n",
            totals.samples, totals.inferred, totals.whole, totals.wrong);
    fclose(out);
}
