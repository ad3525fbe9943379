"""An invented recording with every kind of event, and every type of a tracepoint's field."""
import re
import struct
import zlib
from pathlib import Path

from support import ROOT, run

STORED = Path(__file__).parent / "formats"
VERSION = int(re.search(r"FORMAT_VERSION = (\d+)",
                        (ROOT / "src/recording/format.h").read_text())[1])
CURRENT = STORED / str(VERSION) / "recording"

US, MS = 1000, 1_000_000
START = 1000_000_000_000  # by still_clock.c; the TSC ticks once a nanosecond from the same zero
KERNEL = 0xffffffff81000000

# entry: call sys_write; sysretq        sys_write: dec %ecx; jnz sys_write; ret
TEXT = bytes.fromhex("e80b000000 480f07").ljust(16, b"\xcc") + bytes.fromhex("ffc9 75fc c3")
SYMBOLS = f"{KERNEL:x} T entry\n{KERNEL + 16:x} t sys_write\n{KERNEL + 32:x} T _etext\n".encode()


def tsc(time):
    return b"\x19" + (START + time).to_bytes(7, "little")


def with_ip(opcode, address):
    return bytes([opcode | 3 << 5]) + address.to_bytes(8, "little")[:6]


PSB, PSB_END, MODE_64 = b"\x02\x82" * 8, b"\x02\x23", b"\x99\x01"
TIP, TIP_PGE, TIP_PGD, TAKEN_TWICE_THEN_NOT = 0x0d, 0x11, b"\x01", b"\x1c"
TRACE = (PSB + tsc(1 * MS) + MODE_64 + PSB_END
         + tsc(20 * MS - US) + with_ip(TIP_PGE, KERNEL) + TAKEN_TWICE_THEN_NOT
         + tsc(20 * MS + 50 * US) + with_ip(TIP, KERNEL + 5)
         + tsc(20 * MS + 51 * US) + TIP_PGD)

NUMBERS = {"s8": ("b", -8), "s16": ("h", -1600), "s32": ("i", -320000), "s64": ("q", -64 << 32),
           "u8": ("B", 208), "u16": ("H", 61600), "u32": ("I", 4032000000), "u64": ("Q", 64 << 48),
           "f32": ("f", 1.5), "f64": ("d", -2.25), "x64": ("Q", 0xabc000)}
ALL_FIELDS = " ".join(f"{kind}:a_{kind}" for kind in [*NUMBERS, "string", "blob"])
ALL_VALUES = (b"".join(struct.pack("<" + code, value) for code, value in NUMBERS.values())
              + "café\0".encode() + struct.pack("<QH", 2000, 3) + b"\x01\x02\xff")
COUNTERS = "u8:counter_flags u64:task_clock"

FUNCTIONS = [(1, "main"), (1, "parse"), (1, "_ZN5store4saveEv"), (2, ""), (3, "sys_write"),
             (4, "fib"), (0, "[truncated]")]

