"""Recordings whose every event is chosen by the test, so that figures are known exactly."""
import re
import struct

from support import run

MS = 1_000_000
PID = 100
RUNNING, PREEMPTED, BLOCKED = 1, 2, 3
OFF_CPU, WALL, FIRST_FREE_MEASURE = 1, 2, 3


class Composition:
    """Times are in milliseconds from the start. A stack is "root;...;leaf"; "module!name" puts a
    function in another module, of which libvm.so is a runtime's own. "name@file:FIRST:LINE" is a
    line of a script's function."""

    def __init__(self, command="app", rate=1000, trigger="task-clock", wall=False, ends=True):
        self.definitions, self.events, self.traced, self.ids = [], [], {}, {}
        self.ends, self.cpu_time = ends, 0
        unit = "nanoseconds" if trigger == "task-clock" else "count"
        self.define("begin", "perf", trigger, unit, rate, MS, 32768, 1, 0)
        self.define("fork", PID, 0)
        self.define("exec", PID, "app")
        self.define("command", PID, command)
        if wall:
            self.define("measure", OFF_CPU, "off_cpu", "nanoseconds", 0, "", 0)
            self.define("measure", WALL, "wall", "nanoseconds", 0, f"0,{OFF_CPU}", 1)

    def define(self, *parts):
        self.definitions.append((0, *parts))

    def add(self, time, *parts):
        self.events.append((round(time * MS), *parts))

    def number(self, kind, key, define):
        known = self.ids.setdefault(kind, {})
        if key not in known:
            known[key] = len(known) + 1
            define(known[key])
        return known[key]

    def thread(self, tid, name=None):
        self.number("thread", tid, lambda _: self.define("thread", PID, tid, name or f"t{tid}"))
        return tid

    def script_frame(self, text):
        name, file, first_line, line = re.fullmatch(r"(.*)@(.*):(\d+):(\d+)", text).groups()
        module = self.number("module", file, lambda n: self.define("module", n, 3, file, ""))

        def define(n):
            self.define("function", n, module, first_line, name, "", "", 1)
            self.define("frame", n, n, 0)
            self.define("frame_source", n, n, line, file, 0)

        return self.number("frame", text, define)

    def frame(self, text):
        if re.search(r"@.*:\d+:\d+$", text):
            return self.script_frame(text)
        path, _, name = text.partition("!") if text.startswith("lib") else ("app", "", text)
        module = self.number("module", path, lambda n: self.define("module", n, 0, path, ""))

        def define(n):
            self.define("function", n, module, 16 * n, name, "", "", 2 * (path == "libvm.so"))
            self.define("frame", n, n, 16 * n)

        return self.number("frame", text, define)

    def stack(self, text):
        stack = 0
        for frame in map(self.frame, text.split(";") if isinstance(text, str) else text):
            stack = self.number("stack", (stack, frame),
                                lambda n: self.define("stack", n, stack, frame))
        return stack

    def sample(self, time, stack, tid=1, weight=1, labels=None):
        self.cpu_time += round(weight * MS)
        self.add(time, "labelled_sample" if labels else "sample", self.thread(tid),
                 self.stack(stack), round(weight * MS), *[labels] * bool(labels))

    def work(self, start, length, stack, **options):
        """A sample in the middle of each millisecond."""
        for step in range(length):
            self.sample(start + step + 0.5, stack, **options)

    def wait(self, start, length, stack, tid=1, weight=None, labels="", written=None, kind="wait"):
        """The other kind is "preemption". It is written when it ends, unless `written` is later."""
        end = start + length
        written = end if written is None else written
        self.add(written, kind, self.thread(tid), self.stack(stack) if stack else 0,
                 round((weight or length) * MS), 0, labels, round(length * MS),
                 round((written - end) * MS))

    def measured(self, time, measure, unit, weight, stack, tid=1, labels=""):
        """A sample of a measure that ownperf has never heard of."""
        first = FIRST_FREE_MEASURE - 1
        number = first + self.number("measure", measure, lambda n: self.define(
            "measure", first + n, measure, unit, 0, "", 0))
        self.add(time, "measured_sample", self.thread(tid), self.stack(stack), weight, 0, labels,
                 0, 0, number, 0)

    def switch(self, time, state, tid=1):
        self.add(time, "switch", tid and self.thread(tid), 0, state)

    def call(self, start, length, name, tid=1, off_cpu=0):
        self.number("syscalls", 0, lambda _: self.define("syscalls", "*", 0, 0, "", 0))
        number = self.number("call", name, lambda n: self.define("syscall_name", n, name, "i:fd"))
        self.add(start + length, "syscall", self.thread(tid), number, 0, 0, round(length * MS),
                 round(off_cpu * MS), 0, 3)

    def shape(self, tid, name, phase, fields, counters=""):
        self.number("tracing", 0, lambda _: self.define("tracing", "*", 0, 0, 0))
        self.number("traced", self.thread(tid),
                    lambda _: self.define("traced_thread", PID, tid, f"t{tid}"))
        key = (name, phase, int(bool(counters)), fields, counters)
        return self.number("shape", key, lambda n: self.define("tracepoint", n, *key))

    def span(self, start, length, name="request", tid=1, text="", cpu=None):
        """It has the field `text`, and a task-clock if `cpu` is given. With no length, no end."""
        events = self.traced.setdefault(tid, [])
        serial = struct.pack("<I", len(events))
        events.append((round(start * MS), self.shape(tid, name, 1, "string:text u32:span"),
                       text.encode() + b"\0" + serial))
        if length is None:
            return
        fields, data = "u32:span u64:duration", serial + struct.pack("<Q", round(length * MS))
        if cpu is not None:
            fields += " u8:counter_flags u64:task_clock"
            data += struct.pack("<BQ", 0, round(cpu * MS))
        shape = self.shape(tid, name, 2, fields, "" if cpu is None else "task-clock\n")
        events.append((round(start * MS) + round(length * MS), shape, data))

    def pressure(self, share):
        """Call it last."""
        self.add(0, "cpu_pressure", 0)
        self.add(self.length() / MS, "cpu_pressure", round(share * self.length()))

    def length(self):
        return max((event[0] for events in [self.events, *self.traced.values()]
                    for event in events), default=0)

    def write(self, built, directory="ownperf.data"):
        end = self.length() + MS
        lines = [*self.definitions, *sorted(self.events, key=lambda event: event[0]),
                 (end, "cpu_time", 0, self.cpu_time, 0), *[(end, "exit", PID)] * self.ends,
                 (end, "end")]
        lines += [(time, "traced", PID, tid, shape, data.hex())
                  for tid, events in self.traced.items()
                  for time, shape, data in sorted(events, key=lambda event: event[0])]
        run(built / "tests/timeline/compose", directory, input="".join(
            "\t".join(str(part).replace("\n", "\r") for part in line) + "\n" for line in lines))
        return directory


