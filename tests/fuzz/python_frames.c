/* Python's frames, from any memory of a program's to the stack of a sample: the walk that copies
 * them, the copy itself, and the source in which qualified names are looked for. */
#include <sys/param.h>

#include "collect/providers/cpython/state.h"
#include "fuzz/collecting.h"
#include "os/clock.h"

enum {
    VERSION = 'v', /* a struct version */
    MEMORY = 'm',  /* an address of 16 bits, then the bytes there */
    WALK_THREAD = 'w',
    COPY = 'c',   /* as a program could have written it into its ring */
    SOURCE = 's', /* a line of 8 bits, then the text */
};

/* Where the seeds keep things. */
enum {
    RUNTIME = 0x100,
    INTERPRETER = 0x200,
    THREAD = 0x400,
    CFRAME = 0x900,
    ENTRY_FRAME = 0xa00,
    FRAME = 0xb00,
    TYPE = 0xc00,
    CODE_OBJECT = 0xd00,
    NAME = 0xf00,
    LINES = 0x1000,
    ANCHOR = 0x7000,
};

struct version {
    uint8_t minor, is_free_threaded;
};

struct python_reader {
    struct python_walk walk;
    uint8_t *out;
    uint64_t sent[PYTHON_SENT_SLOTS];
    uint8_t memory[1 << 16];
};

static bool python_read(struct python_reader *r, uint64_t address, void *out, uint32_t size)
{
    if (!address || address > sizeof r->memory - size)
        return false;
    memcpy(out, r->memory + address, size);
    return true;
}

#include "agent/python/walk.h"

static uint64_t find_symbol(void *context, const char *name, void *contents, uint32_t size)
{
    const struct version *v = context;
    uint64_t words[10] = {0x030000f0 | v->minor << 16, 0, v->is_free_threaded, [5] = 8, [9] = 8};
    if ((!strcmp(name, "Py_Version") && v->minor < 11) ||
        (!strcmp(name, "PyIter_Send") && v->minor < 10))
        return 0;
    if (!strcmp(name, "_PyRuntime"))
        memcpy(words, "xdebugpy", 8); // NOLINT(bugprone-not-null-terminated-result)
    if (size)
        memcpy(contents, words, size);
    return RUNTIME;
}

static void sample(struct collecting *c, const void *copy, size_t size)
{
    struct collector *collector = c->collector;
    uint64_t registers[REGISTER_COUNT] = {[REGISTER_SP] = STACK, [REGISTER_PC] = CODE};
    struct capture capture = {tasks_thread(&collector->tasks, c->process, PID), NS_PER_MS,
                              registers,
                              .python = cpython_accept(collector, c->process, copy, size)};
    struct python_process *python = (struct python_process *)provider_follower(
        providers_find(collector, &cpython_provider), c->process);
    if (python) {
        python->code = CODE;
        python->must_look = false;
    }
    collector_sample(collector, &capture);
}

static void walk(struct collecting *c, struct python_reader *r,
                 const struct python_runtime *runtime)
{
    python_begin(r, runtime, ANCHOR, 0, 0);
    python_begin_search(r);
    for (int i = 0; i < PYTHON_STEPS_MAX && python_search_step(r); i++)
        continue;
    uint32_t size = python_walk_all(r);
    CHECK(size < PYTHON_COPY_MAX && size % 8 == 0);
    sample(c, r->out, size);
}

static bool run(struct cursor input)
{
    scoped_free struct python_reader *r = calloc(1, sizeof *r);
    scoped_free uint8_t *out = malloc(PYTHON_COPY_MAX);
    r->out = out;
    struct collecting c = collecting_begin();
    struct python_runtime runtime = {0};
    char name[QUALIFIED_NAME_MAX] = "";
    for (struct part p; next_part(&input, &p);) {
        if (p.tag == VERSION) {
            struct version version = take_value(&p.bytes, struct version);
            python_identify(&runtime, find_symbol, &version);
        } else if (p.tag == MEMORY) {
            uint16_t address = take_value(&p.bytes, uint16_t);
            size_t size = MIN(cursor_left(&p.bytes), sizeof r->memory - address);
            take_padded(&p.bytes, r->memory + address, size);
        } else if (p.tag == WALK_THREAD) {
            walk(&c, r, &runtime);
        } else if (p.tag == COPY) {
            sample(&c, p.bytes.at, cursor_left(&p.bytes));
        } else if (p.tag == SOURCE) {
            uint8_t line = take_value(&p.bytes, uint8_t);
            scoped_free char *text = take_text(&p.bytes);
            python_qualify(text, "f", line, name);
        }
    }
    bool is_named = collecting_has_function(&c, "work") || !strcmp(name, "A.g.<locals>.f");
    collecting_end(&c);
    return is_named;
}

