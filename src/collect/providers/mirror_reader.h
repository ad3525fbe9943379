/* Reading a process's mirror. Any byte of it may be wrong, or change while it is read. */
#pragma once

#include <sys/stat.h>

#include "agent/runtime/protocol.h"
#include "base/cursor.h"
#include "base/vec.h"

struct mirror_reader {
    int fd; /* -1: it is this process's mirror, and is read through mappings alone */
    struct stat identity;
    struct runtime_file *mirror;
    uint64_t created, journals_offset, journal_bytes, slack;
    uint32_t pid;
    uint64_t watched_since; /* past labels are known from then on */
    uint32_t pressure;      /* how near to a loss it has come, in 256ths; for the owner to reset */

    /* The journal, of which `copied` holds the bytes before `offset`. */
    uint32_t generation, offset, snapshot_bytes;
    struct journal_view {
        uint8_t *bytes;
        size_t mapped;
    } views[2]; /* without `fd` */
    VEC(uint8_t) copied;
    size_t taken;
    uint64_t changes, bytes_lately;
    bool corrupt;

    /* Requests. */
    uint8_t *ring;
    uint64_t position;
    VEC(uint8_t) request;
    bool lacked_memory; /* for a request */

    VEC(const struct label_slot *) slots;
};

/* Takes over the descriptor. NULL if it is no mirror, or memory is short. */
struct mirror_reader *mirror_reader_open(int fd);
/* For this process's, when its descriptor is gone. NULL and errno on failure. */
struct mirror_reader *mirror_reader_open_own(void);
void mirror_reader_close(struct mirror_reader *reader);

enum journal_news {
    JOURNAL_NOTHING,
    JOURNAL_RECORD,
    /* Changes were missed. Forget everything: a snapshot follows, which may be newer than `time`.
     */
    JOURNAL_BEGINS_ANEW,
};

struct journal_item {
    struct record header;
    struct cursor bytes; /* from the header on; valid until the next call */
    uint64_t missed;     /* changes since the watching began */
};

/* The next record that holds at `time`. */
enum journal_news journal_next(struct mirror_reader *reader, uint64_t time,
                               struct journal_item *item);

/* Copy the oldest request to reader->request, and return its header. Sets *missed if some before it
 * were overwritten. It stays the oldest until request_done(). */
const struct record *request_peek(struct mirror_reader *reader, bool *missed);
void request_done(struct mirror_reader *reader);

/* The labels in a slot at a time, as a sample carries them. False if that is not known. */
bool labels_at(struct mirror_reader *reader, uint32_t slot, uint64_t time,
               char text[OWNPERF_LABEL_BYTES_MAX]);
