/* Usage: costs WHAT    Prints the nanoseconds that one such call takes the program. */
#include <fcntl.h>
#include <ownperf/runtime.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/scope.h"
#include "os/clock.h"

enum {
    EVENTS = 100000,
    LIVE = 10000, /* functions, while code is replaced */
    SIZE = 256,
};

static const char name[] = "JS:*handleRequest /srv/app/lib/server.js:120:17";
static int map_file;

static void check(int failed)
{
    if (failed) {
        fprintf(stderr, "costs: %s\n", ownperf_error());
        exit(1);
    }
}

static const void *place(uint64_t index)
{
    return (const void *)(UINT64_C(0x7f0000000000) + index * SIZE);
}

static uint64_t scattered(uint64_t i)
{
    return i * 7919 % LIVE;
}

static void write_map(uint64_t i)
{
    char line[128];
    int length = snprintf(line, sizeof line, "%lx %x %s\n", (unsigned long)place(i), SIZE, name);
    check(write(map_file, line, length) != length);
}

static void add(uint64_t i)
{
    check(ownperf_code_add(place(i), SIZE, name, NULL));
}

static void reuse(uint64_t i)
{
    if (i % 2)
        add(scattered(i / 2));
    else
        check(ownperf_code_remove(place(scattered(i / 2))));
}

static void move(uint64_t i)
{
    check(ownperf_code_move(place(i), place(i + LIVE)));
}

static void label(uint64_t i)
{
    check(ownperf_label_set("request", i % 2 ? "4bf92f3577b34da6" : "00f067aa0ba902b7"));
}

static void call(uint64_t i)
{
    OWNPERF_FRAMES(frames, 16);
    for (int j = 0; j < 100; j++) {
        ownperf_frames_push(frames, i, j);
        ownperf_frames_pop(frames);
    }
}

static void sample(uint64_t i)
{
    (void)i;
    check(ownperf_sample_now());
}

static double longest_event(void)
{
    uint64_t longest = 0;
    for (uint64_t i = 0; i < 4 * EVENTS; i++) {
        uint64_t start = clock_now();
        add(i % EVENTS);
        uint64_t took = clock_now() - start;
        longest = took > longest ? took : longest;
    }
    return (double)longest;
}

int main(int argc, char **argv)
{
    static const struct {
        const char *name;
        void (*run)(uint64_t i);
        uint64_t live, calls_each;
    } kinds[] = {{"map", write_map, 0, 1}, {"add", add, 0, 1},     {"reuse", reuse, LIVE, 1},
                 {"move", move, LIVE, 1},  {"label", label, 0, 1}, {"call", call, 0, 100},
                 {"sample", sample, 0, 1}};
    char path[] = "/tmp/ownperf-bench-XXXXXX";
    check(argc != 2 || (map_file = mkostemp(path, O_APPEND)) < 0 || unlink(path));
    check(ownperf_label_set("tenant", "acme"));
    if (!strcmp(argv[1], "longest"))
        return printf("%f\n", longest_event()) < 0;

    for (size_t k = 0; k < COUNT_OF(kinds); k++) {
        if (strcmp(argv[1], kinds[k].name) != 0)
            continue;
        for (uint64_t i = 0; i < kinds[k].live; i++)
            add(i);
        uint64_t start = clock_now();
        for (uint64_t i = 0; i < EVENTS; i++)
            kinds[k].run(i);
        printf("%f\n", (double)(clock_now() - start) / EVENTS / (double)kinds[k].calls_each);
    }
    return 0;
}
