/* The names, source files and lines of Java methods.
 *
 * A Method points to its body (a ConstMethod), which is followed by the bytecodes and a table of
 * lines. The body names the method by an index in its class's constant pool. */
#include <stdio.h>
#include <sys/param.h>

#include "base/cursor.h"
#include "base/scope.h"
#include "collect/providers/hotspot/hotspot.h"
#include "os/clock.h"

/* How long a method is trusted without another look. While no class is unloaded, only an agent that
 * redefines one frees any. */
#define GRACE_WITH_COUNTER (2 * NS_PER_S)

/* Without the counter, a class that comes and goes between two looks is not noticed. So an address
 * that has been reused gives no names for this long. */
#define QUARANTINE (2 * NS_PER_S)

enum {
    SYMBOL_MAX = sizeof(struct snapshot),
    LINE_TABLE_BYTES_MAX = 64 << 10,
    HAS_LINE_TABLE = 1, /* among a body's flags */
};

/* Names. */

/* Java spells a character above U+FFFF as two surrogates of three bytes each. */
static void join_surrogates(char *text)
{
    uint8_t *to = (uint8_t *)text;
    for (const uint8_t *from = to; *from;) {
        if (strnlen((const char *)from, 6) < 6 || from[0] != 0xed || from[1] >> 4 != 0xa ||
            from[3] != 0xed || from[4] >> 4 != 0xb) {
            *to++ = *from++;
            continue;
        }
        const uint32_t code = 0x10000 + ((from[1] & 15U) << 16 | (from[2] & 63U) << 10 |
                                         (from[4] & 15U) << 6 | (from[5] & 63U));
        *to++ = 0xf0 | code >> 18;
        for (int shift = 12; shift >= 0; shift -= 6)
            *to++ = 0x80 | (code >> shift & 63);
        from += 6;
    }
    *to = '\0';
}

/* A long one is cut. False for anything that does not look like a name. */
static bool read_symbol(const struct jvm *jvm, uint64_t address, char out[SYMBOL_MAX])
{
    const struct jvm_layout *l = &jvm->layout;
    struct snapshot symbol;
    if (l->symbol_text >= SYMBOL_MAX || !hotspot_read_snapshot(jvm, address, &symbol))
        return false;
    const size_t length =
        MIN(hotspot_field(&symbol, l->symbol_length, 2), SYMBOL_MAX - 1 - l->symbol_text);
    memcpy(out, symbol.bytes + l->symbol_text, length);
    out[length] = '\0';
    for (size_t i = 0; i < length; i++)
        if ((uint8_t)out[i] < ' ')
            return false;
    join_surrogates(out);
    return length;
}

static bool read_constant(const struct jvm *jvm, uint64_t pool_address, const struct snapshot *pool,
                          uint64_t index, char out[SYMBOL_MAX])
{
    const struct jvm_layout *l = &jvm->layout;
    return index && index < hotspot_field(pool, l->pool_length, 4) &&
           read_symbol(jvm, hotspot_read_word(jvm, pool_address + l->pool_size + 8 * index), out);
}

/* The JVM adds its address to the name of a hidden class, and JDK 17 numbers the classes of
 * lambdas. Neither is the same from run to run. */
static void drop_unstable_suffix(char *class_name)
{
    static const char lambda[] = "$$Lambda";
    char *suffix = strstr(class_name, lambda);
    if (suffix)
        suffix[strlen(lambda)] = '\0';
    else if ((suffix = strstr(class_name, "+0x")))
        *suffix = '\0';
}

