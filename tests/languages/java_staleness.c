/* A JVM is read later than its samples were taken. Whatever it has done meanwhile, a stack is right
 * or truncated, and what is dropped is counted. */
#include "languages/java_image.h"
#include "support/stand_in.h"
#include "unwind/decode.h"

#define WHOLE "Work.main;Work.outer;Work.outer;Work.inner"
#define UNNAMED "[truncated];[generated code]"

static struct collector *c;
static struct process *process;
static struct jvm *jvm;
static int warning_count;
static char warning[256];
static uint32_t line_of_main;

static int accept_event(struct consumer *self, const struct event *event)
{
    if (event->kind == EVENT_WARNING) {
        warning_count++;
        snprintf(warning, sizeof warning, "%s", event->warning.text);
    } else if (event->kind == EVENT_FRAME_SOURCE &&
               !strcmp(spelt.functions[event->frame_source.function], "Work.main")) {
        line_of_main = event->frame_source.line;
    }
    return spell_event(self, event);
}

static void begin(uint32_t version)
{
    static struct consumer consumer = {.accept = accept_event};
    CHECK_EQ(c->out.error, 0);
    collector_reset(c);
    image_build(version);
    begin_with_system(c, &image_system);
    c->out.consumer = &consumer;
    image_now = c->out.time;
    warning_count = line_of_main = 0;
    process = tasks_fork(&c->tasks, 100, 0);
    jvm = image_follow(c, process);
}

/* The sample is taken a millisecond after the last reading, and is read 5 ms later. The native code
 * under the Java frames has no rules, so only the stack's end is compared. */
static void check_sample(struct java_sample sample, const char *expected)
{
    collector_set_time(c, image_now + NS_PER_MS);
    image_now += 6 * NS_PER_MS;
    image_take_sample(c, process, &sample);
    const size_t length = strlen(spelt.last_sample), wanted = strlen(expected);
    if (length < wanted || strcmp(spelt.last_sample + length - wanted, expected) != 0)
        FAIL("the stack is %s, which does not end with %s", spelt.last_sample, expected);
}

static uint64_t lost(void)
{
    return jvm->follower.provider->lost[LOST_JAVA_FRAMES];
}

static void test_each_version(uint32_t version)
{
    begin(version);
    check_sample(image_sample(16), WHOLE);
    CHECK_EQ(line_of_main, 301);
    check_sample(image_sample(CALL_IN_INNER), "Work.main;Work.outer;Work.outer");

    /* The JVM has discarded the caller's code. */
    struct java_sample sample = image_sample(16);
    sample.words[INNERMOST_RETURN + 1] = code_of(NMETHOD_BLOCK) + CALL_IN_INNER;
    sample.words[INNERMOST_RETURN] = code_of(NMETHOD_BLOCK) + 100;
    check_sample(sample, "Work.main;Work.outer;Work.inner;Work.outer;Work.inner");
    CHECK_EQ(lost() + warning_count, 0);
}

static void test_return_address_that_follows_no_call(void)
{
    begin(21);
    struct java_sample sample = image_sample(16);
    sample.words[INNERMOST_RETURN] -= 4;
    check_sample(sample, "[truncated];Work.outer;Work.inner");
}

/* Inner's code ends with a jump into outer's, as a switch does. */
static void test_scope_that_ends_with_a_jump(void)
{
    begin(21);
    struct image_blob *nmethod = &image.blocks[NMETHOD_BLOCK].blob;
    const uint8_t jump[4] = {HAS_LINK_REGISTER ? 0x02 : 0xeb, HAS_LINK_REGISTER ? 0 : 6, 0, 0x14};
    memcpy(nmethod->code + CALL_IN_INNER - sizeof jump, jump, sizeof jump);
    nmethod->oop_map_count = 1;
    check_sample(image_sample(CALL_IN_INNER - sizeof jump), WHOLE);
}

static void test_registers_that_a_slow_path_has_spilled(void)
{
    /* Raise SP by 48, pop 16 bytes, and jump. */
#if defined(__x86_64__)
    static const uint8_t path[] = {0x48, 0x83, 0xc4, 48, 0x58, 0x59, 0xeb, 0xe0};
#else
    static const uint32_t path[] = {0x9100c3ff, 0xa8c107e0, 0x17fffff8};
#endif
    begin(25);
    memcpy(image.blocks[NMETHOD_BLOCK].blob.code + 64, path, sizeof path);
    check_sample(image_sample(16), WHOLE);
    const uint64_t address = code_of(NMETHOD_BLOCK) + 64;
    CHECK_EQ(hotspot_spilled_bytes(jvm, hotspot_blob(jvm, address, false), address),
             decode_is_built ? 64 : 0);
}

static void test_code_that_is_freed_and_replaced(void)
{
    begin(21);
    check_sample(image_sample(16), WHOLE);
    image.blocks[NMETHOD_BLOCK].is_used = 0;
    check_sample(image_sample(16), WHOLE);
    CHECK_EQ(lost(), 0);

    set_nmethod(2, INNER, MAIN);
    check_sample(image_sample(16), UNNAMED);
    CHECK_EQ(lost(), 1);
    check_sample(image_sample(16), "Work.main;Work.inner;Work.inner;Work.main");
    CHECK_EQ(lost(), 1);
}

