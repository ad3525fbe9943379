/* What the instructions of HotSpot's code say about a frame. Those that make frames, leave them and
 * call stubs are few and fixed, so callers are found without a decoder. */
#include <sys/param.h>

#include "collect/providers/hotspot/hotspot.h"
#include "unwind/decode.h"

enum {
    LOOK_AHEAD_BYTES = 64,
    PATH_WINDOW_BYTES = 512,
    PATH_INSTRUCTIONS_MAX = 512,
    CALL_BYTES_MAX = 16,
    SPILLED_BYTES_MAX = 4096,
    NO_TARGET = 1,
};

#if defined(__x86_64__)

/* A prologue is one of these, where the frame has N bytes with the return address:
 *
 *   push rbp; [mov rbp, rsp;] sub rsp, N - 16
 *   sub rsp, N - 8; mov [rsp + N - 16], rbp
 *
 * An epilogue is: add rsp, N - 16; pop rbp; cmp rsp, [r15 + X]; ja; ret */

static bool starts_with(const uint8_t *code, const char *bytes)
{
    return memcmp(code, bytes, strlen(bytes)) == 0;
}

static uint32_t read_u32(const uint8_t *code)
{
    uint32_t value;
    memcpy(&value, code, sizeof value);
    return value;
}

static enum frame_progress progress_at(const uint8_t *code, const struct blob *blob, uint64_t pc)
{
    const uint32_t locals = blob->frame_size - 16;
    if (code[0] == 0x55 || code[0] == 0xc3) /* push rbp, ret */
        return FRAME_NONE;
    if (code[0] == 0x5d || starts_with(code, "\x48\x8b\xec")) /* pop rbp, mov rbp, rsp */
        return FRAME_RECORD;
    if ((starts_with(code, "\x48\x83\xec") && code[3] == locals) ||
        (starts_with(code, "\x48\x81\xec") && read_u32(code + 3) == locals)) /* sub rsp */
        return FRAME_RECORD;
    const bool stores_fp = (starts_with(code, "\x48\x89\x6c\x24") && code[4] == locals) ||
                           (starts_with(code, "\x48\x89\xac\x24") && read_u32(code + 4) == locals);
    return stores_fp && pc - blob->code.start < blob->frame_complete ? FRAME_FP_UNSAVED
                                                                     : FRAME_WHOLE;
}

/* `code` holds the CALL_BYTES_MAX bytes before the return address. */
static uint64_t call_target(const uint8_t *code, uint64_t return_address)
{
    const uint8_t *end = code + CALL_BYTES_MAX;
    /* mov r10, TARGET; call r10 */
    if (starts_with(end - 13, "\x49\xba") && starts_with(end - 3, "\x41\xff\xd2"))
        return read_u32(end - 11) | (uint64_t)read_u32(end - 7) << 32;
    return end[-5] == 0xe8 ? return_address + (int32_t)read_u32(end - 4) : 0;
}

#else

/* A prologue is one of these, where the frame has N bytes:
 *
 *   sub sp, sp, N; stp x29, x30, [sp, N - 16]
 *   stp x29, x30, [sp, -16]!; [mov x29, sp;] sub sp, sp, N - 16
 *
 * An epilogue undoes that, and ends with: ldr x8, [x28, X]; cmp sp, x8; b.hi; ret */

#define RET 0xd65f03c0
#define PUSH_RECORD 0xa9bf7bfd
#define POP_RECORD 0xa8c17bfd

static uint32_t instruction_at(const uint8_t *code, size_t index)
{
    uint32_t instruction;
    memcpy(&instruction, code + 4 * index, sizeof instruction);
    return instruction;
}

static bool lowers_sp(uint32_t instruction)
{
    return (instruction & 0xff0003ff) == 0xd10003ff || (instruction & 0xffe003ff) == 0xcb2003ff;
}

static bool raises_sp(uint32_t instruction)
{
    return (instruction & 0xff0003ff) == 0x910003ff || (instruction & 0xffe003ff) == 0x8b2003ff;
}

