import os
import re
import shutil
import signal
from pathlib import Path

import pytest
from support import IS_ROOT, run
from support.profiler import needs_root, processes_in


def named_share(stacks):
    """Checks every name against its caller and callee, and gives the percentage that has one."""
    named = unnamed = 0
    for stack, weight in stacks.items():
        marks = {int(n) % 4 for n in re.findall(r"\b(?:call|f|work)_(\d+)\b", ";".join(stack))}
        assert len(marks) <= 1 and not {"never_run", "unfinished"} & set(stack), stack
        named += weight * any(name.startswith("f_") for name in stack)
        unnamed += weight * ("[generated code]" in stack)
    return 100 * named / (named + unnamed)


def whole_share(stacks):
    """Of the samples in JIT code, the percentage that reach its caller and main."""
    inside = {stack: n for stack, n in stacks.items() if any(s.startswith("f_") for s in stack)}
    whole = [n for stack, n in inside.items()
             if re.search(r";main;(.*;)?call_\d;f_", ";".join(stack))]
    return 100 * sum(whole) / sum(inside.values())


def test_reused_and_moved_code_is_never_misnamed(any_way, subjects):
    outcome = any_way(subjects / "jit", "reuse")
    assert named_share(outcome.stacks) == 100
    assert whole_share(outcome.stacks) > 80
    assert len([name for name in outcome.stacks.names() if name.startswith("f_")]) > 5
    assert outcome.lost("code events") == 0


def test_lost_code_events_leave_samples_unnamed(any_way, subjects):
    outcome = any_way(subjects / "jit", "flood", variables=["OWNPERF_CODE_BUFFER=1K"])
    assert named_share(outcome.stacks) < 100
    assert outcome.lost("code events") > 1000
    assert "f_100" in outcome.stacks.names()


def test_earlier_code_is_known_and_outlasts_fork_and_crash(four_ways, subjects):
    stacks = four_ways(subjects / "jit", "inherit", status=-signal.SIGKILL).stacks
    assert named_share(stacks) == 100
    assert {"f_1", "f_2"} <= stacks.names()
    assert four_ways.how == "within" or "f_3" in stacks.names()
    if four_ways.how != "within":
        report = four_ways.profiler.report("--no-debug-info", "--label", "made=before")
        assert [process["samples"] > 0 for process in processes_in(report)] == [True, True]


def test_code_is_found_without_the_environment(outside, subjects):
    stacks = outside("env", "-i", subjects / "jit", "reuse").stacks
    assert named_share(stacks) > 0


@needs_root
def test_code_and_labels_in_another_pid_namespace(outside, subjects):
    if run("unshare", "--pid", "--fork", "true", status=None).returncode:
        pytest.skip("namespaces are denied here")
    outside.profiler.prefix = []
    outcome = outside("unshare", "--pid", "--fork", "sh", "-c", f"{subjects}/jit inherit; true")
    assert named_share(outcome.stacks) == 100 and "f_2" in outcome.stacks.names()
    assert [label["key"] for label in outcome.report["labels"]] == ["made"]


@pytest.mark.parametrize("seed", [1, 2])
def test_a_program_that_scribbles_on_what_it_shares(one_way, subjects, seed):
    assert one_way(subjects / "jit", "scribble", seed).report["complete"]


def test_a_perf_map_is_followed(some_ways, subjects):
    outcome = some_ways(subjects / "jit", "reuse", "map")
    os.remove(outcome.stdout.strip())
    assert named_share(outcome.stacks) > 0
    assert "f_100" in outcome.stacks.names()


@pytest.mark.parametrize("owner, age, believed",
                         [(None, 0, True), (None, 60, False), (12, 0, False)])
