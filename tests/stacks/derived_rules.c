/* Usage: test-derived-rules [LIBRARY SYMBOL]
 * At every instruction of many functions of a library, by default the C library, a rule that is
 * derived from the code and called sure says what the library's own rules say. */
#include <dlfcn.h>
#include <unistd.h>

#include "collect/collector.h"
#include "os/clock.h"
#include "support/check.h"
#include "unwind/facts.h"

enum {
    EVERY = 5 /* functions */
};

static struct {
    unsigned instructions, sure, differing;
} totals;

static int discard(struct consumer *self, const struct event *event)
{
    (void)self, (void)event;
    return 0;
}

static bool goes_by_sp(struct rule rule)
{
    return rule.kind == RULE_SP || rule.kind == RULE_LINK;
}

/* In a prologue or an epilogue, a register and its slot hold the same and either will do. */
static bool contradict(struct rule a, struct rule b, bool interrupted)
{
    if (a.kind == RULE_NONE || goes_by_sp(a) != goes_by_sp(b))
        return false;
    if (a.frame_size != b.frame_size)
        return true;
    if (a.kind == b.kind && a.kind != RULE_LINK && a.return_at != b.return_at)
        return true;
    return !interrupted && (a.kind != b.kind || a.fp_at != b.fp_at);
}

static void compare(struct code_facts *facts, uint64_t pc, bool interrupted, uint64_t bias,
                    struct rule stated)
{
    /* The function's start is withheld, as in a stripped file. */
    struct derived_rule derived = derive_rule(&facts->explorer, pc + bias, interrupted, 0);
    struct rule rule = derived_rule_simplify(&derived);
    totals.instructions++;
    totals.sure += derived.kind == DERIVED_SURE;
    if (rule.kind != RULE_ROOT && contradict(rule, stated, interrupted)) {
        printf("0x%lx: a frame of %d bytes with the return address at %d, not %d and %d\n",
               (unsigned long)pc, rule.frame_size, rule.return_at, stated.frame_size,
               stated.return_at);
        totals.differing++;
    }
}

static void check_function(struct code_facts *facts, const struct cfi *cfi, uint64_t start,
                           uint64_t bias)
{
    uint8_t code[INSTRUCTION_BYTES_MAX];
    bool is_reachable = true;
    for (uint64_t at = start; cfi_function_start(cfi, at) == start;) {
        struct instruction instruction =
            decode(code, facts_read(facts, at + bias, code, sizeof code));
        struct rule stated = cfi_rule(cfi, at);
        if (!instruction.length || stated.kind == RULE_NONE)
            return;
        /* What follows a jump may be padding, for which the rules mean nothing. */
        if (is_reachable && stated.kind <= RULE_LINK)
            compare(facts, at, true, bias, stated);
        at += instruction.length;
        if (instruction.flow == FLOW_CALL && stated.kind <= RULE_FP)
            compare(facts, at, false, bias, stated);
        is_reachable = instruction.flow == FLOW_NEXT || instruction.flow == FLOW_BRANCH;
    }
}

static uint64_t address_in_library(int argc, char **argv)
{
    if (argc < 3)
        return (uintptr_t)getpagesize;
    void *library = dlopen(argv[1], RTLD_LAZY);
    CHECK(library);
    return (uintptr_t)dlsym(library, argv[2]);
}

int main(int argc, char **argv)
{
    if (!decode_is_built)
        SKIP("built without a decoder of instructions");
    const uint64_t known = address_in_library(argc, argv);
    struct consumer consumer = {.accept = discard};
    struct collector *c = collector_new();
    collector_begin(c, &consumer, &(struct event){.kind = EVENT_BEGIN, .time = clock_now()});
    struct process *self = tasks_fork(&c->tasks, getpid(), 0);
    CHECK(tasks_read_maps(&c->tasks, self, c->out.time));
    struct code_space *space = frames_space(&c->frames, self);

    uint64_t in_file = known;
    const struct cfi *cfi = space->rules(space, &in_file);
    CHECK(cfi && cfi->index_count > 200);
    unsigned functions = 0, disputed = 0;
    for (size_t i = 0; i < cfi->index_count; i += EVERY, functions++) {
        unsigned before = totals.differing;
        check_function(space->facts(space), cfi, cfi->index_base + cfi->index[i].start,
                       known - in_file);
        disputed += totals.differing > before;
    }

    printf("%u places: %u sure, of which %u differ, in %u of %u functions\n", totals.instructions,
           totals.sure, totals.differing, disputed, functions);
    CHECK(totals.sure > totals.instructions * 0.9);
    /* A few of the library's own rules are wrong, such as those of glibc 2.36's __mpn_submul_1,
     * which overlook a push. */
    CHECK(disputed * 200 < functions);
    collector_free(c);
    return 0;
}
