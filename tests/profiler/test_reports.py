"""Reports, filters and exports agree with each other, and with outside readers."""
import os
import pty
import re
import subprocess
from pathlib import Path

import pytest
from support import run
from support.profiler import AWKWARD, assert_split, compile_awkward, processes_in


def test_record_ends_with_the_next_command(auto, programs):
    errors = auto.record(programs / "split", 300, flags=["-o", "it's mine"]).stderr
    assert re.search(r"\d+ Hz achieved.*\n\d+ lost, \d+ truncated.*no sample covers", errors)
    assert "sixty" in errors
    command = re.search(r"Next: ownperf (.*)", errors)[1]
    assert "sixty" in run("sh", "-c", f"{auto.ownperf} {command}").stdout


def test_tables_agree_with_the_stacks(auto, programs):
    auto.record("sh", "-c", f"{programs}/frames recursion; {programs}/frames signal")
    stacks = auto.stacks(rows=True)
    report = auto.report("--tree", "--min-percent", "0", "-f", "recurse")
    for name in ("main", "recurse", "leaf", "handler"):
        [row] = [
            row for row in report["functions"] if (row["name"], row["module"]) == (name, "frames")
        ]
        leaves = sum(count for stack, count in stacks.items() if stack[-1] == name)
        assert row["total_percent"] == pytest.approx(stacks.share(name))
        assert row["self_percent"] == pytest.approx(100 * leaves / sum(stacks.values()))
    assert sum(row["self"] for row in report["tree"]) == report["weight"]
    assert sum(row["total"] for row in report["tree"] if row["depth"] == 0) == report["weight"]

    focus = report["function"]
    assert {row["name"]: row["total"] for row in focus["callers"]} == {
        "main": focus["total"],
        "recurse": focus["total"],
    }
    assert {row["name"] for row in focus["callees"]} == {"recurse", "leaf"}
    text = auto("report", "-f", "recurse").stdout
    assert all(
        word in text for word in ("callers", "callees", "hot lines", "frames.c:", "Hz achieved")
    )
    assert "several functions" in auto("report", "-f", "a", status=1).stderr
    assert "no sampled function" in auto("report", "-f", "absent", status=1).stderr


def test_filters(auto, programs):
    auto.record("sh", "-c", f"{programs}/split 800; {programs}/threads 3 200 3")
    whole = auto.report()
    [split] = [process for process in processes_in(whole) if process["name"] == "split"]
    for name in ("split", " SPL* ", split["pid"]):
        assert_split(auto.stacks("--process", name))

    two = auto.report("--thread", "worker-0, Worker-2")
    assert sorted(thread["name"] for thread in two["threads"]) == ["worker-0", "worker-2"]
    assert (
        two["samples"]
        == sum(thread["samples"] for thread in two["threads"])
        < two["samples_recorded"]
    )
    assert (
        auto.report("--thread", two["threads"][0]["tid"])["samples"] == two["threads"][0]["samples"]
    )

    middle = split["start_seconds"] + split["elapsed_seconds"]
    assert (
        auto.report("--to", middle)["samples"] + auto.report("--from", middle)["samples"]
        == whole["samples"]
    )
    assert "worker" not in auto.stacks("--to", middle).names()
    assert "sixty" not in auto.stacks("--from", f"{middle * 1000}ms").names()
    assert "filters keep" in auto("report", "--to", middle).stdout

    for arguments, cause in (
        (["--thread", "nobody"], '"nobody"'),
        (["--process", "1"], '"1"'),
        (["--from", "1h"], "after the recording's end"),
        (["--from", "2", "--to", "1"], "ends before"),
    ):
        assert cause in auto("report", *arguments, status=1).stderr


