#include "collect/providers/runtime_api/reader.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/stat.h>

#include "base/scope.h"
#include "os/clock.h"

enum {
    COPY_BYTES = 64 << 10,
    JOURNAL_RECORD_MAX = 2 << 20,
};

static void *map_part(const struct runtime_reader *r, uint64_t offset, size_t size, int protection)
{
    void *memory = r->fd < 0 ? ownperf_private_runtime_map(offset, size)
                             : mmap(NULL, size, protection, MAP_SHARED, r->fd, (off_t)offset);
    if (!memory || memory == MAP_FAILED)
        return NULL;
    madvise(memory, size, MADV_DONTFORK);
    return memory;
}

static void copy_layout(struct runtime_reader *r, const struct runtime_file *m)
{
    r->created = MIN(m->created, clock_now());
    r->journals_offset = m->journals_offset;
    r->journal_bytes = m->journal_bytes;
    r->slack = m->slack ?: 1;
    r->pid = m->pid;
}

static void register_as_reader(struct runtime_reader *r)
{
    /* The program keeps past labels only while it has readers. If it had others, those labels
     * serve us too. */
    uint32_t before = r->file->readers++;
    r->file->readers &= ~READER_EXPECTED;
    r->labels_since = before ? 0 : clock_now();
    r->position = r->file->requests.tail;
}

static bool map_header(struct runtime_reader *r)
{
    struct stat st;
    struct runtime_file m;
    int seals = fcntl(r->fd, F_GET_SEALS);
    if (seals < 0 || !(seals & F_SEAL_SHRINK) || fstat(r->fd, &st) ||
        pread(r->fd, &m, sizeof m, 0) != sizeof m || m.magic != RUNTIME_FILE_MAGIC ||
        m.journals_offset < SLOTS_OFFSET || m.journals_offset > (uint64_t)st.st_size)
        return false;
    r->identity = st;
    copy_layout(r, &m);
    return (r->file = map_part(r, 0, RUNTIME_FILE_HEADER_BYTES, PROT_READ | PROT_WRITE));
}

struct runtime_reader *runtime_reader_open(int fd)
{
    struct runtime_reader *r = calloc(1, sizeof *r);
    if (r)
        r->fd = fd;
    if (!r || !map_header(r)) {
        free(r);
        close(fd);
        return NULL;
    }
    register_as_reader(r);
    return r;
}

struct runtime_reader *runtime_reader_open_own(void)
{
    scoped_free struct runtime_reader *r = calloc(1, sizeof *r);
    if (!r)
        return NULL;
    r->fd = -1;
    if (!(r->file = map_part(r, 0, RUNTIME_FILE_HEADER_BYTES, PROT_READ | PROT_WRITE)))
        return NULL;
    copy_layout(r, r->file);
    register_as_reader(r);
    for (int i = 0; i < 2; i++) {
        uint64_t offset = r->journals_offset + i * r->journal_bytes;
        r->views[i] = (struct journal_view){map_part(r, offset, COPY_BYTES, PROT_READ), COPY_BYTES};
        if (!r->views[i].bytes) {
            runtime_reader_close(take_ptr(r));
            errno = ENOMEM;
            return NULL;
        }
    }
    return take_ptr(r);
}

void runtime_reader_close(struct runtime_reader *r)
{
    if (!r)
        return;
    r->file->readers--;
    munmap(r->file, RUNTIME_FILE_HEADER_BYTES);
    if (r->ring)
        munmap(r->ring, REQUESTS_BYTES);
    vec_each (slot, &r->slots)
        if (*slot)
            munmap((void *)*slot, SLOT_BYTES);
    vec_free(&r->slots);
    vec_free(&r->copied);
    vec_free(&r->request);
    for (int i = 0; i < 2; i++)
        if (r->views[i].bytes)
            munmap(r->views[i].bytes, r->views[i].mapped);
    scope_close(&r->fd);
    free(r);
}

static void note_fullness(struct runtime_reader *r, uint64_t used, uint64_t of)
{
    r->fullness = MAX(r->fullness, MIN(used, of) * FULLNESS_MAX / of);
}

/* Whether the program has not begun to overwrite what we have just read of this generation.
 * Ordering: pairs with the fence in the program's begin_generation(). */
static bool is_generation_intact(const struct runtime_reader *r, uint32_t generation)
{
    atomic_thread_fence(memory_order_seq_cst);
    return r->file->begun - generation <= 1;
}

enum refill {
    REFILL_NOTHING,
    REFILL_DONE,
    REFILL_TOO_LATE,
};

