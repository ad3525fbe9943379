/* Recordings with every kind of event between them. */
#include "events/tracepoint.h"
#include "fuzz/recording.h"
#include "recording/pt_files.h"

#define MS UINT64_C(1000000)
#define START (1000 * MS)
#define KERNEL UINT64_C(0xffffffff81000000)
#define EVENT(after, kind, ...) add_event(&(struct event){EVENT_##kind, after, __VA_ARGS__})
#define IDS(...)                                            \
    {                                                       \
        COUNT_OF(((uint32_t[]){__VA_ARGS__})), (uint32_t[]) \
        {                                                   \
            __VA_ARGS__                                     \
        }                                                   \
    }

enum {
    MAIN = 100,
    WORKER = 101,
    /* Stacks. */
    IN_MAIN = 1,
    IN_PARSE = 2,
    BLOCKED = 3,
    PREEMPTED = 4,
    IN_SCRIPT = 6,
    IN_KERNEL = 7,
};

static bool kinds_seen[EVENT_KINDS];

static void add_event(const struct event *event)
{
    static uint8_t bytes[EVENT_MAX];
    seed_part(PART_EVENT, bytes, event_encode(event, bytes));
    kinds_seen[*bytes] = true;
}

static void begin(const char *unit)
{
    SEED_PART(PART_PACKET, struct packet_header, .begin = START);
    EVENT(0, BEGIN,
          .begin = {"perf", "task-clock", unit, 1000, MS, 8192, true, 1700000000000 * MS});
    EVENT(0, FORK, .fork = {MAIN});
    EVENT(0, EXEC, .exec = {MAIN, "app"});
    EVENT(0, COMMAND, .command = {MAIN, "app 'a b'"});
    EVENT(0, TITLE, .title = {MAIN, "app: ready"});
    EVENT(0, THREAD, .thread = {MAIN, MAIN, "app"});
    EVENT(0, THREAD, .thread = {MAIN, WORKER, "worker"});
}

static void define_stacks(void)
{
    static const struct {
        uint32_t module;
        const char *name;
    } functions[] = {{1, "main"},         {1, "_Z5parsePKc"},  {0, OFF_CPU_NAME},
                     {0, PREEMPTED_NAME}, {0, TRUNCATED_NAME}, {2, "fib"},
                     {3, "vfs_read"}};
    EVENT(0, MODULE, .module = {1, MODULE_ELF, "/bin/app", "0123abcd"});
    EVENT(0, MODULE, .module = {2, MODULE_RUNTIME, "[jit]", ""});
    EVENT(0, MODULE, .module = {3, MODULE_KERNEL, "[kernel]", ""});
    for (uint32_t id = 1; id <= COUNT_OF(functions); id++) {
        EVENT(0, FUNCTION,
              .function = {id, functions[id - 1].module, id << 8, functions[id - 1].name});
        EVENT(0, FRAME, .frame = {id, id, id << 8 | 4});
    }
    EVENT(0, MACHINE_CODE, .machine_code = {6, 62, 3, {1, (uint32_t[]){0xc3fe75}}});
    EVENT(0, FRAME_SOURCE, .frame_source = {6, 6, 12, "fib.js"});
    EVENT(0, STACK, .stack = {BLOCKED, 0, IDS(1, 2, 3)});
    EVENT(0, STACK, .stack = {PREEMPTED, IN_MAIN, IDS(4)});
    EVENT(0, STACK, .stack = {IN_SCRIPT, 0, IDS(5, 6)});
    EVENT(0, STACK, .stack = {IN_KERNEL, 0, IDS(7)});
}

static void add_samples(void)
{
    EVENT(0, MEASURE, .measure = off_cpu_measure);
    EVENT(0, MEASURE, .measure = wall_measure);
    EVENT(0, MEASURE, .measure = {MEASURE_FIRST_FREE, "allocated", UNIT_BYTES});
    EVENT(0, SAMPLE, .sample = {WORKER, IN_PARSE, 4096, .measure = MEASURE_FIRST_FREE});
    EVENT(0, SWITCH, .run_state = {WORKER, 1, RUN_ON_CPU});
    EVENT(MS, SAMPLE, .sample = {MAIN, IN_MAIN, MS});
    EVENT(MS, SAMPLE, .sample = {WORKER, IN_SCRIPT, MS, .labels = "route=/\nuser=ann"});
    EVENT(5 * MS, SAMPLE, .sample = {WORKER, IN_PARSE, 2 * MS, .labels = "user=al"});
    EVENT(0, SAMPLE, .sample = {WORKER, IN_PARSE, MS, .uncovered = true});
    EVENT(0, SWITCH, .run_state = {WORKER, 1, RUN_BLOCKED});
    EVENT(8 * MS, WAIT, .sample = {WORKER, IN_PARSE, 8 * MS, true, "user=al", 8 * MS});
    EVENT(0, SWITCH, .run_state = {WORKER, 0, RUN_PREEMPTED});
    EVENT(MS, PREEMPTION, .sample = {WORKER, IN_MAIN, MS, false, "", MS});
    EVENT(0, SWITCH, .run_state = {WORKER, 0, RUN_ON_CPU});
    EVENT(0, TICKS, .ticks = {15, 1});
}

