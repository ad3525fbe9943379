/* Copying from a process's runtime file, whose layout is in agent/runtime/protocol.h.
 *
 * The program never waits for us, so any byte may change while it is read, and any may be wrong.
 * Everything is copied first, and then checked. */
#pragma once

#include <sys/stat.h>

#include "agent/runtime/protocol.h"
#include "base/cursor.h"
#include "base/vec.h"

enum {
    FULLNESS_MAX = 256
};

struct runtime_reader {
    int fd; /* -1: it is this process's file, and is read through mappings alone */
    struct stat identity;
    struct runtime_file *file; /* its header */
    /* Copies from that header. */
    uint64_t created, journals_offset, journal_bytes, slack;
    uint32_t pid;

    uint64_t labels_since; /* past labels are known from then on */
    /* How near any buffer has come to losing what we had not read, up to FULLNESS_MAX; and how much
     * of the journal was read. The owner resets both. */
    uint32_t fullness;
    uint64_t recent_bytes;

    /* The journal. `copied` holds the bytes before `offset`, of which `taken` are consumed. */
    uint32_t generation, offset, snapshot_bytes;
    struct journal_view {
        uint8_t *bytes;
        size_t mapped;
    } views[2]; /* without `fd` */
    VEC(uint8_t) copied;
    size_t taken;
    uint64_t changes; /* that have been consumed or missed */
    bool corrupt;

    /* Requests. */
    uint8_t *ring;
    uint64_t position;
    VEC(uint8_t) request; /* a copy of the oldest */
    bool lacked_memory;   /* for that copy */

    VEC(const struct label_slot *) slots; /* each is mapped when it is first needed */
};

/* Takes over the descriptor. NULL if it is not that of a runtime file, or memory is short. */
struct runtime_reader *runtime_reader_open(int fd);
/* For this process's file, when its descriptor is gone. NULL and errno on failure. */
struct runtime_reader *runtime_reader_open_own(void);
void runtime_reader_close(struct runtime_reader *reader);

enum journal_result {
    JOURNAL_NOTHING,
    JOURNAL_RECORD,
    /* Changes were missed. Forget all: a snapshot follows, which may be newer than `time`. */
    JOURNAL_RESTARTS,
};

struct journal_item {
    struct record header;
    struct cursor bytes; /* from the header on; valid until the next call */
    uint64_t missed;     /* changes, if it restarts */
};

/* The next record that holds at `time`. */
enum journal_result runtime_reader_next(struct runtime_reader *reader, uint64_t time,
                                        struct journal_item *item);

/* Copy the oldest request to reader->request, and return its header. Sets *missed if some before it
 * were overwritten. It stays the oldest until runtime_reader_pop_request(). */
const struct record *runtime_reader_peek_request(struct runtime_reader *reader, bool *missed);
void runtime_reader_pop_request(struct runtime_reader *reader);

/* The labels in a slot at a time, as a sample carries them. False if that is not known. */
bool runtime_reader_labels(struct runtime_reader *reader, uint32_t slot, uint64_t time,
                           char text[OWNPERF_LABEL_BYTES_MAX]);