/* The next bytes of the present generation. */
static bool read_journal(struct runtime_reader *r, void *out, size_t size)
{
    uint32_t which = r->generation % 2;
    off_t from = (off_t)(r->journals_offset + which * r->journal_bytes + r->offset);
    if (r->fd >= 0)
        return pread(r->fd, out, size, from) == (ssize_t)size;

    struct journal_view *view = &r->views[which];
    size_t needed = roundup(r->offset + size, COPY_BYTES);
    if (needed > r->journal_bytes)
        return false;
    if (needed > view->mapped) {
        void *larger = mremap(view->bytes, view->mapped, needed, MREMAP_MAYMOVE);
        if (larger == MAP_FAILED)
            return false;
        *view = (struct journal_view){larger, needed};
    }
    memcpy(out, view->bytes + r->offset, size);
    return true;
}

/* Append to `copied` some more of the generation, which has `length` bytes. */
static enum refill copy_up_to(struct runtime_reader *r, uint32_t length)
{
    size_t left = r->copied.count - r->taken, size = MIN(length - r->offset, COPY_BYTES);
    if (vec_reserve(&r->copied, left + size))
        return REFILL_NOTHING;
    memmove(r->copied.at, r->copied.at + r->taken, left);
    r->taken = 0;
    r->copied.count = left;
    r->corrupt = !read_journal(r, r->copied.at + left, size);
    if (!is_generation_intact(r, r->generation))
        return REFILL_TOO_LATE;
    r->copied.count += size;
    r->offset += size;
    note_fullness(r, r->recent_bytes += size, r->slack);
    return REFILL_DONE;
}

/* Copy more of the journal, or go on to the next generation and skip its snapshot. */
static enum refill refill(struct runtime_reader *r)
{
    uint64_t published = atomic_load_explicit(&r->file->published, memory_order_acquire);
    uint32_t newer = (published >> 32) - r->generation;
    if (!r->generation || newer > 1)
        return published >> 32 ? REFILL_TOO_LATE : REFILL_NOTHING;
    uint32_t length = newer ? r->file->journals[r->generation % 2].length : (uint32_t)published;
    if (r->offset < length)
        return copy_up_to(r, length);
    if (!newer)
        return REFILL_NOTHING;

    uint32_t skipped = r->file->journals[(r->generation + 1) % 2].snapshot_bytes;
    if (!is_generation_intact(r, r->generation))
        return REFILL_TOO_LATE;
    r->generation++;
    r->offset = r->snapshot_bytes = skipped;
    return REFILL_DONE;
}

static enum journal_result restart_journal(struct runtime_reader *r, struct journal_item *item)
{
    bool first = !r->generation;
    r->generation = r->file->published >> 32;
    const struct journal_info *info = &r->file->journals[r->generation % 2];
    uint64_t changes = info->changes;
    r->snapshot_bytes = info->snapshot_bytes;
    r->offset = r->taken = r->copied.count = 0;
    item->missed = first || changes < r->changes ? 0 : changes - r->changes;
    r->changes = changes;
    r->fullness = first ? 0 : FULLNESS_MAX;
    return JOURNAL_RESTARTS;
}

static bool has_whole_record(struct runtime_reader *r, struct record *header)
{
    size_t left = r->copied.count - r->taken;
    if (left < sizeof *header)
        return false;
    memcpy(header, r->copied.at + r->taken, sizeof *header);
    r->corrupt |=
        !header->size || header->size % sizeof *header || header->size > JOURNAL_RECORD_MAX;
    return !r->corrupt && header->size <= left;
}

enum journal_result runtime_reader_next(struct runtime_reader *r, uint64_t time,
                                        struct journal_item *item)
{
    while (!has_whole_record(r, &item->header)) {
        enum refill result = r->corrupt ? REFILL_NOTHING : refill(r);
        if (result != REFILL_DONE)
            return result == REFILL_TOO_LATE ? restart_journal(r, item) : JOURNAL_NOTHING;
    }
    bool is_change = r->offset - (r->copied.count - r->taken) >= r->snapshot_bytes;
    if (is_change && item->header.time > time) {
        r->corrupt = item->header.time > clock_now();
        return JOURNAL_NOTHING;
    }
    item->bytes = cursor_over(r->copied.at + r->taken, item->header.size);
    r->taken += item->header.size;
    r->changes += is_change;
    return JOURNAL_RECORD;
}