static void add_accounts(void)
{
    EVENT(0, PIECE, .piece = {2, 1});
    EVENT(0, LAYOUT, .layout = {200, "usW"});
    EVENT(0, FILE, .file = {EVENTS_FILE, 1});
    EVENT(0, CONTINUED);
    EVENT(0, STATUS, .status = {1});
    EVENT(0, WARNING, .warning = {MAIN, MAIN, "topic", "Text."});
    EVENT(0, LOST, .lost = {"full", 2});
    EVENT(0, LOST, .lost = {"late", 1, LOSS_OF_DETAILS});
    EVENT(0, FORK, .fork = {200, MAIN});
    EVENT(0, EXEC, .exec = {200, "sh"});
    EVENT(0, EXEC, .exec = {200, "cat"});
    EVENT(0, UNSAMPLED, .unsampled = {200, 0, "static"});
    EVENT(MS, EXIT, .exit = {200});
    EVENT(0, LOCK_WAIT,
          .lock_wait = {MAIN, IN_PARSE, MS, 0, WORKER, IN_PARSE, "table", 0, "", 2, 2 * MS, MS});
    EVENT(0, HEAP, .heap = {0, 1, 7});
    EVENT(0, ALLOCATION, .allocation = {MAIN, IN_PARSE, 8, 8192, 8192, 1, true, ""});
    EVENT(0, RELEASE, .release = {8, 8, 4096});
    EVENT(0, THROTTLING, .throttling = {"/app", 50 * MS, 100 * MS, 3, 1, 5 * MS});
    EVENT(0, CPU_TIME, .cpu_time = {MAIN, 6 * MS, MS});
    EVENT(0, CPU_TIME, .cpu_time = {0, 7 * MS, MS});
}

static void begin_calls(const char *kernel_trace)
{
    EVENT(0, SYSCALLS, .syscalls = {"*", 0, true, kernel_trace, MS / 5});
    EVENT(0, SYSCALL_NAME, .syscall_name = {1, "read", "i:fd p:buffer w:count u:flags l:offset"});
}

static void add_call(uint64_t after, uint8_t flags, int64_t result, uint64_t duration)
{
    static const uint64_t arguments[] = {3, 0x7000, 64, 1, -1};
    EVENT(after, SYSCALL,
          .syscall = {WORKER, 1, flags, result, duration, duration / 2, IN_PARSE, {5, arguments}});
}

static void add_calls(void)
{
    EVENT(0, KERNEL_SAMPLE, .kernel_sample = {1000, IN_KERNEL, MS / 5, false});
    EVENT(0, KERNEL_SAMPLE, .kernel_sample = {MS, IN_KERNEL, 4 * MS, true});
    add_call(0, 0, 64, 9 * MS);
    add_call(MS, 0, -EAGAIN, 1000);
    add_call(MS, 8, 0, 1000);
    EVENT(0, LOST, .lost = {"full", 1, LOSS_OF_SYSCALLS});
}

enum {
    FIRST_STEP =
        6 /* the tracepoint that begins a flow. Its other three steps and a value follow. */
};

static void define_traces(void)
{
    EVENT(0, TRACING, .tracing = {"*", true, 4096, 1 << 20});
    EVENT(0, CPU_PRESSURE, .cpu_pressure = {MS});
    EVENT(0, SITE, .site = {"request", "app.c", 7, true});
    EVENT(0, TRACEPOINT,
          .tracepoint = {1, "request", PHASE_BEGIN, false, "string:path u32:span", ""});
    EVENT(0, TRACEPOINT,
          .tracepoint = {2, "request", PHASE_END, true, "u32:span u64:duration u8:flags u64:faults",
                         "page-faults\n"});
    EVENT(0, TRACEPOINT, .tracepoint = {3, "step", PHASE_BEGIN, false, "u32:span", ""});
    EVENT(0, TRACEPOINT, .tracepoint = {4, "step", PHASE_END, false, "u32:span u64:duration", ""});
    EVENT(0, TRACEPOINT,
          .tracepoint = {5, "rx", PHASE_POINT, false, "s8:a u16:b f32:c f64:d x64:e blob:f", ""});
    for (int phase = PHASE_FLOW_BEGIN; phase <= PHASE_FLOW_END; phase++)
        EVENT(0, TRACEPOINT,
              .tracepoint = {FIRST_STEP + phase - PHASE_FLOW_BEGIN, "job", phase, false, "u64:id",
                             ""});
    EVENT(0, TRACEPOINT,
          .tracepoint = {FIRST_STEP + 4, "depth", PHASE_VALUE, false, "f64:value", ""});
    EVENT(0, TRACED_THREAD, .thread = {MAIN, WORKER, "worker"});
    EVENT(0, LOST, .lost = {"full", 3, LOSS_OF_TRACED, MAIN, WORKER});
    EVENT(0, LOST, .lost = {"old", 3, LOSS_BY_OVERWRITING, MAIN, WORKER});
    EVENT(0, SNAPSHOT);
    EVENT(0, INSTRUMENTED, .instrumented = {"/app"});
    EVENT(0, VALUE, .value = {MAIN, "resident", UNIT_BYTES, 4096});
    EVENT(0, WAKEUP, .wakeup = {WORKER, MAIN, false, MS});
}