/* Set the name, such as java.util.HashMap.get, and the file, such as java/util/HashMap.java. */
static bool read_names(struct jvm *jvm, const struct snapshot *body, struct java_method *method)
{
    const struct jvm_layout *l = &jvm->layout;
    const uint64_t pool_address = hotspot_field(body, l->body_pool, 8);
    struct snapshot pool;
    char class_name[SYMBOL_MAX], name[SYMBOL_MAX], source[SYMBOL_MAX], text[2 * SYMBOL_MAX + 8];
    if (!hotspot_read_snapshot(jvm, pool_address, &pool) ||
        !read_constant(jvm, pool_address, &pool, hotspot_field(body, l->body_name, 2), name))
        return false;
    const uint64_t holder = hotspot_field(&pool, l->pool_class, 8);
    if (!read_symbol(jvm, hotspot_read_word(jvm, holder + l->class_name), class_name))
        return false;
    drop_unstable_suffix(class_name);

    const char *slash = strrchr(class_name, '/');
    const int package_length = slash ? (int)(slash + 1 - class_name) : 0;
    const uint64_t source_index = hotspot_field(&pool, l->pool_source_file, 2);
    if (!source_index)
        snprintf(text, sizeof text, "%s.class", class_name);
    else if (read_constant(jvm, pool_address, &pool, source_index, source))
        snprintf(text, sizeof text, "%.*s%s", package_length, class_name, source);
    else
        return false;
    method->file = output_allocated(&jvm->collector->out, (void *)intern(&jvm->names, text));

    for (char *at = class_name; (at = strchr(at, '/'));)
        *at = '.';
    snprintf(text, sizeof text, "%s.%s", class_name, name);
    method->name = output_allocated(&jvm->collector->out, (void *)intern(&jvm->names, text));
    return method->file && method->name;
}

/* Lines. */

static uint32_t take_signed(const struct jvm *jvm, struct cursor *in)
{
    const uint32_t folded = hotspot_take_number(jvm, in);
    return folded >> 1 ^ -(folded & 1);
}

/* Each entry gives its distance from the one before: in a byte, or in two numbers after 0xff. A
 * zero ends the table. Returns how many there are, and writes them unless `out` is NULL. */
static uint32_t parse_lines(const struct jvm *jvm, struct cursor in, struct java_line *out)
{
    struct java_line entry = {0};
    uint32_t count = 0;
    for (uint8_t byte; (byte = cursor_read(&in, uint8_t)); count++) {
        entry.bci += byte == 0xff ? take_signed(jvm, &in) : byte >> 3U;
        entry.line += byte == 0xff ? take_signed(jvm, &in) : byte & 7U;
        if (in.overrun)
            break;
        if (out)
            out[count] = entry;
    }
    return count;
}

/* A malloc'ed copy of `known` with the lines added. The first of them stands for "no line". */
static struct java_method *with_lines(struct jvm *jvm, const struct snapshot *body,
                                      const struct java_method *known)
{
    const struct jvm_layout *l = &jvm->layout;
    struct output *out = &jvm->collector->out;
    size_t size = 0;
    if (hotspot_field(body, l->body_flags, 1) & HAS_LINE_TABLE)
        size = 8 * hotspot_field(body, l->body_words, 4) - l->body_size - known->code_size;
    size = MIN(size, LINE_TABLE_BYTES_MAX);
    scoped_free uint8_t *bytes = output_allocated(out, malloc(size + 1));
    if (!bytes || (size && hotspot_read(jvm, known->code + known->code_size, bytes, size) != size))
        return NULL;

    const struct cursor table = cursor_over(bytes, size);
    const uint32_t count = 1 + parse_lines(jvm, table, NULL);
    const size_t total = sizeof *known + count * sizeof *known->lines;
    struct java_method *method = output_allocated(out, calloc(1, total));
    if (!method)
        return NULL;
    *method = *known;
    method->line_count = count;
    parse_lines(jvm, table, method->lines + 1);
    for (uint32_t i = 1; i < count; i++)
        if (i == 1 || method->lines[i].line < method->first_line)
            method->first_line = method->lines[i].line;
    jvm->cached_bytes += total + strlen(method->name);
    return method;
}

/* The cache. */

