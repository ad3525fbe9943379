"""Node, with no flags. A script spends its time in three functions, 60 to 30 to 10, in calls
that are long or that V8 inlines. The real program is the TypeScript compiler, and the peer is
`node --cpu-prof`, sampling the same run.

A split's error is the largest of the three, in points of all the time under the script's main
function. Node 22, 24 and 26 are those of scripts/fetch-runtimes. The compiler checks its own
declarations.

The top ten are the peer's, by self time on the main thread. Time in native code goes to the
JavaScript function that called it, and the garbage collector's is left out. A function agrees if
the two shares differ by at most three standard errors. The peer samples at about the same rate.
The stacks that it adds whenever V8 discards optimized code are not samples, and are left out.

To see which is right where they differ, both sample a function that does nothing but call another,
which spends its time in V8's lookup of properties. Inlining is turned off for that."""
import json
import math
import re
import resource
import shutil
import subprocess
import tempfile
import time
from collections import Counter
from functools import partial
from pathlib import Path

from harness import BUILD, interleave, not_measured, ratio_row, row

ROOT = Path(__file__).resolve().parents[2]
SPLIT = ROOT / "tests/languages/node_split.js"
WRAPPER = Path(__file__).with_name("wrapper.js")
CPU_PROF = ["--cpu-prof", "--cpu-prof-name=peer.json"]
TYPESCRIPT = Path("/usr/share/nodejs/typescript/lib")
TSC = [TYPESCRIPT / "tsc.js", "--noEmit", "--target", "esnext", "--typeRoots", "none",
       TYPESCRIPT / "typescript.d.ts"]
ROUNDS = 3
Stacks = Counter[tuple[str, ...]]


def run(folder: str, *command: object) -> str:
    return subprocess.run([str(word) for word in command], check=True, capture_output=True,
                          text=True, cwd=folder).stdout


def record(folder: str, *command: object) -> Stacks:
    """Samples by stack, without the rows for time that no sample covers."""
    run(folder, BUILD / "ownperf", "record", "--", *command)
    run(folder, BUILD / "ownperf", "export", "--no-debug-info", "-o", "out.folded")
    stacks: Stacks = Counter()
    for line in Path(folder, "out.folded").read_text().splitlines():
        stack, weight = line.rsplit(" ", 1)
        if not stack.endswith(("[not sampled]", "[system time]")):
            stacks[tuple(stack.split(";"))] += int(weight)
    return stacks


def percent(stacks: Stacks, name: str) -> float:
    return 100 * sum(n for stack, n in stacks.items() if name in stack) / stacks.total()


def split_error(folder: str, node: Path, calls: str) -> float:
    stacks = record(folder, node, SPLIT, 4000, calls)
    inside = Counter({stack: n for stack, n in stacks.items()
                      if "(top level)" in " ".join(stack) and "main" in stack[4:]})
    return max(abs(percent(inside, name) - share)
               for name, share in (("sixty", 60), ("thirty", 30), ("ten", 10)))


def our_self_times(folder: str, stacks: Stacks, file: str) -> Counter[str]:
    report = json.loads(run(folder, BUILD / "ownperf", "report", "--json", "--no-debug-info"))
    in_script = {f["name"] for f in report["functions"] if f["module"].endswith(file)}
    times: Counter[str] = Counter()
    for stack, weight in stacks.items():
        names = [name for name in stack if name in in_script]
        if names and "v8::internal::Heap::CollectGarbage" not in stack:
            times[re.sub(r" \[.*\]$", "", names[-1])] += weight
    return times


def peers_self_times(folder: str, file: str) -> Counter[str]:
    profile = json.loads(Path(folder, "peer.json").read_text())
    nodes = {node["id"]: node for node in profile["nodes"]}
    parents = {child: node["id"] for node in profile["nodes"] for child in node.get("children", [])}
    times: Counter[str] = Counter()
    for leaf in profile["nodes"]:
        owner = leaf["id"]
        while owner and not nodes[owner]["callFrame"]["url"].endswith(file):
            owner = parents.get(owner)
        if owner:
            times[nodes[owner]["callFrame"]["functionName"]] += leaf["hitCount"]
    return times