static void traced(uint16_t id, uint32_t after)
{
    SEED_PART(PART_TRACED, uint16_t, id);
    SEED_MORE(uint32_t, after);
}

static void add_request(uint32_t span, uint32_t duration)
{
    traced(1, 1000);
    seed_more("/a", 3);
    SEED_MORE(uint32_t, span);
    if (duration > MS) {
        traced(3, 0);
        SEED_MORE(uint32_t, 99);
        traced(4, duration / 2);
        SEED_MORE(uint32_t, 99);
        SEED_MORE(uint64_t, duration / 2);
    }
    traced(2, duration > MS ? duration / 2 : duration);
    SEED_MORE(uint32_t, span);
    SEED_MORE(uint64_t, duration);
    SEED_MORE(uint8_t, 0);
    SEED_MORE(uint64_t, 5);
}

static void add_traces(void)
{
    SEED_PART(PART_TRACE_PACKET, uint8_t, 0);
    SEED_MORE(struct trace_packet, {.begin = START}, MAIN, WORKER);
    for (uint32_t span = 1; span <= 6; span++)
        add_request(span, span < 6 ? MS : 12 * MS);
    traced(3, 10);
    SEED_MORE(uint32_t, 100);

    SEED_PART(PART_TRACE_PACKET, uint8_t, 1);
    SEED_MORE(struct trace_packet, {.begin = START + 7 * MS}, MAIN, WORKER);
    traced(5, 10);
    seed_more("\xff\x01\x02", 3);
    SEED_MORE(float, 1.5F);
    SEED_MORE(double, -2.25);
    SEED_MORE(uint64_t, 0x7000);
    SEED_MORE(uint64_t, 9);
    seed_more("\2\0ab", 4);
    for (uint64_t id = 0; id < 4; id++)
        for (uint16_t step = 0; step < 5; step++) {
            traced(FIRST_STEP + step, id == 3 && step == 2 ? MS : 1000);
            SEED_MORE(uint64_t, id);
        }
}

static void sow_timeline(struct choices choices, const char *unit)
{
    seed_part(PART_OPTIONS, &choices, sizeof choices);
    begin(unit);
    define_stacks();
    define_traces();
    begin_calls("samples");
    add_samples();
    add_calls();
    seed_part(PART_PACKET, "", 0);
    add_accounts();
    EVENT(0, CPU_PRESSURE, .cpu_pressure = {9 * MS});
    EVENT(0, TARGET, .target = {"the machine"});
    EVENT(0, IDLE, .idle = {9 * MS});
    EVENT(MS, END);
    add_traces();
    seed_end();
}

/* The TSC counts nanoseconds from the start. */
static void pt_time(uint64_t tsc)
{
    SEED_BYTES(PART_PT, "\x19");
    seed_more(&tsc, 7);
}

static void pt_address(uint8_t opcode, uint64_t offset)
{
    SEED_PART(PART_PT, uint8_t, 0xc0 | opcode);
    SEED_MORE(uint64_t, KERNEL + offset);
}

enum {
    TIP = 0x0d,
    TIP_ENABLE = 0x11,
    FUP = 0x1d,
    PT_CALL_BYTES = 103,
};

/* The entry calls `helper`, is interrupted, loops once, and returns to user mode. */
static void add_pt_call(uint64_t tsc)
{
    SEED_BYTES(PART_PT, "\2\x82\2\x82\2\x82\2\x82\2\x82\2\x82\2\x82\2\x82");
    pt_time(tsc);
    SEED_BYTES(PART_PT, "\x99\1\2\x23"); /* 64-bit mode, and the end of the PSB */
    pt_time(tsc + 200);
    pt_address(TIP_ENABLE, 0);
    pt_address(TIP, 6);
    pt_address(FUP, 6);
    pt_address(TIP, 0x12);
    pt_address(TIP, 6);
    SEED_BYTES(PART_PT, "\x0c"); /* taken, and not taken */
    pt_time(tsc + 700);
    SEED_BYTES(PART_PT, "\1\0\0\0\0\0\0\0\0\0\0\0\0"); /* disabled, and padding */
}