/* Returns `cached` if that is what is there, and also if nothing can be read. */
static struct java_method *read_method(struct jvm *jvm, uint64_t address,
                                       struct java_method *cached)
{
    const struct jvm_layout *l = &jvm->layout;
    const uint64_t body_address = hotspot_read_word(jvm, address + l->method_body);
    struct java_method found = {.code = body_address + l->body_size};
    struct snapshot body;
    if (!hotspot_read_snapshot(jvm, body_address, &body) || !read_names(jvm, &body, &found))
        return cached;
    found.code_size = hotspot_field(&body, l->body_code_size, 2);
    if (cached && cached->code == found.code && cached->code_size == found.code_size &&
        cached->name == found.name && cached->file == found.file)
        return cached;

    struct java_method *method = with_lines(jvm, &body, &found);
    if (!method || output_failed(&jvm->collector->out, vec_push(&jvm->all_methods, method))) {
        free(method);
        return NULL;
    }
    if (cached)
        method->since = collector_now(jvm->collector) + (jvm->unload_counter ? 0 : QUARANTINE);
    output_failed(&jvm->collector->out, map_put(&jvm->methods, address, (uintptr_t)method));
    return method;
}

struct java_method *hotspot_method(struct jvm *jvm, uint64_t address)
{
    if (!address || address % 8)
        return NULL;
    struct java_method *method = (struct java_method *)map_get(&jvm->methods, address);
    const uint64_t grace = jvm->unload_counter ? GRACE_WITH_COUNTER : 0;
    if (!method || !hotspot_is_recent(jvm, method->seen, grace)) {
        const struct sighting now = hotspot_sighting(jvm);
        if (!(method = read_method(jvm, address, method)))
            return NULL;
        /* Even if it looks the same, another may have been there in between. */
        const uint64_t unloaded = hotspot_last_unloading(jvm);
        method->since = MAX(method->since, unloaded);
        method->seen = now;
    }
    return hotspot_covers_sample(jvm, method->since) ? method : NULL;
}

/* Frames. */

uint32_t hotspot_internal_frame(struct jvm *jvm, const char *name)
{
    struct frames *f = &jvm->collector->frames;
    uint32_t frame = map_get(&jvm->internal_frames, (uintptr_t)name);
    if (frame)
        return frame;
    if (!jvm->module)
        jvm->module = frames_define_module(f, MODULE_RUNTIME, "[hotspot]", "");
    frame = frames_define_frame(f, frames_define_internal(f, jvm->module, name), 0);
    output_failed(f->out, map_put(&jvm->internal_frames, (uintptr_t)name, frame));
    return frame;
}

/* The JVM generates these to carry out lambdas and method handles. Its own stack traces leave them
 * out too. */
static bool is_glue(const char *name)
{
    static const char package[] = "java.lang.invoke.";
    if (strncmp(name, package, strlen(package)) != 0)
        return strstr(name, "$$Lambda.");
    return strstr(name, ".LambdaForm$") || strstr(name, "$Holder.");
}

uint32_t hotspot_doubtful_frame(struct jvm *jvm, const struct java_method *method)
{
    char name[3 * SYMBOL_MAX];
    snprintf(name, sizeof name, "%s [or inlined]", method->name);
    return scripts_frame(&jvm->collector->frames,
                         &(struct script_line){method->file, name, method->first_line, 0, 0});
}

/* The table is in no particular order. */
static struct java_line *line_at(struct java_method *method, int32_t bci)
{
    struct java_line *best = method->lines;
    for (uint32_t i = 1; bci >= 0 && i < method->line_count; i++)
        if (method->lines[i].bci <= (uint32_t)bci && method->lines[i].bci >= best->bci)
            best = &method->lines[i];
    return best;
}

uint32_t hotspot_method_frame(struct jvm *jvm, struct java_method *method, int32_t bci)
{
    struct java_line *line = line_at(method, bci);
    if (line->frame)
        return line->frame;
    if (is_glue(method->name))
        return line->frame = hotspot_internal_frame(jvm, method->name);

    struct frames *f = &jvm->collector->frames;
    line->frame = scripts_frame(
        f, &(struct script_line){method->file, method->name, method->first_line, 0, line->line});
    if (!strcmp(method->name, "jdk.internal.vm.Continuation.run"))
        output_failed(f->out, map_put(&jvm->carrier_frames, line->frame, true));
    return line->frame;
}
