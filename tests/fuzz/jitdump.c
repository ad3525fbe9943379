/* A JIT appends to its jitdump between samples. */
#include <fcntl.h>

#include "fuzz/collecting.h"
#include "os/calibration.h"
#include "os/clock.h"

#define PATH "/tmp/jit-100.dump"

enum {
    RAW = 'a',
    RECORD = 'r', /* whose size and time are filled in if they are 0 */
    TRUNCATE = 't',
    SAMPLE = 's',
};

struct header {
    uint32_t type, size;
    uint64_t time;
};

/* The cycle counter would be different in each run. */
void __real_calibration_add(struct calibration *c, struct calibration_point point);
void __wrap_calibration_add(struct calibration *c, struct calibration_point point);
void __wrap_calibration_add(struct calibration *c, struct calibration_point point)
{
    __real_calibration_add(c, (struct calibration_point){point.time, point.time});
}

static void append(int fd, struct part p)
{
    if (p.tag == RECORD) {
        struct header header = take_value(&p.bytes, struct header);
        header.size = header.size ?: sizeof header + cursor_left(&p.bytes);
        header.time = header.time ?: clock_now();
        CHECK_EQ(write(fd, &header, sizeof header), sizeof header);
    }
    CHECK_EQ(write(fd, p.bytes.at, cursor_left(&p.bytes)), cursor_left(&p.bytes));
}

static bool run(struct cursor input)
{
    struct collecting c = collecting_begin();
    write_file(PATH, "", 0);
    scoped_fd int fd = open(PATH, O_WRONLY | O_APPEND);
    OK(code_map_add(&c.process->code, &(struct code){CODE, 16 * CODE, .path = ""}, 0));
    tasks_map_code(&c.collector->tasks, c.process, NULL,
                   &(struct code){32 * CODE, 33 * CODE, .path = PATH});
    for (struct part p; next_part(&input, &p); machine_pass_time(NS_PER_MS))
        if (p.tag == RAW || p.tag == RECORD)
            append(fd, p);
        else if (p.tag == TRUNCATE)
            CHECK(!ftruncate(fd, take_value(&p.bytes, uint8_t)));
        else if (p.tag == SAMPLE)
            collecting_sample(&c, p.bytes);
    bool named = collecting_has_function(&c, "fib");
    collecting_end(&c);
    return named;
}

static void add_words(size_t count, const uint64_t *words)
{
    seed_more(words, count * sizeof *words);
}

static void add_load(uint64_t start, const char *name)
{
    SEED_PART(RECORD, struct header, 0);
    add_words(5, (uint64_t[]){PID, start, start, 0x40, 1});
    seed_more(name, strlen(name) + 1);
    seed_more("\x90\xc3", 2);
}

static void add_lines(uint64_t shift)
{
    static const char *const files[] = {"fib.js", "\xff", "other.js"};
    SEED_PART(RECORD, struct header, 2);
    add_words(2, (uint64_t[]){CODE, COUNT_OF(files)});
    for (size_t i = 0; i < COUNT_OF(files); i++) {
        add_words(2, (uint64_t[]){CODE + shift + 8 * i, 10 + i});
        seed_more(files[i], strlen(files[i]) + 1);
    }
}

static void sow(void)
{
    for (uint32_t v8 = 0; v8 < 2; v8++) {
        seed_part(RAW,
                  (uint32_t[10]){0x4a695444, 1, 40, ELF_MACHINE, v8 * 0xdeadbeef, PID, [8] = v8},
                  40);
        seed_sample(SAMPLE, CODE + 1);
        add_lines(v8 * 64);
        add_load(CODE, "fib");
        seed_sample(SAMPLE, CODE + 9);
        SEED_PART(RECORD, struct header, 1);
        add_words(6, (uint64_t[]){PID, CODE, CODE, 2 * CODE, 0x40, 1});
        seed_sample(SAMPLE, 2 * CODE);
        add_load(2 * CODE + 8, "");
        SEED_PART(RECORD, struct header, 3);
        seed_sample(SAMPLE, 2 * CODE);
        SEED_PART(TRUNCATE, uint8_t, 40);
        seed_sample(SAMPLE, CODE);
        seed_end();
    }
}

const struct fuzz_target fuzz_target = {NULL, sow, run, 1000};