static void sow_pt(void)
{
    static const char text[] = "\x90\xe8\x0a\0\0\0"           /* entry: nop; call helper */
                               "\x90\x74\xfd"                 /* 1: nop; jz 1b */
                               "\x48\x0f\x07\xcc\xcc\xcc\xcc" /* sysretq */
                               "\x90\xc3"                     /* helper: nop; ret */
                               "\x48\xcf\xcc\xcc";            /* handler: iretq */
    static const char symbols[] = "ffffffff81000000 T entry\nffffffff81000010 t helper\n"
                                  "ffffffff81000012 t handler\t[module]\n";
    begin(UNIT_NANOSECONDS);
    define_stacks();
    begin_calls("pt");
    EVENT(0, PT, .pt = {6, 85, 4, 3, 20, 2, 1, 1 << 20});
    EVENT(0, PT_CLOCK, .pt_clock = {1, START + 1});
    EVENT(0, PT_CODE, .pt_code = {PT_CODE_TEXT, KERNEL, 0, sizeof text - 1});
    EVENT(0, PT_CODE, .pt_code = {PT_CODE_SYMBOLS, 0, 0, sizeof symbols - 1});
    EVENT(0, PT_CODE, .pt_code = {PT_CODE_CHANGED, KERNEL + 0x15, 0, 1});
    EVENT(0, PT_BUFFER, .pt_buffer = {1, MAIN, WORKER, 4, START});
    EVENT(0, PT_UNTRACED, .pt_untraced = {MAIN, MAIN, "no memory"});
    for (uint64_t i = 1; i <= 3; i++) {
        add_call(10000, 0, 0, 900);
        EVENT(0, PT_DATA, .pt_data = {1, PT_CALL_BYTES});
        if (i == 2)
            EVENT(0, LOST,
                  .lost = {"full", 1, LOSS_OF_PT, .buffer = 1, START + 20100, START + 21000, 5});
        add_pt_call(10000 * i - 1000);
    }
    EVENT(0, PT_CLOCK, .pt_clock = {MS, START + MS});
    EVENT(MS, END);
    SEED_BYTES(PART_KERNEL_TEXT, text);
    SEED_BYTES(PART_KERNEL_SYMBOLS, symbols);
    seed_end();
}

/* It is of format 1, and has the events that only that format has. */
static void sow_cut(void)
{
    begin(UNIT_NANOSECONDS);
    define_stacks();
    begin_calls("pt");
    EVENT(0, WALL, .wall = {1000});
    EVENT(MS, SAMPLE, .sample = {MAIN, IN_MAIN, MS});
    EVENT(8 * MS, WAIT, .sample = {WORKER, BLOCKED, 8 * MS});
    EVENT(MS, WAIT, .sample = {WORKER, PREEMPTED, MS});
    EVENT(0, DETAIL_LOST, .lost = {"late", 1});
    EVENT(0, SYSCALLS_LOST, .lost = {"full", 1});
    EVENT(0, TRACE_LOST, .trace_lost = {MAIN, WORKER, "full", 3, false});
    EVENT(0, PT, .pt = {6, 85, 4, 3, 20, 2, 1, 1 << 20});
    EVENT(0, PT_BUFFER, .pt_buffer = {1, MAIN, WORKER, 4, START});
    EVENT(0, PT_LOST, .pt_lost = {1, "full", START, START + MS, 5});
    seed_part(PART_PACKET, "", 0);
    add_accounts();
    SEED_BYTES(PART_RAW, "\2\xff\xff\xff\x7f");
    SEED_BYTES(PART_METADATA,
               "/* CTF 1.8 */\nenv { ownperf_format = 1; tracer_name = \"ownperf\"; };\n"
               "/* end of ownperf metadata */\n");
    SEED_PART(PART_DAMAGE, struct damage, FILE_EVENTS, 0, 20);
    seed_end();
}

void recording_sow(void)
{
    sow_timeline((struct choices){0}, UNIT_NANOSECONDS);
    sow_timeline((struct choices){2 * MS, 15 * MS, true, true, true, 1}, UNIT_NANOSECONDS);
    sow_timeline((struct choices){0}, "count");
    sow_pt();
    sow_cut();
    for (int kind = 0; kind < EVENT_KINDS; kind++)
        CHECK_EQ(kinds_seen[kind], event_classes[kind].name != NULL);
}
