"""The files of a machine with Intel PT, whose kernel is the code that `step` really ran."""
import struct
import subprocess
from bisect import bisect_right
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

KERNEL = 0xFFFFFFFF81000000
MODULES = 0xFFFFFFFFC0000000
ITS_PAGE = 0xFFFFFFFFC8000000
PAGE = 4096
PMU = "sys/bus/event_source/devices/intel_pt"


class Step(NamedTuple):
    address: int
    size: int
    kind: str


class Code(NamedTuple):
    address: int
    text: bytes
    symbols: list[tuple[int, str]]
    path: str = ""
    offset: int = 0


class Execution(NamedTuple):
    runs: list[list[Step]]  # four system calls, then an interrupt
    code: list[Code]  # the kernel proper, then modules

    def byte_at(self, address: int, size: int) -> bytes:
        code = next(c for c in self.code if 0 <= address - c.address < len(c.text))
        return code.text[address - code.address:][:size]

    def function_at(self, address: int) -> str:
        code = next(c for c in self.code if 0 <= address - c.address < len(c.text))
        return code.symbols[bisect_right(code.symbols, (address, "~")) - 1][1]


def _symbols(path: str, offset: int, size: int, base: int) -> list[tuple[int, str]]:
    """One for each function, which a stripped file tells of only by its unwind table."""
    def listing(*command: str) -> list[list[str]]:
        text = subprocess.run([*command, path], capture_output=True, text=True).stdout
        return [line.split() for line in text.splitlines()]

    names = {int(words[-1][3:19], 16): "" for words in listing("readelf", "-wNf") if "FDE" in words}
    for words in listing("nm", "-D") + listing("nm"):
        if len(words) == 3 and words[1] in "tTwW":
            names[int(words[0], 16)] = words[2].split("@")[0]
    return sorted((base + at - offset, name or f"function_{at:x}") for at, name in names.items()
                  if 0 <= at - offset < size)


def execute(output: str, bases: Sequence[int] = (KERNEL, MODULES)) -> Execution:
    """From what `step` printed. Its own code is moved to the first base and libc to the second."""
    lines = [line.split(maxsplit=4) for line in output.splitlines()]
    maps = [(int(w[1], 16), int(w[2], 16), int(w[3], 16), w[4]) for w in lines if w[0] == "code"]
    used = [next(m for m in maps if name in Path(m[3]).name) for name in ("step", "libc.")]
    code = [Code(base, Path(path).read_bytes()[offset:][:end - start],
                 _symbols(path, offset, end - start, base), path, offset)
            for base, (start, end, offset, path) in zip(bases, used)]
    runs: list[list[Step]] = []
    for words in lines:
        if words[0] == "run":
            runs.append([])
        elif words[0] != "code":
            at = int(words[0], 16)
            moved = next(base + at - m[0] for base, m in zip(bases, used) if m[0] <= at < m[1])
            runs[-1].append(Step(moved, int(words[1]), words[2]))
    return Execution(runs, code)


def with_its_thunk(execution: Execution) -> Execution:
    """As the kernel patches itself against Indirect Target Selection: the call of a retpoline goes
    to `jmp *%rax` instead, in a page of breakpoints that has no symbol."""
    kernel, *modules = execution.code
    thunk = Step(ITS_PAGE + 32, 2, "jump*")
    text, runs = bytearray(kernel.text), []
    for run in execution.runs[:-1]:
        first = next(i for i, step in enumerate(run)
                     if execution.function_at(step.address) == "__x86_indirect_thunk_rax")
        last = next(i for i in range(first, len(run)) if run[i].kind == "return")
        call = run[first - 1].address
        struct.pack_into("<i", text, call + 1 - kernel.address, thunk.address - call - 5)
        runs.append([*run[:first], thunk, *run[last + 1:]])
    page = Code(ITS_PAGE, (b"\xcc" * 32 + b"\xff\xe0").ljust(PAGE, b"\xcc"), [])
    return Execution([*runs, execution.runs[-1]],
                     [kernel._replace(text=bytes(text)), *modules, page])


def _core(code: Sequence[Code]) -> bytes:
    head = struct.pack("<16sHHIQQQIHHHHHH", b"\x7fELF\2\1\1", 4, 62, 1, 0, 64, 0, 0, 64, 56,
                       len(code), 0, 0, 0)
    offset = PAGE
    for c in code:
        head += struct.pack("<IIQQQQQQ", 1, 7, offset, c.address, 0, len(c.text), len(c.text), PAGE)
        offset += len(c.text)
    return head.ljust(PAGE, b"\0") + b"".join(c.text for c in code)


def _kallsyms(code: Sequence[Code]) -> str:
    kernel, *modules = code
    lines = [f"{kernel.address:016x} T _stext"]
    lines += [f"{address:016x} t {name}" for address, name in kernel.symbols]
    lines += [f"{kernel.address + len(kernel.text):016x} T _etext"]
    lines += [f"{address:016x} t {name}\t[libc]" for m in modules for address, name in m.symbols]
    return "\n".join(lines) + "\n"


def build(folder: Path, execution: Execution, cpu: Sequence[int] = (6, 143, 8),
          nominal_ratio: int = 20, tsc_ratio: str = "200:2", mtc_periods: str = "249") -> Path:
    """Returns the folder, for $FAKE_MACHINE."""
    texts = {
        f"{PMU}/type": "4711", f"{PMU}/max_nonturbo_ratio": str(nominal_ratio),
        f"{PMU}/tsc_art_ratio": tsc_ratio, f"{PMU}/caps/mtc": "1", f"{PMU}/caps/psb_cyc": "1",
        f"{PMU}/caps/mtc_periods": mtc_periods,
        "sys/devices/system/clocksource/clocksource0/available_clocksource": "tsc hpet ",
        "proc/cpuinfo": "processor\t: 0\ncpu family\t: {}\nmodel\t\t: {}\nmodel name\t: Stand-in\n"
                        "stepping\t: {}".format(*cpu),
        "proc/kallsyms": _kallsyms(execution.code).rstrip(),
        "steps": "\n".join("run\n" + "\n".join(f"{s.address:x} {s.size} {s.kind}" for s in run)
                           for run in execution.runs),
    }
    for name, text in texts.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text + "\n")
    (folder / "proc/kcore").write_bytes(_core(execution.code))
    (folder / "events").mkdir(exist_ok=True)
    (folder / "events").chmod(0o777)
    return folder
