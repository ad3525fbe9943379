/* A program writes anything to the file of its code, frames and labels, between samples. */
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/param.h>

#include "collect/providers/runtime_api/runtime.h"
#include "fuzz/collecting.h"
#include "os/clock.h"

enum {
    /* Records, whose size and time are filled in if they are 0. */
    JOURNAL = 'j',
    REQUEST = 'r',
    GENERATION = 'g', /* so many go by */
    LABELS = 'l',     /* the first slot's present ones become past, and these take their place */
    /* A u16 offset, and bytes to put there. */
    IN_HEADER = 'h',
    IN_SLOT = 'i',
    SAMPLE = 's',
};

enum {
    JOURNALS_OFFSET = SLOTS_OFFSET + 2 * SLOT_BYTES,
    JOURNAL_BYTES = 16 * INPUT_MAX,
    MIRROR_BYTES = JOURNALS_OFFSET + 2 * JOURNAL_BYTES,
};

struct program {
    uint8_t *memory;
    uint32_t generation, length, head;
};

static size_t put_record(uint8_t *at, struct cursor in)
{
    struct record header = take_value(&in, struct record);
    size_t size = record_size(sizeof header + cursor_left(&in));
    header.size = header.size ?: size;
    header.time = header.time ?: clock_now();
    memcpy(mempcpy(at, &header, sizeof header), in.at, cursor_left(&in));
    return size;
}

static void put_labels(struct label_slot *slot, struct cursor in)
{
    uint32_t length = MIN(slot->length, sizeof slot->present);
    slot->past[slot->past_count++ % PAST_LABELS] =
        (struct past_labels){clock_now() + 3 * NS_PER_MS / 2, slot->past_bytes, length};
    memcpy(slot->past_text + slot->past_bytes % PAST_LABEL_BYTES, slot->present, length);
    slot->past_bytes += length;
    slot->length = take_padded(&in, slot->present, sizeof slot->present);
}

static void act(struct program *p, struct part part)
{
    struct runtime_file *m = (void *)p->memory;
    uint8_t *journal = p->memory + JOURNALS_OFFSET + p->generation % 2 * JOURNAL_BYTES;
    if (part.tag == JOURNAL) {
        p->length += put_record(journal + p->length, part.bytes);
    } else if (part.tag == REQUEST) {
        m->requests.head = p->head += put_record(p->memory + REQUESTS_OFFSET + p->head, part.bytes);
    } else if (part.tag == GENERATION) {
        m->journals[p->generation % 2].length = p->length;
        m->begun = p->generation += take_value(&part.bytes, uint8_t);
        p->length = 0;
    } else if (part.tag == LABELS) {
        put_labels((void *)(p->memory + SLOTS_OFFSET), part.bytes);
    } else if (part.tag == IN_HEADER || part.tag == IN_SLOT) {
        size_t offset = take_value(&part.bytes, uint16_t);
        offset = part.tag == IN_SLOT ? SLOTS_OFFSET + offset : offset % sizeof *m;
        memcpy(p->memory + offset, part.bytes.at, cursor_left(&part.bytes));
    }
    if (part.tag == JOURNAL || part.tag == GENERATION)
        m->published = map_pair(p->generation, p->length);
}

static bool run(struct cursor input)
{
    struct collecting c = collecting_begin();
    int fd = memfd_create("mirror", MFD_ALLOW_SEALING);
    CHECK(!ftruncate(fd, MIRROR_BYTES) && !fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK));
    struct program p = {mmap(NULL, MIRROR_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0), 1};
    CHECK(p.memory != MAP_FAILED);
    *(struct runtime_file *)p.memory = (struct runtime_file){.magic = RUNTIME_FILE_MAGIC,
                                                             clock_now(),
                                                             JOURNALS_OFFSET,
                                                             JOURNAL_BYTES,
                                                             4096,
                                                             PID,
                                                             .begun = 1};

    for (struct part part; next_part(&input, &part); machine_pass_time(NS_PER_MS)) {
        act(&p, part);
        if (part.tag != SAMPLE)
            continue;
        struct runtime_reader *reader = fd >= 0 ? runtime_reader_open(take_fd(fd)) : NULL;
        if (reader)
            runtime_adopt(providers_find(c.collector, &runtime_api_provider), c.process, reader);
        collecting_sample(&c, part.bytes);
        providers_drain(c.collector);
    }
    bool named =
        collecting_has_function(&c, "compiled") && collecting_has_function(&c, "interpreted");
    collecting_end(&c);
    scope_close(&fd);
    munmap(p.memory, MIRROR_BYTES);
    return named;
}

static void sow_journal(void)
{
    SEED_PART(JOURNAL, struct code_record, {.type = JOURNAL_CODE}, {CODE, CODE + 0x40}, 1, 1);
    SEED_MORE(struct ownperf_code_line, 0, 7);
    SEED_MORE(struct ownperf_code_step, 0, 56);
    seed_more("compiled\0a.js", 14);
    SEED_PART(JOURNAL, struct record, .type = JOURNAL_FUNCTION);
    seed_more("\1\0\0\0interpreted\0a.lua", 22);
    SEED_PART(JOURNAL, struct slot_record, {.type = JOURNAL_SLOT}, PID, 1);
}

/* The compiled function has an interpreter's frames on its stack. */
static void sow_sample(void)
{
    const uint64_t returns = CODE + 0x20;
    seed_sample(SAMPLE, CODE + 4);
    SEED_MORE(struct ownperf_frames, STACK ^ OWNPERF_FRAMES_MARK, (void *)returns,
              (void *)(STACK + sizeof(struct ownperf_frames)), 2, 1);
    SEED_MORE(struct ownperf_frame, 1, 3);
    seed_more((uint64_t[]){0, returns, returns}, 24);
}

static void sow(void)
{
    sow_journal();
    seed_text(LABELS, "user=ann\n");
    sow_sample();
    seed_text(LABELS, "route=/\nuser=al\n");
    sow_sample();
    SEED_PART(REQUEST, struct frames_record, {.type = REQUEST_FRAMES}, STACK, PID, 1);
    SEED_MORE(struct ownperf_frame, 1, 4);
    SEED_PART(REQUEST, struct record, .type = REQUEST_TICK);
    SEED_PART(REQUEST, struct record, .type = REQUEST_REFUSED);
    SEED_PART(REQUEST, struct sample_record, {.type = RECORD_SAMPLE}, PID, 1, 8,
              {[REGISTER_SP] = STACK, [REGISTER_PC] = CODE});
    SEED_MORE(uint64_t, CODE);
    SEED_PART(GENERATION, uint8_t, 1);
    SEED_PART(JOURNAL, struct move_record, {.type = JOURNAL_MOVE}, CODE, 2 * CODE);
    seed_sample(SAMPLE, 2 * CODE);
    SEED_PART(JOURNAL, struct remove_record, {.type = JOURNAL_REMOVE}, {CODE, 3 * CODE});
    SEED_PART(IN_HEADER, uint16_t, offsetof(struct runtime_file, requests.tail));
    SEED_MORE(uint64_t, 16);
    SEED_PART(IN_SLOT, uint16_t, offsetof(struct label_slot, past_count));
    SEED_MORE(uint64_t, 2);
    seed_sample(SAMPLE, 2 * CODE);
    SEED_PART(GENERATION, uint8_t, 2);
    sow_journal();
    sow_sample();
    seed_end();
}

const struct fuzz_target fuzz_target = {NULL, sow, run, 1000};