@pytest.mark.parametrize("name", ["cpu.pprof", "CPU.PB.GZ"])
def test_go_reads_the_pprof(auto, programs, name):
    auto.record("sh", "-c", f"{programs}/split 500; {programs}/frames inline")
    auto("export", "-o", name)
    report = auto.report()
    top = run("go", "tool", "pprof", "-top", "-unit=ns", "-nodefraction=0", name).stdout
    theirs = {
        row[2]: (int(row[0]), int(row[1]))
        for row in re.findall(r"^ *(\d+)(?:ns)? +\S+% +\S+% +(\d+)ns +\S+% +(\S+)", top, re.M)
    }
    for row in report["functions"]:
        if row["name"] in ("sixty", "thirty", "ten", "outer_inline", "inner_inline"):
            assert theirs[row["name"]] == (row["self"], row["total"])
    assert "inner_inline (inline)" in top and "Hz achieved" in top
    assert "frames.c:" in run("go", "tool", "pprof", "-top", "-lines", name).stdout
    assert (
        "sixty" not in run("go", "tool", "pprof", "-top", "-tagfocus=process=frames", name).stdout
    )


def test_awkward_names_stay_text(auto):
    auto.record(compile_awkward(), 800)
    assert_split(auto.stacks(), [name.replace(";", ":") for name in AWKWARD])
    assert set(AWKWARD) <= {row["name"] for row in auto.report()["functions"]}
    text = auto("report", "--functions", "--processes", "--threads").stdout
    assert all(name in text for name in AWKWARD) and "\x1b" not in text

    auto("export", "-o", "out.pprof")
    raw = run("go", "tool", "pprof", "-raw", "out.pprof").stdout
    assert all(name in raw for name in AWKWARD)
    assert "</script>" in run("babeltrace2", "ownperf.data").stdout


def test_a_failed_export_loses_nothing(auto, programs):
    auto.record(programs / "split", 100)
    assert ".html, .folded" in auto("export", "-o", "out.txt", status=1).stderr
    assert "-o flame.html" in auto("export", status=2).stderr
    Path("out.html").write_text("previous")
    Path("out.html").chmod(0o666)
    full = auto.under("env", "--ignore-signal=XFSZ", "prlimit", "--fsize=100")
    assert "File too large" in full("export", "-o", "out.html", status=1).stderr
    assert Path("out.html").read_text() == "previous"
    assert sorted(os.listdir()) == ["out.html", "ownperf.data"]


def test_slow_work_shows_progress_on_a_terminal_only(auto, programs):
    auto.record(programs / "split", 100)
    assert auto("report").stderr == ""
    terminal, theirs = pty.openpty()
    slowed = ["strace", "-o", "/dev/null", "-e", "inject=pread64:delay_exit=20000"]
    subprocess.run(
        [*slowed, auto.ownperf, "report"], stdout=subprocess.DEVNULL, stderr=theirs, check=True
    )
    os.close(theirs)
    shown = os.read(terminal, 65536).decode()
    os.close(terminal)
    assert re.search(r"names and lines: \d+%", shown) and shown.endswith("\r\x1b[K")


def test_sampling_on_an_event(perf):
    perf.record(
        "/usr/bin/python3",
        "-c",
        "for i in range(40): b'x' * (40 << 20)",
        flags=["-e", " Page-Faults "],
    )
    report = perf.report()
    assert (report["unit"], report["uncovered_seconds"]) == ("count", None)
    assert report["samples"] > 20 and sum(perf.stacks(rows=True).values()) == report["weight"]
    assert "page-faults" in perf("record", "-e", "page-fault", "true", status=125).stderr


def test_doctor(auto, programs):
    lines = auto.under(programs / "deny", "perf_event_open")("doctor").stdout
    assert re.search(r"^no +perf engine .*seccomp.*\n +fix: .*--cap-add PERFMON", lines, re.M)
    assert re.search(r"^ok +timer engine .* \d+ Hz", lines, re.M)


def test_doctor_finds_small_rings(perf):
    lines = perf.under("prlimit", "--memlock=0")("doctor").stdout
    assert re.search(r"^limited +perf rings .*\n +fix: ulimit -l", lines, re.M)