/* `ahead` instructions of the prologue are left. */
static enum frame_progress progress_in_prologue(const uint8_t *code, size_t ahead)
{
    enum frame_progress progress = FRAME_WHOLE;
    for (size_t i = MIN(ahead, LOOK_AHEAD_BYTES / 4); i--;) {
        const uint32_t instruction = instruction_at(code, i);
        if (instruction == PUSH_RECORD)
            progress = FRAME_NONE;
        else if ((instruction & 0xffc07fff) == 0xa9007bfd) /* stp x29, x30, [sp, X] */
            progress = FRAME_FP_UNSAVED;
        else if (lowers_sp(instruction))
            progress = progress == FRAME_FP_UNSAVED ? FRAME_NONE : FRAME_RECORD;
    }
    return ahead > LOOK_AHEAD_BYTES / 4 && progress == FRAME_WHOLE ? FRAME_NONE : progress;
}

static enum frame_progress progress_at(const uint8_t *code, const struct blob *blob, uint64_t pc)
{
    const uint64_t offset = pc - blob->code.start;
    if (instruction_at(code, 0) == PUSH_RECORD)
        return FRAME_NONE;
    if (instruction_at(code, 0) == POP_RECORD)
        return FRAME_RECORD;
    if (offset < blob->frame_complete && (int32_t)blob->frame_complete > 0)
        return progress_in_prologue(code, (blob->frame_complete - offset) / 4);
    for (size_t i = 0; i < 4; i++) {
        const uint32_t instruction = instruction_at(code, i);
        if (instruction == RET)
            return FRAME_NONE;
        if (instruction == POP_RECORD || raises_sp(instruction))
            break;
    }
    return FRAME_WHOLE;
}

/* `code` holds the CALL_BYTES_MAX bytes before the return address. */
static uint64_t call_target(const uint8_t *code, uint64_t return_address)
{
    const uint32_t call = instruction_at(code, 3), before = instruction_at(code, 2);
    const uint32_t first = instruction_at(code, 0), second = instruction_at(code, 1);
    if (call >> 26 == 0x25) /* bl */
        return return_address - 4 + ((int32_t)(call << 6) >> 4);
    if ((call & 0xfffffc1f) != 0xd63f0000) /* blr */
        return 0;
    if (first >> 21 == 0x694 && second >> 21 == 0x795 &&
        before >> 21 == 0x796) /* mov; movk; movk */
        return (first >> 5 & 0xffff) | (uint64_t)(second >> 5 & 0xffff) << 16 |
               (uint64_t)(before >> 5 & 0xffff) << 32;
    if ((second & 0x9f000000) != 0x90000000 || before >> 22 != 0x244) /* adrp; add */
        return 0;
    const int64_t pages = (int32_t)((second >> 5 & 0x7ffff) << 13 | (second >> 29 & 3) << 11) >> 11;
    return ((return_address - 12) & ~UINT64_C(0xfff)) + pages * 4096 + (before >> 10 & 0xfff);
}

#endif

/* Values in blob.known are stored plus one. */

enum frame_progress hotspot_frame_progress(struct jvm *jvm, struct blob *blob, uint64_t pc)
{
    const uint32_t offset = pc - blob->code.start;
    uint64_t known = map_get(&blob->known, map_pair(KNOWN_PROGRESS, offset));
    if (!known) {
        uint8_t code[LOOK_AHEAD_BYTES] = {0};
        hotspot_read(jvm, pc, code, sizeof code);
        known =
            hotspot_remember(jvm, blob, KNOWN_PROGRESS, offset, progress_at(code, blob, pc) + 1);
    }
    return known - 1;
}

/* Follow the likely path from an address to the first place that has a scope. Compilers put the
 * likely side of a forward branch next, and a backward branch closes a loop. */