static void test_code_that_is_still_being_made(void)
{
    begin(21);
    struct image_blob *nmethod = &image.blocks[NMETHOD_BLOCK].blob;
    nmethod->state = 0xff;
    memset(nmethod->pcs, 0, sizeof nmethod->pcs);
    check_sample(image_sample(16), UNNAMED);
    set_nmethod(1, OUTER, INNER);
    check_sample(image_sample(16), WHOLE);
}

static void test_class_that_is_unloaded_and_replaced(void)
{
    begin(21);
    check_sample(image_sample(16), WHOLE);

    /* Another class may have been in its place at the sample's time. Code has a serial number. */
    image.unloaded.value += 2;
    check_sample(image_sample(16), "[truncated];Work.outer;Work.outer;Work.inner");
    check_sample(image_sample(16), WHOLE);

    image.unloaded.value++;
    set_method(MAIN, "other");
    check_sample(image_sample(16), "[truncated];Work.outer;Work.outer;Work.inner");
    CHECK_EQ(lost(), 2);
    check_sample(image_sample(16), "Work.other;Work.outer;Work.outer;Work.inner");
}

static void test_class_that_is_read_between_unloading_and_reuse(void)
{
    begin(21);
    check_sample(image_sample(16), WHOLE);
    image.unloaded.value++;
    check_sample(image_sample(16), "[truncated];Work.outer;Work.outer;Work.inner");
    set_method(MAIN, "other");
    check_sample(image_sample(16), "[truncated];Work.outer;Work.outer;Work.inner");
    check_sample(image_sample(16), "Work.other;Work.outer;Work.outer;Work.inner");
}

static void test_replaced_class_without_the_counter(void)
{
    begin(21);
    image.counters_address = 0;
    check_sample(image_sample(16), WHOLE);
    set_method(MAIN, "other");
    for (int i = 0; i < 2; i++)
        check_sample(image_sample(16), "[truncated];Work.outer;Work.outer;Work.inner");
    image_now += 10 * NS_PER_S;
    check_sample(image_sample(16), "Work.other;Work.outer;Work.outer;Work.inner");
}

static void test_unloading_before_the_first_reading(void)
{
    begin(21);
    struct java_sample elsewhere = image_sample(16);
    elsewhere.registers[REGISTER_PC] = LAUNCHER;
    check_sample(elsewhere, "");
    image.unloaded.value++;
    check_sample(image_sample(16), UNNAMED);
    check_sample(image_sample(16), WHOLE);
    CHECK_EQ(lost(), 1);
}

static void test_process_that_has_ended(void)
{
    begin(25);
    check_sample(image_sample(16), WHOLE);
    image_is_gone = true;
    check_sample(image_sample(20), WHOLE);
    CHECK_EQ(lost(), 0);
    check_sample(image_sample(CALL_IN_OUTER + 8), "Work.main;Work.outer;Work.outer");

    struct java_sample unread = image_sample(16);
    unread.registers[REGISTER_PC] = code_of(ADAPTERS_BLOCK);
    check_sample(unread, UNNAMED);
    CHECK_EQ(lost(), 1);
}

static void test_names(void)
{
    begin(17);
    set_symbol(&image.methods[MAIN].symbols[2], "a/B$$Lambda$7+0x0000700c01000");
    set_symbol(&image.methods[OUTER].symbols[2], "a/Hidden+0x0000700c01000");
    set_symbol(&image.methods[INNER].symbols[0], "\xed\xa0\xb5\xed\xb1\xa5");
    check_sample(image_sample(16),
                 "a.B$$Lambda.main;a.Hidden.outer;a.Hidden.outer;Work.\U0001d465");
}

static void test_one_line_says_why(uint32_t version, bool is_gone, const char *cause)
{
    begin(version);
    image_is_gone = is_gone;
    for (int i = 0; i < 3; i++) {
        check_sample(image_sample(16), "[truncated];[unknown]");
        providers_settle(c);
    }
    CHECK_EQ(warning_count, 1);
    CHECK(strstr(warning, cause));
}

int main(void)
{
    CHECK((c = collector_new()) && providers_add(c, &hotspot_provider) == 0);
    test_each_version(17);
    test_each_version(21);
    test_each_version(25);
    test_return_address_that_follows_no_call();
    test_scope_that_ends_with_a_jump();
    test_registers_that_a_slow_path_has_spilled();
    test_code_that_is_freed_and_replaced();
    test_code_that_is_still_being_made();
    test_class_that_is_unloaded_and_replaced();
    test_class_that_is_read_between_unloading_and_reuse();
    test_replaced_class_without_the_counter();
    test_unloading_before_the_first_reading();
    test_process_that_has_ended();
    test_names();
    test_one_line_says_why(11, false, "it runs JDK 11");
    test_one_line_says_why(21, true, "could not be read");
    CHECK_EQ(c->out.error, 0);
    collector_free(c);
    return 0;
}
