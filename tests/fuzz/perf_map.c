/* A JIT appends to its perf map, rewrites it and replaces it, between samples. */
#include <fcntl.h>

#include "fuzz/collecting.h"
#include "os/clock.h"

#define PATH "tmp/perf-100.map"

enum {
    APPEND = 'a',
    REPEAT = 'n', /* append a byte so many times, to make a long line */
    REWRITE = 'w',
    REPLACE = 'r',
    SAMPLE = 's',
};

/* The file system's own time would be different in each run. */
static void put(int flags, const void *bytes, size_t size)
{
    scoped_fd int fd = open(PATH, O_WRONLY | O_CREAT | flags, 0600);
    struct timespec now = clock_timespec(clock_now());
    CHECK_EQ(write(fd, bytes, size), size);
    CHECK(!futimens(fd, (struct timespec[]){now, now}));
}

static bool run(struct cursor input)
{
    static char filler[UINT16_MAX];
    struct collecting c = collecting_begin();
    OK(code_map_add(&c.process->code, &(struct code){CODE, 16 * CODE, .path = ""}, 0));
    write_file(PATH, "", 0);
    for (struct part p; next_part(&input, &p); machine_pass_time(2 * NS_PER_MS)) {
        if (p.tag == REPLACE)
            unlink(PATH);
        if (p.tag == APPEND || p.tag == REPLACE || p.tag == REWRITE)
            put(p.tag == REWRITE ? 0 : O_APPEND, p.bytes.at, cursor_left(&p.bytes));
        else if (p.tag == REPEAT)
            put(O_APPEND, memset(filler, 'x', sizeof filler), take_value(&p.bytes, uint16_t));
        else if (p.tag == SAMPLE)
            collecting_sample(&c, p.bytes);
    }
    bool named = collecting_has_function(&c, "JS:fib app.js:1");
    collecting_end(&c);
    return named;
}

static void sow(void)
{
    seed_sample(SAMPLE, CODE + 8);
    seed_text(APPEND, "1000 40 JS:fib app.js:1\n0x1040 0x20\tstub \r\n1100 8");
    seed_sample(SAMPLE, CODE + 0x48);
    seed_text(APPEND, "0 long");
    SEED_PART(REPEAT, uint16_t, 5000);
    seed_text(APPEND, "\n1020 100 over both\n");
    seed_sample(SAMPLE, CODE + 0x30);
    seed_text(REWRITE, "1000 10 anew\n");
    seed_sample(SAMPLE, CODE + 8);
    seed_text(REPLACE, "1000 10 anew\n2000 10 other\n");
    seed_sample(SAMPLE, 2 * CODE);
    seed_end();
}

const struct fuzz_target fuzz_target = {NULL, sow, run, 1000};