# The time, the kind, and its fields in the order of docs/recording-format.md.
EVENTS = [
    (0, "begin", "perf", "task-clock", "nanoseconds", 1000, MS, 32768, 1, 10**18),
    (0, "piece", 3, 1),
    (0, "measure", 1, "off_cpu", "nanoseconds", 0, "", 0),
    (0, "measure", 2, "wall", "nanoseconds", 0, "0,1", 1),
    (0, "measure", 3, "allocated", "bytes", 0, "", 0),
    (0, "tracing", "*", 1, 4 << 20, 256 << 20),
    (0, "syscalls", "*", 0, 1, "pt", 200 * US),
    (0, "pt", 6, 85, 4, 3, 10, 100, 1, 64 << 20),
    (0, "pt_clock", START, START),
    (0, "pt_code", 0, KERNEL, 0, len(TEXT), zlib.crc32(TEXT)),
    (0, "pt_code", 1, 0, 0, len(SYMBOLS), zlib.crc32(SYMBOLS)),
    (0, "cpu_pressure", 500 * MS),
    (0, "target", "the machine"),
    (0, "fork", 100, 0),
    (0, "exec", 100, "app"),
    (0, "command", 100, "app --name 'a b'"),
    (0, "thread", 100, 100, "app"),
    (0, "thread", 100, 101, "worker"),
    (0, "pt_buffer", 1, 100, 100, 8, START),
    (0, "pt_untraced", 100, 101, "the budget was spent"),
    (0, "module", 1, 0, "/sample/app", "0123456789abcdef0123456789abcdef01234567"),
    (0, "module", 2, 1, "/sample/libgone.so", ""),
    (0, "module", 3, 2, "[kernel]", ""),
    (0, "module", 4, 3, "[jit]", ""),
    *[event for n, (module, name) in enumerate(FUNCTIONS, 1) for event in [
        (0, "function", n, module, 0x100 * n, name, "", ""),
        (0, "frame", n, n, 0x100 * n + 4)]],
    (0, "machine_code", 6, 62, 1, "195"),
    (0, "frame_source", 6, 6, 12, "fib.lua", 0x604),
    (0, "stack", 2, 0, "1,2"),
    (0, "stack", 3, 1, "3"),
    (0, "stack", 4, 1, "6"),
    (0, "stack", 6, 0, "7,4"),
    (0, "stack", 7, 0, "5"),
    (0, "site", "every.type", "app.c", 10, 0),
    (0, "site", "request", "app.c", 20, 1),
    (0, "site", "cost", "app.c", 30, 0),
    (0, "tracepoint", 1, "every.type", 0, 0, ALL_FIELDS, ""),
    (0, "tracepoint", 2, "request", 1, 0, "string:path u32:span", ""),
    (0, "tracepoint", 3, "request", 2, 1, "u32:span u64:duration " + COUNTERS, "task-clock\n"),
    (0, "tracepoint", 4, "cost", 0, 1, COUNTERS, "task-clock\n"),
    (0, "traced_thread", 100, 100, "app"),
    (0, "syscall_name", 1, "write", "i:fd p:buf w:count"),
    (0, "syscall_name", 2, "lseek", "u:fd l:offset"),
    (1 * MS, "switch", 100, 2, 1),
    *[(n * MS, "sample", 100, 2, MS) for n in range(2, 7)],
    (7 * MS, "labelled_sample", 100, 3, 3 * MS, "tenant=north\nroute=/"),
    (7 * MS, "switch", 101, 3, 1),
    (8 * MS, "sample", 101, 4, 2 * MS),
    (9 * MS, "sample", 101, 6, MS),
    (10 * MS, "switch", 101, 3, 3),
    (10 * MS, "switch", 100, 2, 3),
    (14 * MS, "wait", 100, 3, 4 * MS, 1, "tenant=north", 4 * MS, 0),
    (14 * MS, "switch", 100, 1, 1),
    (15 * MS, "switch", 100, 1, 2),
    (17 * MS, "preemption", 100, 2, 2 * MS, 0, "", 2 * MS, 0),
    (17 * MS, "measured_sample", 100, 3, 4096, 0, "", 0, 0, 3, 0),
    (17 * MS, "lock_wait", 100, 3, 4 * MS, 3 * MS, 101, 4, "table_lock", 0, "", 1, 4 * MS, 4 * MS),
    (17 * MS, "heap", 0, 1, 7),
    (17 * MS, "allocation", 100, 3, 8, 8192, 8192, 1, 1, ""),
    (17 * MS, "release", 8, 8, 4096, 0),
    (17 * MS, "switch", 100, 1, 1),
    (20 * MS + 50 * US, "syscall", 100, 1, 0, 5, 50 * US, 0, 3, "1,4096,5"),
    (23 * MS, "kernel_sample", 100 * US, 7, 200 * US, 0),
    (23 * MS, "syscall", 101, 2, 0, -9, MS, 300 * US, 0, f"7,{2**64 - 2}"),
    (24 * MS, "pt_data", 1, len(TRACE), zlib.crc32(TRACE)),
    (26 * MS, "lost", "the buffer was full", 1, 5, 0, 0, 1, START + 25 * MS, START + 26 * MS, 10),
    (27 * MS, "lost", "the ring was full", 2),
    (27 * MS, "lost", "the journal was full", 3, 1),
    (27 * MS, "lost", "the calls' ring was full", 5, 2),
    (27 * MS, "lost", "no buffer was left", 7, 3),
    (27 * MS, "snapshot"),
    (27 * MS, "instrumented", "/sample/app"),
    (27 * MS, "value", 100, "resident", "bytes", 8 << 20),
    (27 * MS, "wakeup", 101, 100, 0, 17 * MS),
    (27 * MS, "uncovered", 101, 1, 0),
    (27 * MS, "warning", 100, 101, "in_step", "Its shares are biased."),
    (28 * MS, "fork", 200, 100),
    (28 * MS, "exec", 200, "helper"),
    (28 * MS, "title", 200, "helper: idle"),
    (28 * MS, "unsampled", 200, 0, "it is statically linked"),
    (29 * MS, "cpu_time", 200, MS, 0),
    (29 * MS, "exit", 200),
    (30 * MS, "switch", 100, 1, 4),
    (30 * MS, "throttling", "/sample", 50 * MS, 100 * MS, 4, 1, 2 * MS),
    (30 * MS, "ticks", 28, 2),
    (30 * MS, "cpu_pressure", 503 * MS),
    (30 * MS, "idle", 46 * MS),
    (30 * MS, "pt_clock", START + 30 * MS, START + 30 * MS),
    (30 * MS, "cpu_time", 100, 13 * MS, MS),
    (30 * MS, "cpu_time", 0, 14 * MS, MS),
    (30 * MS, "exit", 100),
    (30 * MS, "status", 0),
    (30 * MS, "continued"),
    (30 * MS, "end"),
]

# The time, the tracepoint's ID, and its fields.
TRACED = [
    (1 * MS, 2, b"/index\0" + struct.pack("<I", 1)),
    (2 * MS, 1, ALL_VALUES),
    (18 * MS, 3, struct.pack("<IQBQ", 1, 17 * MS, 0, 11 * MS)),
    (19 * MS, 4, struct.pack("<BQ", 1, 12 * MS)),
]


def write(built, directory):
    lines = EVENTS + [(time, "traced", 100, 100, shape, data.hex()) for time, shape, data in TRACED]
    kernel = {"text": TEXT, "symbols": SYMBOLS, "1.pt": TRACE}
    lines += [(0, "kernel", name, data.hex()) for name, data in kernel.items()]
    run(built / "tests/stable/compose-still", directory, input="".join(
        "\t".join(str(part).replace("\n", "\r") for part in line) + "\n" for line in lines))
