/* At every instruction of many functions of the C library, a rule that is derived from the code and
 * called sure says what the library's own rules say. */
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

static void compare(struct code_facts *facts, uint64_t at, uint64_t bias, struct rule stated)
{
    /* The function's start is withheld, as in a stripped file. */
    struct derived_rule derived = derive_rule(&facts->explorer, at + bias, true, 0);
    struct rule rule = derived_rule_simplify(&derived);
    totals.instructions++;
    totals.sure += derived.kind == DERIVED_SURE;
    if (rule.kind == stated.kind &&
        (rule.frame_size != stated.frame_size || rule.return_at != stated.return_at)) {
        printf("0x%lx: a frame of %d bytes, not %d\n", (unsigned long)at, rule.frame_size,
               stated.frame_size);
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
        if (is_reachable && stated.kind <= RULE_FP)
            compare(facts, at, bias, stated);
        is_reachable = instruction.flow == FLOW_NEXT || instruction.flow == FLOW_BRANCH;
        at += instruction.length;
    }
}

int main(void)
{
    if (!decode_is_built)
        SKIP("built without a decoder of instructions");
    struct consumer consumer = {.accept = discard};
    struct collector *c = collector_new();
    collector_begin(c, &consumer, &(struct event){.kind = EVENT_BEGIN, .time = clock_now()});
    struct process *self = tasks_fork(&c->tasks, getpid(), 0);
    CHECK(tasks_read_maps(&c->tasks, self, c->out.time));
    struct code_space *space = frames_space(&c->frames, self);

    uint64_t known = (uintptr_t)getpagesize, in_file = known;
    const struct cfi *cfi = space->rules(space, &in_file);
    CHECK(cfi && cfi->index_count > 1000);
    unsigned functions = 0, disputed = 0;
    for (size_t i = 0; i < cfi->index_count; i += EVERY, functions++) {
        unsigned before = totals.differing;
        check_function(space->facts(space), cfi, cfi->index_base + cfi->index[i].start,
                       known - in_file);
        disputed += totals.differing > before;
    }

    CHECK(totals.sure > totals.instructions * 0.9);
    /* A few of the library's own rules are wrong, such as those of glibc 2.36's __mpn_submul_1,
     * which overlook a push. */
    CHECK(disputed * 200 < functions);
    collector_free(c);
    return 0;
}
