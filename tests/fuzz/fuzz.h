/* What a fuzz target defines, and what it is given.
 *
 * An input is a row of parts. Each is a tag of one byte, which says what the part is, then its
 * bytes and a mark. So a mutation can grow, copy or drop one part and leave the others sound. */
#pragma once

#include "base/cursor.h"
#include "base/error.h"
#include "base/scope.h"
#include "support/check.h"

#define PART_MARK "\n%%\n"

enum {
    INPUT_MAX = 16 << 10,
    MARK_SIZE = sizeof PART_MARK - 1,
};

extern const struct fuzz_target {
    /* Once, before all else. May be NULL. */
    void (*set_up)(void);
    /* Make valid inputs with seed_*(). */
    void (*sow)(void);
    /* Returns whether the input was taken as valid all the way, as every seed must be. */
    bool (*run)(struct cursor input);
    unsigned mutations; /* in `make test` */
} fuzz_target;

/* Fail through abort(), so that libFuzzer keeps the input. */
#undef FAIL
#define FAIL(format, ...) \
    (fprintf(stderr, "%s:%d: " format "\n", __FILE__, __LINE__, ##__VA_ARGS__), abort())
#define OK(call) ((call) < 0 ? FAIL("%s: %s", #call, ownperf_error()) : (void)0)

struct part {
    uint8_t tag;
    struct cursor bytes;
};

bool next_part(struct cursor *input, struct part *part);

/* Fill `out` with the next bytes, and with zeros once they run out. Returns how many there were. */
size_t take_padded(struct cursor *in, void *out, size_t size);

#define take_value(in, type)                     \
    ({                                           \
        type taken_;                             \
        take_padded(in, &taken_, sizeof taken_); \
        taken_;                                  \
    })

/* The rest as a malloc'ed string. */
char *take_text(struct cursor *in);

void seed_part(uint8_t tag, const void *bytes, size_t size);
void seed_more(const void *bytes, size_t size);
void seed_end(void);
void seeds_visit(void (*visit)(const uint8_t *bytes, size_t size));

#define SEED_PART(tag, type, ...) seed_part(tag, &(type){__VA_ARGS__}, sizeof(type))
#define SEED_MORE(type, ...) seed_more(&(type){__VA_ARGS__}, sizeof(type))
#define SEED_BYTES(tag, literal) seed_part(tag, literal, sizeof(literal) - 1)

static inline void seed_text(uint8_t tag, const char *text)
{
    seed_part(tag, text, strlen(text));
}

/* machine.c: a target runs in an empty directory, which to the library is also the root. No other
 * process is there. The clocks start anew for each input, and each reading takes a microsecond. */
#define MACHINE_START UINT64_C(1000000000000)
void machine_enter(void);
void machine_leave(void);
void machine_pass_time(uint64_t nanoseconds);

/* Makes the directories on the way too. */
void write_file(const char *path, const void *bytes, size_t size);
void remove_tree(const char *path);

/* For the two drivers. */
void fuzz_sow(void (*keep)(const uint8_t *bytes, size_t size));
bool fuzz_run(const uint8_t *bytes, size_t size);

/* mutate.c: change an input in place, and return its new size. */
size_t mutate(uint8_t *bytes, size_t size, size_t room, uint64_t *state);
