/* A perf.data file is imported. Whatever is accepted must make a recording that loads. */
#include <ownperf/ownperf.h>
#include <zstd.h>

#include "fuzz/fuzz.h"
#include "os/registers.h"
#include "sources/perf_data/file.h"

#define FOLDER "imported"
#define FIELDS                                                                         \
    (PERF_SAMPLE_IDENTIFIER | PERF_SAMPLE_IP | PERF_SAMPLE_TID | PERF_SAMPLE_TIME |    \
     PERF_SAMPLE_PERIOD | PERF_SAMPLE_READ | PERF_SAMPLE_CALLCHAIN | PERF_SAMPLE_RAW | \
     PERF_SAMPLE_BRANCH_STACK | PERF_SAMPLE_REGS_USER | PERF_SAMPLE_STACK_USER)
#define SEED_WORDS(...) seed_more((uint64_t[]){__VA_ARGS__}, sizeof((uint64_t[]){__VA_ARGS__}))
#define TASK(pid) ((uint64_t)(pid) << 32 | (pid))

enum {
    BYTES = 'b',
    RECORD = 'r', /* its size is filled in */
    PACKED = 'z', /* the same, and it is compressed */
};

enum {
    CODE = 0x400000,
    STACK = 0x7000000,
};

static void put_record(FILE *out, struct part part)
{
    static uint8_t record[INPUT_MAX + 8], packed[2 * INPUT_MAX];
    struct perf_event_header header = take_value(&part.bytes, struct perf_event_header);
    header.size = sizeof header + cursor_left(&part.bytes);
    memcpy(record, &header, sizeof header);
    take_padded(&part.bytes, record + sizeof header, cursor_left(&part.bytes));
    if (part.tag == RECORD) {
        fwrite(record, 1, header.size, out);
        return;
    }
    size_t size = ZSTD_compress(packed, sizeof packed, record, header.size, 1);
    CHECK(!ZSTD_isError(size));
    header = (struct perf_event_header){PERF_DATA_COMPRESSED, 0, sizeof header + size};
    fwrite(&header, sizeof header, 1, out);
    fwrite(packed, 1, size, out);
}

static bool run(struct cursor input)
{
    scoped_free char *bytes = NULL;
    size_t size;
    FILE *out = open_memstream(&bytes, &size);
    CHECK(out);
    for (struct part p; next_part(&input, &p);) {
        if (p.tag == RECORD || p.tag == PACKED)
            put_record(out, p);
        else
            fwrite(p.bytes.at, 1, cursor_left(&p.bytes), out);
    }
    CHECK(!fclose(out));
    write_file("perf.data", bytes, size);

    if (ownperf_recording_import("perf.data", FOLDER)) {
        CHECK(access(FOLDER, F_OK) != 0);
        return false;
    }
    struct ownperf_profile *profile;
    OK(ownperf_profile_load(FOLDER, NULL, &profile));
    ownperf_profile_free(profile);
    remove_tree(FOLDER);
    return true;
}

static void seed_record(uint8_t tag, uint32_t type, uint16_t misc)
{
    SEED_PART(tag, struct perf_event_header, type, misc);
}

static void seed_attr(uint64_t config, uint64_t fields)
{
    SEED_MORE(struct perf_event_attr, PERF_TYPE_SOFTWARE, sizeof(struct perf_event_attr), config,
              .sample_period = 1000, .sample_type = fields, .sample_id_all = 1,
              .read_format = PERF_FORMAT_GROUP | PERF_FORMAT_ID,
              .sample_regs_user = PERF_REGISTER_MASK);
}

static void seed_full_sample(uint8_t tag, uint64_t time, bool has_stack)
{
    seed_record(tag, PERF_RECORD_SAMPLE, PERF_RECORD_MISC_KERNEL);
    SEED_WORDS(1, UINT64_C(0xffffffff81000010), TASK(100), time, 1000);
    SEED_WORDS(2, time, 1, 2 * time, 2); /* the group's counters */
    SEED_WORDS(5, PERF_CONTEXT_KERNEL, UINT64_C(0xffffffff81000010), PERF_CONTEXT_USER, CODE + 8,
               CODE + 64);
    SEED_WORDS(4, 1, CODE, CODE + 8, 0); /* raw data, and one branch */
    SEED_WORDS(has_stack ? PERF_SAMPLE_REGS_ABI_64 : 0);
    for (int i = 0; has_stack && i < REGISTER_COUNT; i++)
        SEED_WORDS(i == REGISTER_SP ? STACK : CODE + i);
    if (has_stack)
        SEED_WORDS(16, STACK + 8, CODE + 64, 16);
    else
        SEED_WORDS(0);
}

static void sow_pipe_mode(uint8_t tag)
{
    SEED_BYTES(BYTES, "PERFILE2\x10\0\0\0\0\0\0\0");
    for (uint64_t id = 1; id <= 2; id++) {
        seed_record(RECORD, PERF_DATA_ATTR, 0);
        seed_attr(id, FIELDS);
        SEED_WORDS(id);
    }
    seed_record(RECORD, PERF_DATA_FEATURE, 0);
    SEED_WORDS(12, 1, UINT64_C(8) << 32); /* the name of one event */
    seed_more("renamed", 8);
    seed_record(RECORD, PERF_DATA_BUILD_ID, PERF_RECORD_MISC_USER);
    seed_more("pid-twenty bytes of an ID\0\0\0/app", 33);

    seed_record(tag, PERF_RECORD_COMM, PERF_RECORD_MISC_COMM_EXEC);
    SEED_WORDS(TASK(100), 'a', TASK(100), 10, 1);
    seed_record(tag, PERF_RECORD_MMAP2, PERF_RECORD_MISC_USER);
    SEED_WORDS(TASK(100), CODE, 4096, 0, 0, 7, 1, 5);
    seed_more("/app\0\0\0", 8);
    SEED_WORDS(TASK(100), 20, 1);
    seed_full_sample(tag, 40, true);
    seed_record(RECORD, PERF_DATA_FINISHED_ROUND, 0);
    seed_full_sample(tag, 30, false);
    seed_record(tag, PERF_RECORD_LOST, 0);
    SEED_WORDS(1, 5, TASK(100), 50, 1);
    for (int i = 0; i < 2; i++) {
        seed_record(tag, i ? PERF_RECORD_EXIT : PERF_RECORD_FORK, 0);
        SEED_WORDS(TASK(100) + 1, TASK(100) + 1, 60 + i, TASK(100), 60 + i, 1);
    }
    seed_end();
}

/* The header, one event, one sample, and a feature that names the host. */
static void sow_ordinary_file(void)
{
    const uint64_t attr_size = sizeof(struct perf_event_attr) + 16, data = 104 + attr_size;
    SEED_BYTES(BYTES, "PERFILE2");
    SEED_WORDS(104, attr_size, 104, attr_size, data, 24, 0, 0, 1 << 3, 0, 0, 0);
    seed_attr(0, PERF_SAMPLE_IP | PERF_SAMPLE_TID);
    SEED_WORDS(0, 8);
    seed_record(RECORD, PERF_RECORD_SAMPLE, PERF_RECORD_MISC_USER);
    SEED_WORDS(CODE, TASK(100));
    SEED_PART(BYTES, uint64_t, data + 24 + 16);
    SEED_WORDS(8);
    seed_more("\4\0\0\0far", 8);
    seed_end();
}

static void sow(void)
{
    sow_pipe_mode(RECORD);
    sow_pipe_mode(PACKED);
    sow_ordinary_file();
}

const struct fuzz_target fuzz_target = {NULL, sow, run, 1500};