def test_only_the_process_own_perf_map_is_believed(one_way, subjects, owner, age, believed):
    if owner and not IS_ROOT:
        pytest.skip("needs root")
    one_way.profiler.prefix = []
    script = f"""echo /tmp/perf-$$.map; echo "$1 1000 planted" >/tmp/perf-$$.map
        touch -d '{age} seconds ago' /tmp/perf-$$.map
        chown {owner or os.geteuid()} /tmp/perf-$$.map
        exec {subjects}/jit silent $1"""
    outcome = one_way("sh", "-c", script, "sh", "200000000")
    os.remove(outcome.stdout.strip())
    assert ("planted" if believed else "[generated code]") in outcome.stacks.names()
    assert believed or "planted" not in outcome.stacks.names()


def test_a_jitdump_is_followed(some_ways, subjects):
    stacks = some_ways(subjects / "jit", "reuse", "dump").stacks
    assert named_share(stacks) > 90
    assert len([name for name in stacks.names() if name.startswith("f_")]) > 5


def test_a_jitdump_timed_by_the_cycle_counter(one_way, subjects):
    assert named_share(one_way(subjects / "jit", "reuse", "dump-ticks").stacks) > 90
    lines = one_way.profiler.report("--no-debug-info", "-f", "f_100")["function"]["lines"]
    assert [(line["file"], line["line"]) for line in lines] == [("source.toy", 101)]


def test_a_jitdump_written_only_at_exit(one_way, subjects):
    stacks = one_way(subjects / "jit", "reuse", "dump-late").stacks
    assert named_share(stacks) > 0
    assert stacks.share("call_0", "f_100") > 0


def test_a_jitdump_gives_the_instructions(one_way, subjects):
    one_way(subjects / "jit", "reuse", "dump-late")
    text = one_way.profiler("annotate", "f_100", "--all").stdout
    busy = re.findall(r"([\d.]+)% +\w+ [-/\\|> ]+(?:dec|jnz|call|subs|b\.ne|blr) ", text)
    assert sum(map(float, busy)) > 50, text


def test_the_example_jit(one_way, subjects):
    stacks = one_way(subjects / "example-jit", 200000).stacks
    assert stacks.share("main", "drive", "scramble") > 10
    assert stacks.share("main", "drive", "stir") > 10
    assert stacks.share("_start", "main", "drive") > 0.9 * stacks.share("drive")
    lines = one_way.profiler.report("-f", "scramble")["function"]["lines"]
    assert lines[0]["file"] == "scramble.toy" and lines[0]["line"] in (2, 3, 4)
    assert "ownperf:frame_source" in run("babeltrace2", "ownperf.data").stdout


APP = """
function squares(n) {
  let sum = 0;
  for (let i = 0; i < n; i++) sum = (sum + i * i) % 1000003;
  return sum;
}
function parse(text) {
  return JSON.parse(text).length;
}
const text = JSON.stringify(Array.from({length: 2000}, (_, i) => ({i})));
for (const end = process.cpuUsage().user + 500000; process.cpuUsage().user < end;) {
  squares(100000);
  parse(text);
}
console.log(process.pid);
"""


@pytest.mark.parametrize("way, flag", indirect=["way"], argvalues=[
    ("perf-record", "--perf-basic-prof"), ("timer-record", "--perf-basic-prof"),
    ("auto-record", "--perf-prof")])
def test_node_shows_javascript_among_native_frames(way, flag):
    Path("app.js").write_text(APP)
    outcome = way(shutil.which("node"), flag, "--no-turbo-inlining",
                  "--interpreted-frames-native-stack", "app.js")
    Path(f"/tmp/perf-{outcome.stdout.strip()}.map").unlink(missing_ok=True)
    stacks = [";".join(stack) for stack in outcome.stacks]
    assert any(re.search(r"node::Start.*squares .*app\.js", stack) for stack in stacks)
    assert any(re.search(r"node::Start.*parse .*app\.js.*JsonParse", stack) for stack in stacks)
    # Node does not write every function's lines soundly.
    files = {f["file"] for f in outcome.report["functions"] if "squares" in f["name"]}
    assert files <= {"", str(Path("app.js").resolve())}