static uint32_t follow_to_scope(struct jvm *jvm, const struct blob *nmethod, uint64_t address)
{
    uint8_t code[PATH_WINDOW_BYTES];
    uint64_t window = 0;
    size_t size = 0;
    for (int i = 0; i < PATH_INSTRUCTIONS_MAX; i++) {
        if (address < nmethod->code.start || address >= nmethod->stubs)
            return 0;
        if (address < window || address + INSTRUCTION_BYTES_MAX > window + size) {
            window = address;
            size = hotspot_read(jvm, window, code, sizeof code);
        }
        const struct instruction at = decode(code + (address - window), size - (address - window));
        const struct pc_scope *next = hotspot_next_scope(nmethod, address + 1);
        /* It also stops for want of the bytes, or of a decoder. */
        if (at.flow == FLOW_STOP && nmethod->may_hide_loops)
            return SCOPE_UNKNOWN;
        if (at.flow == FLOW_STOP)
            return next ? next->scope : 0;
        if (at.flow == FLOW_RETURN || at.flow == FLOW_TAIL_CALL || at.flow == FLOW_COMPUTED_JUMP)
            return 0;

        const uint64_t target = address + at.target;
        const bool is_loop = at.flow == FLOW_BRANCH && at.target < 0;
        const bool has_scope_in_loop = is_loop && hotspot_next_scope(nmethod, target + 1) != next;
        if (is_loop && !has_scope_in_loop && nmethod->may_hide_loops)
            return SCOPE_UNKNOWN;
        if (at.flow == FLOW_JUMP || has_scope_in_loop)
            address = target;
        else if (next && nmethod->code.start + next->offset <= address + at.length)
            return next->scope;
        else
            address += at.length;
    }
    /* A loop that ends with a jump, or a very long one. */
    return nmethod->may_hide_loops ? SCOPE_UNKNOWN : 0;
}

uint32_t hotspot_scope_ahead(struct jvm *jvm, struct blob *nmethod, uint64_t address)
{
    /* A scope then covers all the code since the one before, wherever that code jumps to. */
    if (nmethod->has_all_scopes) {
        const struct pc_scope *next = hotspot_next_scope(nmethod, address + 1);
        return next ? next->scope : 0;
    }

    const uint32_t offset = address - nmethod->code.start;
    uint64_t known = map_get(&nmethod->known, map_pair(KNOWN_SCOPE_AHEAD, offset));
    if (!known)
        known = hotspot_remember(jvm, nmethod, KNOWN_SCOPE_AHEAD, offset,
                                 follow_to_scope(jvm, nmethod, address) + UINT64_C(1));
    return known - 1;
}

/* The slow path of a garbage collector's barrier, such as ZGC's, saves registers below the frame
 * and calls the JVM. Then it restores them, and jumps back to the method proper. */
static uint32_t count_spilled_bytes(const struct jvm *jvm, uint64_t return_address)
{
    uint8_t code[PATH_WINDOW_BYTES];
    const size_t size = hotspot_read(jvm, return_address, code, sizeof code);
    int64_t raised = 0;
    for (size_t offset = 0; offset < size;) {
        const struct instruction at = decode(code + offset, size - offset);
        if (at.flow == FLOW_JUMP)
            return raised > 0 && raised <= SPILLED_BYTES_MAX ? raised : 0;
        if (at.flow != FLOW_NEXT || at.overwritten & 1U << REGISTER_SP)
            return 0;
        for (const struct move *move = at.moves; move < at.moves + at.move_count; move++) {
            if (move->subject != REGISTER_SP || move->kind == MOVE_STORE)
                continue;
            if (move->kind != MOVE_ADD || move->base != REGISTER_SP)
                return 0;
            raised += move->offset;
        }
        offset += at.length;
    }
    return 0;
}

uint32_t hotspot_spilled_bytes(struct jvm *jvm, struct blob *nmethod, uint64_t return_address)
{
    const uint32_t offset = return_address - nmethod->code.start;
    uint64_t known = map_get(&nmethod->known, map_pair(KNOWN_SPILLED_BYTES, offset));
    if (!known)
        known = hotspot_remember(jvm, nmethod, KNOWN_SPILLED_BYTES, offset,
                                 count_spilled_bytes(jvm, return_address) + 1);
    return known - 1;
}

/* Calls to stubs are never patched, so their targets can be remembered. */
bool hotspot_calls_into(struct jvm *jvm, struct blob *caller, uint64_t return_address,
                        const struct blob *callee)
{
    const uint32_t offset = return_address - caller->code.start;
    uint64_t target = map_get(&caller->known, map_pair(KNOWN_CALL_TARGET, offset));
    if (!target) {
        uint8_t code[CALL_BYTES_MAX] = {0};
        hotspot_read(jvm, return_address - sizeof code, code, sizeof code);
        target = hotspot_remember(jvm, caller, KNOWN_CALL_TARGET, offset,
                                  call_target(code, return_address) ?: NO_TARGET);
    }
    return target >= callee->code.start && target < callee->code.end;
}
