/* The JSON writer, against jansson: what it writes parses, and indents and rounds as jansson does.
 */
#include <jansson.h>
#include <math.h>

#include "base/text.h"
#include "output/json_writer.h"
#include "support/check.h"

static struct json_writer j;
static FILE *out;
static char *written;
static size_t size;

static void begin(unsigned style)
{
    free(written);
    CHECK(out = open_memstream(&written, &size));
    json_start(&j, out, style);
}

static void end(void)
{
    json_finish(&j);
    CHECK_EQ(fclose(out), 0);
    written[size - 1] = '\0';
}

static void check_written(const char *expected)
{
    if (strcmp(written, expected) != 0)
        FAIL("wrote %s, not %s", written, expected);
}

/* The long ones cross the end of the writer's buffer. */
static void any_bytes_become_their_printable_text(uint64_t *seed)
{
    static char bytes[20000];
    size_t length = check_random(seed) % (check_random(seed) % 8 ? 40 : sizeof bytes);
    for (size_t i = 0; i < length; i++) {
        uint64_t random = check_random(seed);
        bytes[i] = (char)(random & 256 ? "\"\\<\n\xc3\xa9"[random % 6] : (int)(random % 255 + 1));
    }
    bytes[length] = '\0';
    begin(JSON_STYLE_IN_HTML);
    json_open_object(&j, NULL);
    json_put_string(&j, bytes, bytes);
    end();

    char *printable = text_printable(bytes);
    json_auto_t *parsed = json_loads(written, 0, NULL);
    const char *value = json_string_value(json_object_get(parsed, printable));
    CHECK(value && !strcmp(value, printable));
    CHECK(!strchr(written, '<'));
    free(printable);
}

static void put_random_value(uint64_t *seed, const char *key, int depth)
{
    static const char *const keys[] = {"a", "b", "c"};
    uint64_t kind = check_random(seed) % (depth < 5 ? 7 : 3), random = check_random(seed);
    if (kind == 0) {
        json_put_signed(&j, key, (int64_t)random >> random % 64);
    } else if (kind == 1) {
        json_put_real(&j, key, (double)(random % 1000) * pow(10, (double)(random >> 58) - 32));
    } else if (kind == 2) {
        json_put_bool(&j, key, random & 1);
    } else {
        (kind & 1 ? json_open_object : json_open_array)(&j, key);
        for (size_t i = 0; i < random % 4; i++)
            put_random_value(seed, kind & 1 ? keys[i] : NULL, depth + 1);
        json_close(&j);
    }
}

static void values_are_laid_out_as_jansson_does(uint64_t *seed)
{
    begin(JSON_STYLE_INDENTED);
    j.digits = 9;
    put_random_value(seed, NULL, 0);
    end();
    json_auto_t *parsed = json_loads(written, JSON_DECODE_ANY, NULL);
    char *expected = json_dumps(parsed, JSON_ENCODE_ANY | JSON_INDENT(1) | JSON_REAL_PRECISION(9));
    CHECK(expected);
    check_written(expected);
    free(expected);
}

static void extremes_are_exact_or_null(void)
{
    begin(0);
    json_open_array(&j, NULL);
    json_put_signed(&j, NULL, INT64_MIN);
    json_put_unsigned(&j, NULL, UINT64_MAX);
    json_put_microseconds(&j, NULL, 1002003);
    json_put_real(&j, NULL, NAN);
    json_put_real(&j, NULL, -INFINITY);
    end();
    check_written("[-9223372036854775808,18446744073709551615,1002.003,null,null]");
}

static void items_written_apart_join_the_array(void)
{
    static struct json_writer items;
    begin(0);
    json_open_array(&j, NULL);
    for (unsigned count = 0; count < 3; count++) {
        json_start_items(&items);
        for (unsigned i = 0; i < count; i++)
            json_put_unsigned(&items, NULL, count);
        json_put_items(&j, &items);
    }
    end();
    check_written("[1,2,2]");
    free(items.text.at);
}

int main(void)
{
    uint64_t seed = 1;
    for (int i = 0; i < 1000; i++) {
        any_bytes_become_their_printable_text(&seed);
        values_are_laid_out_as_jansson_does(&seed);
    }
    extremes_are_exact_or_null();
    items_written_apart_join_the_array();
    free(written);
    return 0;
}