static void seed_word(unsigned address, uint64_t value)
{
    SEED_PART(MEMORY, uint16_t, address);
    SEED_MORE(uint64_t, value);
}

/* One thread with one frame. */
static void seed_thread(struct version version)
{
    struct python_runtime runtime;
    CHECK(python_identify(&runtime, find_symbol, &version));
    const struct python_layout *l = &runtime.layout;
    seed_part(VERSION, &version, sizeof version);
    seed_word(RUNTIME + l->runtime_interpreters, INTERPRETER);
    seed_word(INTERPRETER + l->interpreter_threads, THREAD);
    seed_word(THREAD + l->thread_id, ANCHOR);
    seed_word(l->thread_frame ? THREAD + l->thread_frame : CFRAME + l->cframe_frame, FRAME);
    if (l->thread_cframe) {
        seed_word(THREAD + l->thread_cframe, CFRAME);
        seed_word(CFRAME + l->cframe_previous, THREAD + 0x200);
    }
    if (version.minor >= 12) {
        seed_word(FRAME + l->frame_previous, ENTRY_FRAME);
        seed_word(ENTRY_FRAME + l->frame_owner, OWNED_BY_INTERPRETER);
    }
    seed_word(FRAME + l->frame_code, CODE_OBJECT);
    seed_word(FRAME + l->frame_instruction,
              l->code_bytecode ? CODE_OBJECT + l->code_bytecode + 2 : 2);
    seed_word(TYPE + l->type_basic_size, l->code_basic_size);
    seed_word(CODE_OBJECT + l->object_type, TYPE);
    seed_word(CODE_OBJECT + l->object_length, 8);
    seed_word(CODE_OBJECT + l->code_name, NAME);
    seed_word(CODE_OBJECT + l->code_file, NAME);
    seed_word(CODE_OBJECT + l->code_lines, LINES);
    seed_word(NAME + l->object_length, 4);
    seed_word(NAME + l->string_state, (1 | 8 | 16) << l->string_width_shift);
    seed_word(NAME + l->ascii_data, 'w' | 'o' << 8 | 'r' << 16 | 'k' << 24);
    seed_word(LINES + l->object_length, 6);
    seed_word(LINES + l->bytes_data, 0x0102f10102e8);
    seed_text(WALK_THREAD, "");
    seed_text(WALK_THREAD, "");
    seed_end();
}

static void sow(void)
{
    for (uint8_t minor = 9; minor <= 14; minor++)
        seed_thread((struct version){minor});
    seed_thread((struct version){14, true});

    SEED_PART(COPY, struct python_copy, 8 + 16 + 40 + 16, 12, PYTHON_WHOLE);
    SEED_MORE(struct python_item, 1, 2, .definition_size = 40);
    SEED_MORE(struct python_definition, 1, 4, 4, 2, 1, 2);
    seed_more("work\0\0\0\0"
              "a\0\x80\xdc\0\0\0\0"
              "\xe9\x02\0\0\0\0\0",
              24);
    SEED_MORE(struct python_item, STACK, .is_mark = 1);
    seed_end();

    SEED_PART(SOURCE, uint8_t, 8);
    static const char source[] =
        "class A(B,\nC):\n '''\ndef h(): \\''''\n# (\n async def g(): \\\r\n"
        "\n  @d\n  def f(): pass\n";
    seed_more(source, sizeof source - 1);
    seed_end();
}

const struct fuzz_target fuzz_target = {NULL, sow, run, 3000};
