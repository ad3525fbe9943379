/* V8's heap changes between a sample and the reading of it. The frame then gets its right name, or
 * none and a count. */
#include "languages/node_heap.h"

#include "base/scope.h"
#include "support/stand_in.h"

static struct collector *collector;
static struct process *process;

static void begin(const struct v8_release *release)
{
    collector_free(collector);
    begin_heap(release);
    CHECK((collector = collector_new()) && providers_add(collector, &v8_provider) == 0);
    begin_with_system(collector, &heap_system);
    CHECK(process = tasks_fork(&collector->tasks, 100, 0));
    follow_heap(process);
}

static struct v8_heap *heap(void)
{
    const struct provider *provider = providers_find(collector, &v8_provider);
    return &((struct v8_process *)provider_follower(provider, process))->heap;
}

/* A sample that is taken and read at these times, in milliseconds. */
static void check(int taken, int read, uint64_t pc, struct js_function function, const char *names)
{
    const struct js_frame frame = frame_of(function);
    const uint64_t *lost = providers_find(collector, &v8_provider)->lost;
    const uint64_t lost_before = lost[V8_LOST_CHANGED] + lost[V8_LOST_UNREADABLE];
    memory.now = NS_PER_S + read * NS_PER_MS;
    sample_heap(process, NS_PER_S + taken * NS_PER_MS, pc, &frame, sizeof frame);
    const char *found = spelt.last_sample + strlen("[truncated];");
    if (strcmp(found, names) != 0)
        FAIL("V8 %d, at %d ms: %s, not %s", memory.release->major, taken, found, names);
    CHECK_EQ(lost[V8_LOST_CHANGED] + lost[V8_LOST_UNREADABLE] - lost_before,
             strstr(names, "[JavaScript]") != NULL);
}

static void test_inlining_and_a_closure_that_has_gone(const struct v8_release *release)
{
    begin(release);
    const uint64_t script = put_script("app.js", 1);
    const struct js_function outer = put_function(script, "outer", 1);
    const struct js_function inner = put_function(script, "inner", 2);
    put_optimized(outer, inner);

    /* Until the code has been seen before a sample, it takes the closure to vouch for it. */
    check(1, 10, OPTIMIZED_START + 20, inner, "[JavaScript]");
    check(2, 10, OPTIMIZED_START + 4, outer, "outer");
    check(3, 10, OPTIMIZED_START + 20, outer, "outer;inner");
    check(4, 10, OPTIMIZED_START + 40, outer, "outer");
    set_field(outer.closure, release->closure_shared, inner.shared);
    check(11, 20, OPTIMIZED_START + 20, outer, "outer;inner");
}

static void test_a_function_in_the_place_of_another(const struct v8_release *release)
{
    begin(release);
    const uint64_t script = put_script("app.js", 1);
    const struct js_function old = put_function(script, "old", 1);
    const struct js_function new = put_function(script, "new", 2);
    check(1, 10, INTERPRETER, old, "old");

    set_field(old.closure, release->closure_shared, new.shared);
    set_field(new.shared, 8, old.bytecode);
    check(11, 20, INTERPRETER, old, "[JavaScript]");
    check(21, 30, INTERPRETER, old, "new");

    /* From now on a script must have been seen before the sample. */
    const struct js_function late = put_function(put_script("late.js", 2), "late", 1);
    check(31, 40, INTERPRETER, late, "[JavaScript]");
    check(41, 50, INTERPRETER, late, "late");
}

static void test_eval_and_a_process_that_has_ended(const struct v8_release *release)
{
    begin(release);
    const struct js_function made = put_function(put_script(NULL, 1), "made", 1);
    check(1, 10, INTERPRETER, made, "[JavaScript]");
    check(11, 20, INTERPRETER, made, "made");

    const struct js_function loaded = put_function(put_script("app.js", 2), "loaded", 1);
    check(12, 20, INTERPRETER, loaded, "loaded");
    memory.has_ended = true;
    check(21, 500, INTERPRETER, made, "[JavaScript]");
    check(22, 500, INTERPRETER, loaded, "loaded");
    check(400, 500, INTERPRETER, loaded, "[JavaScript]");
}

