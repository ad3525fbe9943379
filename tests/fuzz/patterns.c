/* A list of patterns, and names to match. */
#include "base/patterns.h"

#include "fuzz/fuzz.h"

enum {
    LIST = 'l',
    NAME = 'n',
};

static bool run(struct cursor input)
{
    struct patterns *patterns = NULL;
    bool matched = false;
    for (struct part p; next_part(&input, &p);) {
        scoped_free char *text = take_text(&p.bytes);
        if (p.tag == LIST) {
            patterns_free(patterns);
            int err = patterns_parse(text, &patterns);
            CHECK(!err == !!patterns);
        } else if (patterns && strlen(text) < 256) {
            matched |= patterns_match(patterns, text) && patterns_match_thread(patterns, text);
        }
    }
    patterns_free(patterns);
    return matched;
}

static void sow(void)
{
    static const char *const lists[] = {"net.*, !net.poll", "!disk.[rw]*", " /^net\\.(rx|tx)+$/ ,a",
                                        "/[a-z/]{2,3}.?\\w*/,!/x{2}y/"};
    for (size_t i = 0; i < COUNT_OF(lists); i++) {
        seed_text(LIST, lists[i]);
        seed_text(NAME, "net.rx");
        seed_text(NAME, "fifteen-letters");
        seed_end();
    }
}

const struct fuzz_target fuzz_target = {NULL, sow, run, 2000};
