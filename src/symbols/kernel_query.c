#include "symbols/kernel_query.h"

#include <linux/bpf.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include "base/scope.h"

/* The kernel refuses a request with anything but zeros after the fields that it uses. */
#define EMPTY_REQUEST(name) \
    union bpf_attr name;    \
    memset(&(name), 0, sizeof(name))

static int call_bpf(enum bpf_cmd command, union bpf_attr *request)
{
    return (int)syscall(SYS_bpf, command, request, sizeof *request);
}

/* An array with one element, of so many bytes. */
static int create_map(uint32_t size, uint32_t flags)
{
    EMPTY_REQUEST(request);
    request.map_type = BPF_MAP_TYPE_ARRAY;
    request.key_size = sizeof(uint32_t);
    request.value_size = size;
    request.max_entries = 1;
    request.map_flags = flags;
    return call_bpf(BPF_MAP_CREATE, &request);
}

static bool transfer_element(enum bpf_cmd command, int map, void *value)
{
    uint32_t index = 0;
    EMPTY_REQUEST(request);
    request.map_fd = map;
    request.key = (uintptr_t)&index;
    request.value = (uintptr_t)value;
    return call_bpf(command, &request) == 0;
}

/* The verifier accepts a format only from a map that nobody can write to any more. */
static int create_format_map(void)
{
    char format[8] = "%pS";
    scoped_fd int map = create_map(sizeof format, BPF_F_RDONLY_PROG);
    if (map < 0 || !transfer_element(BPF_MAP_UPDATE_ELEM, map, format))
        return -1;
    EMPTY_REQUEST(request);
    request.map_fd = map;
    return call_bpf(BPF_MAP_FREEZE, &request) ? -1 : take_fd(map);
}

/* The program is `return bpf_snprintf(answer, sizeof answer, format, &argument, 8)`. Its few
 * instructions are spelled out, so that it needs neither clang nor libbpf. */
static int load_program(int format_map, int answer_map)
{
    const struct bpf_insn code[] = {
        /* Copy the argument to the stack, and point register 4 at it. */
        {BPF_LDX | BPF_MEM | BPF_DW, BPF_REG_0, BPF_REG_1},
        {BPF_STX | BPF_MEM | BPF_DW, BPF_REG_10, BPF_REG_0, .off = -8},
        {BPF_ALU64 | BPF_MOV | BPF_X, BPF_REG_4, BPF_REG_10},
        {BPF_ALU64 | BPF_ADD, BPF_REG_4, .imm = -8},
        {BPF_ALU64 | BPF_MOV, BPF_REG_5, .imm = sizeof(uint64_t)},
        /* Loading the address of a map's element takes two slots. */
        {BPF_LD | BPF_DW, BPF_REG_1, BPF_PSEUDO_MAP_VALUE, .imm = answer_map},
        {0},
        {BPF_ALU64 | BPF_MOV, BPF_REG_2, .imm = KERNEL_ANSWER_SIZE},
        {BPF_LD | BPF_DW, BPF_REG_3, BPF_PSEUDO_MAP_VALUE, .imm = format_map},
        {0},
        {BPF_JMP | BPF_CALL, .imm = BPF_FUNC_snprintf},
        {BPF_JMP | BPF_EXIT},
    };
    EMPTY_REQUEST(request);
    request.prog_type = BPF_PROG_TYPE_RAW_TRACEPOINT;
    request.insns = (uintptr_t)code;
    request.insn_cnt = COUNT_OF(code);
    request.license = (uintptr_t) "Dual MIT/GPL";
    strcpy(request.prog_name, "ownperf_symbol");
    return call_bpf(BPF_PROG_LOAD, &request);
}

bool kernel_query_open(struct kernel_query *query)
{
    /* A seccomp filter might end the process for trying. */
    if (prctl(PR_GET_SECCOMP) > 0)
        return false;
    scoped_fd int format_map = create_format_map();
    if (format_map < 0)
        return false;
    scoped_fd int answer_map = create_map(KERNEL_ANSWER_SIZE, 0);
    if (answer_map < 0)
        return false;
    query->program = load_program(format_map, answer_map);
    if (query->program < 0)
        return false;
    query->answer_map = take_fd(answer_map);
    query->is_open = true;
    return true;
}

static bool run_program(struct kernel_query *query, uint64_t address)
{
    EMPTY_REQUEST(request);
    request.test.prog_fd = query->program;
    request.test.ctx_in = (uintptr_t)&address;
    request.test.ctx_size_in = sizeof address;
    if (call_bpf(BPF_PROG_TEST_RUN, &request))
        return false;
    /* The result is the length of the text with its NUL, or a negative errno value. */
    return request.test.retval && request.test.retval <= KERNEL_ANSWER_SIZE;
}

/* The answer is "NAME+0xOFFSET/0xSIZE", perhaps with " [MODULE]", or else the bare address. */
bool kernel_query_find(struct kernel_query *query, uint64_t address, struct symbol *symbol)
{
    if (!query->is_open || !run_program(query, address) ||
        !transfer_element(BPF_MAP_LOOKUP_ELEM, query->answer_map, query->answer))
        return false;
    char *plus = strchr(query->answer, '+'), *slash;
    if (!plus)
        return false;
    *plus = '\0';
    uint64_t offset = strtoull(plus + 1, &slash, 16);
    uint64_t size = *slash == '/' ? strtoull(slash + 1, NULL, 16) : 0;
    *symbol = (struct symbol){address - offset, size, .name = query->answer};
    return offset < size && size <= UINT32_MAX;
}

void kernel_query_close(struct kernel_query *query)
{
    if (!query->is_open)
        return;
    close(query->program);
    close(query->answer_map);
    query->is_open = false;
}
