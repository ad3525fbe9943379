/* Records of any size pass whole and in order between two threads, and rubbish is refused. */
#include "agent/ring/ring.h"

#include <pthread.h>
#include <sched.h>

#include "support/check.h"

enum {
    RECORDS = 100000,
    SIZE = 1 << 15
};

static struct ring_control control;
static _Alignas(16) uint8_t data[SIZE];
static const struct ring ring = {&control, data, SIZE};

static void *write_all(void *unused)
{
    uint64_t seed = 4;
    for (uint64_t i = 0; i < RECORDS; i++) {
        size_t length = check_random(&seed) % 700;
        struct record *record;
        while (!(record = ring_reserve(&ring, sizeof *record + 700)))
            sched_yield();
        memset(record + 1, (int)i, length);
        ring_commit(&ring, record, 1, i, sizeof *record + length);
    }
    return unused;
}

static void read_all(void)
{
    uint64_t seed = 4;
    for (uint64_t i = 0; i < RECORDS; i++) {
        struct record header;
        const void *record;
        enum ring_state state;
        while ((state = ring_peek(&ring, &header, &record)) == RING_EMPTY)
            sched_yield();
        size_t length = check_random(&seed) % 700;
        CHECK(state == RING_RECORD && header.time == i &&
              header.size == record_size(sizeof header + length));
        while (length--)
            CHECK_EQ(((const uint8_t *)record)[sizeof header + length], i % 256);
        ring_consume(&ring, &header);
    }
}

static void read_rubbish(void)
{
    uint64_t seed = 5;
    for (int round = 0; round < 20000; round++) {
        control.tail = check_random(&seed) % (4 * SIZE) & (round % 2 ? ~15U : ~0U);
        control.head = control.tail + check_random(&seed) % (2 * SIZE);
        uint32_t words[2] = {check_random(&seed) % (2 * SIZE) & ~15U, check_random(&seed) % 2};
        memcpy(data + (control.tail % SIZE & ~15U), words, sizeof words);

        struct record header;
        const void *record;
        if (ring_peek(&ring, &header, &record) == RING_RECORD)
            CHECK(header.size && (const uint8_t *)record + header.size <= data + SIZE);
    }
}

int main(void)
{
    pthread_t writer;
    CHECK_EQ(pthread_create(&writer, NULL, write_all, NULL), 0);
    read_all();
    pthread_join(writer, NULL);
    read_rubbish();
    return 0;
}
