/* A function begins where a call goes. One also begins after a return, a jump or a trap, and any
 * padding, unless some jump within a function passes over that place.
 *
 * Each block of code is judged once, with its neighbours in view, so that all the addresses of a
 * function get the same answer in whatever order they are asked for. */
#include "unwind/starts.h"

#include <string.h>
#include <sys/param.h>

#include "unwind/decode.h"
#include "unwind/instructions.h"
#include "unwind/state.h"

enum {
    BLOCKS_BACK_MAX = 16,
    INSTRUCTION_BYTES_MIN = HAS_LINK_REGISTER ? 4 : 1,
};

enum mark {
    MARK_AFTER_END = 1, /* the instructions before it do not run on into it */
    MARK_CALLED = 2,
    MARK_JUMP = 4,
    MARK_BRANCH = 8,
};

static void mark_target(struct starts_window *w, int at, const struct instruction *instruction)
{
    /* A call of the next instruction only serves to learn its address. */
    const bool is_call = instruction->flow == FLOW_CALL && instruction->target != 0 &&
                         instruction->target != instruction->length;
    const int64_t target = (int64_t)at + instruction->target;
    if (target < 0 || target >= STARTS_WINDOW_BYTES)
        return;

    if (is_call) {
        w->marks[target] |= MARK_CALLED;
    } else if (instruction->flow == FLOW_JUMP || instruction->flow == FLOW_BRANCH) {
        w->marks[at] |= instruction->flow == FLOW_JUMP ? MARK_JUMP : MARK_BRANCH;
        w->targets[at] = (int16_t)target;
    }
}

/* Decoding may begin within an instruction, but falls into step after a few. */
static void mark_instructions(struct starts_window *w)
{
    bool has_ended = false;
    for (int at = 0, length; at < STARTS_WINDOW_BYTES; at += length) {
        const struct instruction instruction = decode(w->code + at, STARTS_WINDOW_BYTES - at);
        const enum flow flow = instruction.flow;
        length = MAX(instruction.length, INSTRUCTION_BYTES_MIN);
        if (!instruction.length || instructions_pad(w->code + at, length)) {
            has_ended |= flow == FLOW_STOP;
            continue;
        }
        if (has_ended)
            w->marks[at] |= MARK_AFTER_END;
        has_ended = flow != FLOW_NEXT && flow != FLOW_BRANCH && flow != FLOW_CALL;
        mark_target(w, at, &instruction);
    }
}

/* A jump leaves its function if it looks like a tail call, or passes over a place that is called,
 * as on the way to code that the compiler has set aside as cold. */
static void count_crossings(struct starts_window *w)
{
    for (int at = 0, count = 0; at < STARTS_WINDOW_BYTES; at++) {
        count += !!(w->marks[at] & MARK_CALLED);
        w->calls_up_to[at] = (int16_t)count;
    }
    for (int at = 0; at < STARTS_WINDOW_BYTES; at++) {
        if (!(w->marks[at] & (MARK_JUMP | MARK_BRANCH)))
            continue;
        const int target = w->targets[at], low = MIN(at, target), high = MAX(at, target);
        const bool is_tail_call = w->marks[at] & MARK_JUMP && w->marks[target] & MARK_AFTER_END;
        if (!is_tail_call && w->calls_up_to[low] == w->calls_up_to[high]) {
            w->crossings[low + 1]++;
            w->crossings[high + 1]--;
        }
    }
}

static void judge_block(struct starts_window *w, struct code_source *source, uint64_t address,
                        struct starts_block *block)
{
    memset(w, 0, sizeof *w);
    for (size_t at = 0; at < STARTS_WINDOW_BYTES; at += STARTS_BLOCK_BYTES)
        source->read(source, address - STARTS_BLOCK_BYTES + at, w->code + at, STARTS_BLOCK_BYTES);
    mark_instructions(w);
    count_crossings(w);

    for (int at = 0, passing = 0; at < 2 * STARTS_BLOCK_BYTES; at++) {
        passing += w->crossings[at];
        const bool is_start =
            w->marks[at] & MARK_CALLED || (w->marks[at] & MARK_AFTER_END && !passing);
        if (is_start && at >= STARTS_BLOCK_BYTES)
            block->is_start[(at - STARTS_BLOCK_BYTES) / 8] |= 1 << at % 8;
    }
}

uint64_t starts_guess(struct starts *starts, struct code_source *source, uint64_t address)
{
    struct code_key own, key;
    if (!decode_is_built || !source->identify(source, address, &own))
        return 0;

    int last = (int)(address % STARTS_BLOCK_BYTES);
    uint64_t first = address - last;
    for (int i = 0; i < BLOCKS_BACK_MAX; i++) {
        if (!source->identify(source, first, &key) || key.owner != own.owner || key.epoch)
            return 0;
        struct starts_block *block = &starts->blocks[code_key_slot(key, STARTS_SLOTS)];
        if (!code_keys_equal(block->key, key)) {
            *block = (struct starts_block){key};
            judge_block(&starts->window, source, first, block);
        }
        for (int at = last; at >= 0; at--)
            if (block->is_start[at / 8] >> at % 8 & 1)
                return first + at;
        first -= STARTS_BLOCK_BYTES;
        last = STARTS_BLOCK_BYTES - 1;
    }
    return 0;
}
