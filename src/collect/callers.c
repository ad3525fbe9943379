/* Nothing is disassembled. Every byte of code is tried as the start of a reference to the function,
 * and every word of data as a pointer to it. That misses none, and a chance match only makes the
 * list count as incomplete. This is for x86-64, where a reference lies within one instruction. */
#include "collect/callers.h"

#include <sys/param.h>

#include "collect/code_reader.h"
#include "os/clock.h"

enum {
    FILE_BYTES_MAX = 8 << 20,
    /* Rings fill during a search, so each is followed by a rest of this many times its CPU time.
     * A byte is expected to take a nanosecond, and a slower search is charged what it took. */
    REST_PER_SEARCH = 25,
    CREDIT_NS = FILE_BYTES_MAX * REST_PER_SEARCH,

    OPCODE_CALL = 0xe8,
    OPCODE_JUMP = 0xe9,
    OPCODE_SHORT_JUMP = 0xeb,
    OPCODE_SHORT_BRANCH = 0x70, /* and the 15 that follow */
};

struct search {
    struct code_facts *facts;
    const struct module *module;
    uint64_t function, in_file; /* its address in the process, and in the file */
    bool has_fixed_addresses;
    struct callers found;
};

static bool is_inside(const struct search *s, int64_t offset)
{
    return facts_function(s->facts, s->function + offset) == s->function;
}

/* `end` is where the reference ends, from the function, and `opcode` the byte before it. */
static void add_reference(struct search *s, uint8_t opcode, int64_t end)
{
    if (opcode != OPCODE_CALL || s->found.count == CALL_SITES_MAX)
        s->found.is_exhaustive = false;
    else
        s->found.returns[s->found.count++] = (int32_t)end;
}

/* The no-op that aligns a function ends in zeros, which read as a reference to what follows. */
static bool is_padding(uint8_t before, uint32_t operand)
{
    return operand == 0 && before != OPCODE_CALL && before != OPCODE_JUMP;
}

/* These bytes are at `address` in the file. The last few are searched again with the next chunk. */
static void search_chunk(struct search *s, const uint8_t *bytes, size_t size, uint64_t address,
                         bool is_code)
{
    const size_t count = MIN(size, CALLERS_CHUNK_BYTES);
    for (size_t i = -address % 8; i < count && i + 8 <= size; i += 8)
        if (memcmp(bytes + i, &s->in_file, 8) == 0)
            s->found.is_exhaustive = false;

    for (size_t i = 0; is_code && i < count && i + 5 <= size; i++) {
        uint32_t operand;
        memcpy(&operand, bytes + i + 1, sizeof operand);
        const int64_t end = (int64_t)(address + i + 5 - s->in_file);
        if (operand == (uint32_t)-end && !is_padding(bytes[i], operand))
            add_reference(s, bytes[i], end);
        else if (operand == s->in_file && s->has_fixed_addresses)
            s->found.is_exhaustive = false;
    }
}

static bool search_segment(struct search *s, const GElf_Phdr *segment, uint8_t *chunk)
{
    for (uint64_t done = 0; done < segment->p_filesz; done += CALLERS_CHUNK_BYTES) {
        size_t size = MIN(segment->p_filesz - done, CALLERS_CHUNK_BYTES + 8);
        if (code_reader_read_file(s->module, segment->p_offset + done, chunk, size) != size)
            return false;
        search_chunk(s, chunk, size, segment->p_vaddr + done, segment->p_flags & PF_X);
    }
    return true;
}

/* Whether an instruction begins at this address, as far as that can be told. */
static bool may_begin_instruction(const struct search *s, uint64_t address)
{
    uint64_t at = facts_function(s->facts, address);
    for (size_t length = 1; at && at < address; at += length) {
        uint8_t code[INSTRUCTION_BYTES_MAX];
        length = decode(code, facts_read(s->facts, at, code, sizeof code)).length;
        if (!length)
            return true;
    }
    return at <= address;
}

/* A neighbour's tail call may take only two bytes, which chance matches too often. */
static bool has_short_jump_to_it(const struct search *s)
{
    for (int64_t end = -INT8_MAX; end <= -INT8_MIN; end++) {
        uint8_t code[2];
        if (facts_read(s->facts, s->function + end - 2, code, 2) == 2 && (int8_t)code[1] == -end &&
            (code[0] == OPCODE_SHORT_JUMP || (code[0] & 0xf0) == OPCODE_SHORT_BRANCH) &&
            !is_inside(s, end - 2) && may_begin_instruction(s, s->function + end - 2))
            return true;
    }
    return false;
}

static uint64_t loaded_bytes(const struct module *m)
{
    uint64_t size = 0;
    GElf_Phdr segment;
    for (int i = 0; gelf_getphdr(m->file.elf, i, &segment); i++)
        size += segment.p_type == PT_LOAD ? MIN(segment.p_filesz, FILE_BYTES_MAX + 1) : 0;
    return size;
}

static struct callers search_file(struct search *s, uint8_t *chunk)
{
    GElf_Ehdr header;
    s->has_fixed_addresses = !gelf_getehdr(s->module->file.elf, &header) || header.e_type != ET_DYN;
    s->found.is_exhaustive = !has_short_jump_to_it(s);

    GElf_Phdr segment;
    for (int i = 0; gelf_getphdr(s->module->file.elf, i, &segment); i++)
        if (segment.p_type == PT_LOAD && !search_segment(s, &segment, chunk))
            return (struct callers){0};
    s->found.is_searched = true;
    return s->found;
}

bool callers_find(struct callers_cache *cache, struct frames *f, uint64_t function,
                  struct callers *callers)
{
    const uint64_t now = f->out->time;
    const struct mapping *mapping = code_map_find(&f->process->code, function, now);
    uint64_t offset = function;
    struct search s = {f->space.facts(&f->space),
                       mapping ? frames_module(f, mapping, &offset) : NULL, function};
    *callers = (struct callers){0};
    if (HAS_LINK_REGISTER || !s.facts || !s.module || !s.module->file.elf ||
        !module_address(s.module, offset, &s.in_file))
        return true;

    struct callers_entry *entry = &cache->entries[(offset + s.module->id) % CALLERS_SLOTS];
    if (entry->module != s.module->id || entry->offset != offset) {
        const uint64_t size = loaded_bytes(s.module);
        if (size > FILE_BYTES_MAX)
            return true;
        const uint64_t free_at = MAX(cache->busy_until, now);
        if (free_at + size * REST_PER_SEARCH > now + CREDIT_NS)
            return false;
        const uint64_t start = clock_read(CLOCK_THREAD_CPUTIME_ID);
        *entry = (struct callers_entry){s.module->id, offset, search_file(&s, cache->chunk)};
        const uint64_t took = clock_read(CLOCK_THREAD_CPUTIME_ID) - start;
        cache->busy_until = free_at + MAX(size, took) * REST_PER_SEARCH;
    }
    *callers = entry->callers;
    return true;
}