def compare_top_ten(ours: Counter[str], peers: Counter[str], our_samples: float) -> None:
    """The peer gives anonymous functions no name, so they cannot be matched."""
    agreeing, details = 0, []
    for name in [name for name, _ in peers.most_common() if name][:10]:
        a, b = ours[name] / ours.total(), peers[name] / peers.total()
        error = math.sqrt(a * (1 - a) / our_samples + b * (1 - b) / peers.total())
        agreeing += abs(a - b) <= 3 * error
        details.append(f"{name} {100 * a:.1f} / {100 * b:.1f} %")
    row("tsc: functions of --cpu-prof's top ten that agree", "; ".join(details), [agreeing],
        at_least=10,
        why="While a function is in one of V8's helpers that make no frame, such as the lookup of "
            "a property, --cpu-prof charges that function's caller. The rows for a function that "
            "only calls another show this by itself.")


def measure_wrapper(folder: str, node: Path) -> None:
    ours, peers = [], []
    for _ in range(ROUNDS):
        stacks = record(folder, node, "--no-turbo-inlining", *CPU_PROF, WRAPPER)
        ours.append(our_self_times(folder, stacks, WRAPPER.name))
        peers.append(peers_self_times(folder, WRAPPER.name))
    for tool, rounds in (("ownperf", ours), ("--cpu-prof", peers)):
        row(f"Node: self time that {tool} gives a function that only calls another", "",
            [100 * times["wrapper"] / times.total() for times in rounds], " %", publish=True)


def measure_typescript(folder: str, node: Path) -> None:
    whole, named, our_samples = [], [], 0.0
    ours: Counter[str] = Counter()
    peers: Counter[str] = Counter()
    for _ in range(ROUNDS):
        stacks = record(folder, node, *TSC)
        whole.append(100 - percent(stacks, "[truncated]"))
        named.append(100 - percent(stacks, "[JavaScript]") - percent(stacks, "[generated code]"))

        stacks = record(folder, node, *CPU_PROF, *TSC)
        times = our_self_times(folder, stacks, "tsc.js")
        report = json.loads(run(folder, BUILD / "ownperf", "report", "--json", "--no-debug-info"))
        our_samples += report["samples"] * times.total() / stacks.total()
        ours += times
        peers += peers_self_times(folder, "tsc.js")
    row("tsc: whole stacks", "", whole, " %", at_least=99)
    row("tsc: stacks with every function named", "", named, " %", publish=True)
    compare_top_ten(ours, peers, our_samples)


def measure_cost(folder: str, node: Path) -> None:
    def cost(*prefix: object) -> tuple[float, float]:
        before, start = resource.getrusage(resource.RUSAGE_CHILDREN), time.monotonic()
        run(folder, *prefix, node, *TSC)
        after, end = resource.getrusage(resource.RUSAGE_CHILDREN), time.monotonic()
        return end - start, after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime

    costs = interleave(ROUNDS, {"recorded": partial(cost, BUILD / "ownperf", "record", "--"),
                                "alone": partial(cost)})
    for index, what in enumerate(("elapsed time", "CPU time with ownperf's own")):
        ratio_row(f"tsc: {what}, recorded and alone", [c[index] for c in costs["recorded"]],
                  [c[index] for c in costs["alone"]], " s", publish=True)


def main() -> None:
    system = Path(shutil.which("node") or "node")
    nodes = [system, *sorted(ROOT.glob("build-runtimes/node*/bin/node"))]
    with tempfile.TemporaryDirectory() as folder:
        major = {node: int(run(folder, node, "--version")[1:].split(".")[0]) for node in nodes}
        nodes = [node for node in nodes if major[node] in (20, 22, 24, 26)]
        if not nodes:
            not_measured("Node", "It needs Node 20, 22, 24 or 26: run scripts/fetch-runtimes.")
            return
        row(f"Node {major[nodes[0]]}: error of the split, long calls", "",
            [split_error(folder, nodes[0], "long")], " points", at_most=3)
        for node in nodes:
            row(f"Node {major[node]}: error of the split, inlined calls", "",
                [split_error(folder, node, "short")], " points", at_most=3,
                why="In Node 24 the compiler Maglev keeps no record of what it has inlined."
                if major[node] == 24 else "")
        measure_typescript(folder, nodes[0])
        measure_wrapper(folder, nodes[0])
        measure_cost(folder, nodes[0])