/* Ordering: the fence pairs with the one in the program's make_room(). */
static enum ring_state copy_request(struct runtime_reader *r)
{
    struct ring_control own = {r->file->requests.head, r->position};
    struct record header;
    const void *record;
    note_fullness(r, own.head - own.tail, REQUESTS_BYTES);
    enum ring_state state =
        ring_peek(&(struct ring){&own, r->ring, REQUESTS_BYTES}, &header, &record);
    if (state == RING_RECORD && vec_reserve(&r->request, header.size)) {
        r->lacked_memory = true;
        return RING_EMPTY;
    }
    if (state == RING_RECORD) {
        memcpy(r->request.at, record, header.size);
        memcpy(r->request.at, &header, sizeof header);
    }
    atomic_thread_fence(memory_order_acquire);
    if (r->file->requests.tail > r->position)
        return RING_CORRUPT;
    r->position = own.tail;
    r->request.count = state == RING_RECORD ? header.size : 0;
    return state;
}

const struct record *runtime_reader_peek_request(struct runtime_reader *r, bool *missed)
{
    const struct ring_control *control = &r->file->requests;
    for (int tries = 0; !r->request.count && r->position != control->head && tries < 4; tries++) {
        if (!r->ring && !(r->ring = map_part(r, REQUESTS_OFFSET, REQUESTS_BYTES, PROT_READ))) {
            r->lacked_memory |= errno == ENOMEM;
            break;
        }
        if (copy_request(r) != RING_CORRUPT)
            break;
        *missed = true;
        /* Unless it was overwritten it is damaged, and going back would only lead here again. */
        uint64_t tail = control->tail;
        r->position = tail > r->position ? tail : control->head;
    }
    return r->request.count ? (const struct record *)r->request.at : NULL;
}

void runtime_reader_pop_request(struct runtime_reader *r)
{
    r->position += r->request.count;
    r->request.count = 0;
}

static const struct label_slot *slot_at(struct runtime_reader *r, uint32_t number)
{
    uint64_t offset = SLOTS_OFFSET + (number - UINT64_C(1)) * SLOT_BYTES;
    if (!number || offset + SLOT_BYTES > r->journals_offset || vec_reserve(&r->slots, number))
        return NULL;
    while (r->slots.count < number)
        r->slots.at[r->slots.count++] = NULL;
    const struct label_slot **slot = &r->slots.at[number - 1];
    if (!*slot)
        *slot = map_part(r, offset, SLOT_BYTES, PROT_READ);
    return *slot;
}

static void copy_text(char text[OWNPERF_LABEL_BYTES_MAX], const char *from, uint32_t length)
{
    length = length && length <= OWNPERF_LABEL_BYTES_MAX ? length - 1 : 0;
    *(char *)mempcpy(text, from, length) = '\0';
}

/* Copy the first past labels that ended after `time`. False if they have been overwritten, or the
 * ones before them have, which show when they began. */
static bool past_labels(struct runtime_reader *r, const struct label_slot *slot, uint64_t count,
                        uint64_t time, char text[OWNPERF_LABEL_BYTES_MAX])
{
    uint64_t oldest = count < PAST_LABELS ? 0 : count - PAST_LABELS, low = oldest, high = count - 1;
    while (low < high) {
        uint64_t middle = low + (high - low) / 2;
        if (slot->past[middle % PAST_LABELS].until > time)
            high = middle;
        else
            low = middle + 1;
    }
    struct past_labels found = *(const volatile struct past_labels *)&slot->past[low % PAST_LABELS];
    copy_text(text, slot->past_text + found.position % PAST_LABEL_BYTES, found.length);

    atomic_thread_fence(memory_order_acquire);
    uint64_t newer = slot->past_count - low;
    uint32_t newer_bytes = slot->past_bytes - found.position;
    note_fullness(r, newer, PAST_LABELS);
    note_fullness(r, newer_bytes, PAST_LABEL_BYTES);
    return newer + 2 < PAST_LABELS && newer_bytes + OWNPERF_LABEL_BYTES_MAX < PAST_LABEL_BYTES;
}

bool runtime_reader_labels(struct runtime_reader *r, uint32_t number, uint64_t time,
                           char text[OWNPERF_LABEL_BYTES_MAX])
{
    const struct label_slot *slot = time >= r->labels_since ? slot_at(r, number) : NULL;
    /* If the present ones change under us, they become past ones. */
    for (int tries = 0; slot && tries < 3; tries++) {
        uint32_t sequence = slot->sequence;
        uint64_t count = slot->past_count;
        if (count && slot->past[(count - 1) % PAST_LABELS].until > time)
            return past_labels(r, slot, count, time, text);
        copy_text(text, slot->present, *(const volatile uint32_t *)&slot->length);
        atomic_thread_fence(memory_order_acquire);
        if (sequence % 2)
            *text = '\0'; /* it was sampled while it changed them */
        if (slot->sequence == sequence)
            return true;
    }
    return false;
}