def three_faults(switches=True, wall=True, calls=True, counter=True):
    """A hundred requests of 4 ms, 100 ms apart. Request 10 computes for 40 ms more, 20 waits for a
    lock for 50, 30 waits in a system call for 60, and 40 is preempted for 70."""
    c = Composition(wall=wall)
    for i in range(100):
        start, extra = 100 * i + 10, {10: 40, 20: 50, 30: 60, 40: 70}.get(i, 0)
        c.span(start, 4 + extra, text=f"number {i}",
               cpu=4 + extra * (i == 10) if counter else None)
        c.work(start, 4, "main;serve;parse", labels=f"tenant={'north' if i % 4 else 'south'}")
        if i == 10:
            c.work(start + 4, extra, "main;serve;resize;libc.so.6!memcpy")
        if i in (20, 30):
            c.span(start + 4, extra, "lock" if i == 20 else "store")
        if i in (20, 30) and wall:
            c.wait(start + 4, extra, "main;serve;" + (
                "find;libc.so.6!pthread_mutex_lock;libc.so.6!futex_wait" if i == 20
                else "save;libc.so.6!fsync"))
        if i in (20, 30) and calls:
            c.call(start + 4, extra, "futex" if i == 20 else "fsync", off_cpu=extra)
        if switches:
            c.switch(start - 1, RUNNING)
            if i in (20, 30, 40):
                c.switch(start + 4, PREEMPTED if i == 40 else BLOCKED)
                c.switch(start + 4 + extra, RUNNING)
            c.switch(start + 5 + extra, BLOCKED)
    c.work(1000, 200, "main;sweep", tid=2)
    return c