/* The garbage collector has copied a string, and has not yet corrected the pointers to it. */
static void test_names_in_the_middle_of_a_move(const struct v8_release *release)
{
    begin(release);
    const uint64_t file = put_string("app.js"), source = put_string("one\ntwo\n");
    const uint64_t script = OBJECT(TYPE_SCRIPT, source, file);
    const struct js_function moved = put_function(script, "moved", 1);
    set_field(file, 0, put_string("app.js") - 1);
    set_field(source, 0, put_string("one\ntwo\n") - 1);
    set_field(moved.name, 0, put_string("moved") - 1);
    check(1, 10, INTERPRETER, moved, "moved");

    const struct v8_function *function = v8_function_of_shared(heap(), moved.shared);
    CHECK(function && strcmp(function->script->file, "app.js") == 0);
    CHECK_EQ(function->first_line, 2);

    /* A name that cannot be read does not make its function anonymous. */
    const struct js_function torn = put_function(script, "torn", 2);
    set_field(torn.name, 0, 0);
    check(11, 20, INTERPRETER, torn, "[JavaScript]");
    set_field(torn.name, 0, map_of(TYPE_LATIN1_STRING));
    check(21, 30, INTERPRETER, torn, "torn");
}

/* If a function that has left its frame were taken to be in it, its caller would be skipped. */
static void test_epilogue_on_x86(uint8_t number, enum v8_return_place in_register)
{
    const struct {
        uint8_t size, bytes[4];
        enum v8_return_place place;
    } instructions[] = {
        {3, {0x48, 0x8b, 0xe5}, V8_IN_FRAME},       /* mov %rbp, %rsp */
        {1, {0x5d}, V8_IN_FRAME},                   /* pop %rbp */
        {4, {0x49, 0x83, 0xf8, 0x01}, V8_AT_SP},    /* cmp $1, %r8 */
        {2, {0x7f, 0x03}, V8_AT_SP},                /* jg past the next */
        {3, {0xc2, 0x08, 0x00}, V8_AT_SP},          /* ret $8 */
        {2, {0x41, 0x50 + number}, V8_AT_SP},       /* pop the register */
        {4, {0x4a, 0x8d, 0x24, 0xc4}, in_register}, /* lea (%rsp,%r8,8), %rsp */
        {2, {0x41, 0x48 + number}, in_register},    /* push the register */
        {1, {0xc3}, V8_AT_SP},                      /* ret */
        {1, {0x90}, V8_IN_FRAME},                   /* a slow path begins */
    };
    begin(release_numbered(2));
    const uint64_t script = put_script("app.js", 1);
    put_optimized(put_function(script, "outer", 1), put_function(script, "inner", 2));
    uint64_t at = OPTIMIZED_START;
    for (size_t i = 0; i < COUNT_OF(instructions); at += instructions[i++].size)
        memcpy(memory.bytes + (at - HEAP_START), instructions[i].bytes, instructions[i].size);

    const struct v8_code *code = v8_code_at(heap(), OPTIMIZED_START);
    CHECK(code);
    at = OPTIMIZED_START;
    for (size_t i = 0; i < COUNT_OF(instructions); at += instructions[i++].size)
        CHECK_EQ(v8_return_place_at(code, at), instructions[i].place);
}

int main(void)
{
    for (unsigned i = 0; i < 4; i++) {
        test_inlining_and_a_closure_that_has_gone(release_numbered(i));
        test_a_function_in_the_place_of_another(release_numbered(i));
        test_eval_and_a_process_that_has_ended(release_numbered(i));
        test_names_in_the_middle_of_a_move(release_numbered(i));
    }
    if (!HAS_LINK_REGISTER) {
        test_epilogue_on_x86(9, V8_IN_R9);
        test_epilogue_on_x86(10, V8_IN_R10);
    }
    CHECK_EQ(collector->out.error, 0);
    collector_free(collector);
    return 0;
}
