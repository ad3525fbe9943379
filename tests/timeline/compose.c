/* Usage: compose DIR <EVENTS    Writes a recording that holds just what it is told.
 *
 * A line is an event, with tabs between its parts: the time from the start, the class, and the
 * class's fields in order, of which the last may be left out. A list has commas, and in a string a
 * carriage return stands for a newline. The class "traced" has a process ID, a thread ID, a shape
 * and the bytes of the fields in hexadecimal. The class "kernel" has the name and the bytes of a
 * file of Intel PT. */
#include <stdio.h>
#include <sys/stat.h>

#include "base/error.h"
#include "os/clock.h"
#include "recording/pt_files.h"
#include "recording/trace_writer.h"
#include "support/check.h"

static struct trace_writer traces;
static struct event end; /* is written last, since it lists the files */

static uint64_t next_number(char **rest, const char *separator)
{
    CHECK(*rest);
    return strtoull(strsep(rest, separator), NULL, 10);
}

/* Returns how many there are. */
static size_t read_list(char *text, size_t width, uint8_t *list)
{
    size_t count = 0;
    for (; text && *text; count++) {
        uint64_t number = next_number(&text, ",");
        memcpy(list + count * width, &number, width);
    }
    return count;
}

static void read_field(char **rest, enum field_type type, void *value)
{
    static uint8_t list[1 << 16];
    if (type == FIELD_STRING) {
        char *text = *(char **)value = strsep(rest, "\t");
        while ((text = strchr(text, '\r')))
            *text = '\n';
    } else if (type == FIELD_IDS) {
        *(struct id_list *)value = (struct id_list){read_list(strsep(rest, "\t"), 4, list), list};
    } else if (type == FIELD_WORDS) {
        *(struct word_list *)value =
            (struct word_list){read_list(strsep(rest, "\t"), 8, list), list};
    } else {
        uint64_t number = next_number(rest, "\t");
        memcpy(value, &number, type == FIELD_U8 ? 1 : type == FIELD_U32 ? 4 : 8);
    }
}

static int write_event(uint64_t time, const char *class, char *rest)
{
    struct event event = {.time = time};
    while (!event_classes[event.kind].name || strcmp(event_classes[event.kind].name, class) != 0)
        CHECK(++event.kind < EVENT_KINDS);
    for (const struct field *f = event_classes[event.kind].fields; f->type && rest; f++)
        read_field(&rest, f->type, (char *)&event + f->offset);
    if (event.kind == EVENT_END) {
        end = event;
        return 0;
    }
    struct consumer *consumer = writer_consumer(traces.writer);
    return consumer->accept(consumer, &event);
}

/* Returns how many bytes there are. */
static size_t read_hexadecimal(const char *text, uint8_t *bytes)
{
    size_t size = 0;
    for (; text[2 * size]; size++)
        bytes[size] = strtoul((char[]){text[2 * size], text[2 * size + 1], '\0'}, NULL, 16);
    return size;
}

static int write_traced(uint64_t time, char *rest)
{
    static uint32_t stream, last_tid;
    uint32_t pid = next_number(&rest, "\t"), tid = next_number(&rest, "\t");
    uint16_t shape = next_number(&rest, "\t");
    stream = tid == last_tid ? stream : 0;
    last_tid = tid;
    int err = trace_writer_select(&traces, &stream, pid, tid, time);
    uint8_t *fields = err ? NULL : trace_writer_reserve(&traces, time, &err);
    if (!fields)
        return err;
    trace_writer_commit(&traces, shape, time, read_hexadecimal(rest, fields));
    return 0;
}

static int write_kernel_file(char *rest)
{
    static uint8_t bytes[1 << 16];
    char name[PT_FILE_NAME_MAX];
    int folder = writer_folder(traces.writer);
    snprintf(name, sizeof name, KERNEL_FOLDER "/%s", strsep(&rest, "\t"));
    mkdirat(folder, KERNEL_FOLDER, 0700);
    return pt_file_append(&(struct pt_store){folder}, name, bytes, read_hexadecimal(rest, bytes));
}

int main(int argc, char **argv)
{
    CHECK(argc == 2);
    int err = writer_open(argv[1], &traces.writer);
    uint64_t start = clock_now();
    char *line = NULL;
    for (size_t room; !err && getline(&line, &room, stdin) > 0;) {
        char *rest = line;
        rest[strcspn(rest, "\n")] = '\0';
        uint64_t time = start + next_number(&rest, "\t");
        const char *class = strsep(&rest, "\t");
        if (strcmp(class, "traced") == 0)
            err = write_traced(time, rest);
        else if (strcmp(class, "kernel") == 0)
            err = write_kernel_file(rest);
        else
            err = write_event(time, class, rest);
    }
    free(line);
    if (!err) {
        struct consumer *consumer = writer_consumer(traces.writer);
        err = trace_writer_flush(&traces);
        if (!err && end.kind)
            err = consumer->accept(consumer, &end);
        err = err ?: consumer->flush(consumer) ?: writer_commit(traces.writer);
    }
    if (err)
        fprintf(stderr, "%s\n", ownperf_error());
    trace_writer_free(&traces);
    writer_close(traces.writer);
    return err != 0;
}
