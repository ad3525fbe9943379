"""`ownperf compare` and `stat -r`, live. The programs burn set amounts of CPU time."""
import json
import os
import pty
import signal
import subprocess
from pathlib import Path

import pytest
from support import run
from support.profiler import wait_until
from support.sanitizers import SANITIZED

QUICK = ["--warmup", 0, "-F", 0]


@pytest.fixture(autouse=True)
def leaves_nothing_behind(scratch, monkeypatch):
    folder = scratch / "temporary"
    folder.mkdir()
    folder.chmod(0o777)
    monkeypatch.setenv("TMPDIR", str(folder))
    yield
    assert not list(folder.iterdir())


def test_a_slower_function_is_found_and_named(user, built):
    work = built / "tests/gate/work"
    result = user("compare", "--together", "--threshold", 5, "--json", "-o", "out.html", "-o",
                  "out.md", "-o", "out.folded", f"{work} 10 20", f"{work} 40 20 16", status=1)
    report = json.loads(result.stdout)
    cpu, memory = report["totals"]["cpu"], report["totals"]["peak_memory"]
    assert report["old"]["runs"] >= 12 and "elapsed" not in report["totals"]
    assert cpu["low_percent"] > 5 and cpu["new"] - cpu["old"] > 28e6
    assert memory["old"] < 8 << 20 or SANITIZED
    assert memory["new"] > 16 << 20 and not memory["regression"]
    first = report["functions"][0]
    assert (first["name"], first["self"]["verdict"]) == ("encode", "slower")
    second = report["functions"][1]["self"]
    assert second["old"] != second["new"], "a mere caller comes before functions that changed"
    assert "`encode`" in Path("out.md").read_text() and "encode" in Path("out.html").read_text()
    assert str(work) not in Path("out.md").read_text() + Path("out.html").read_text()


def test_a_faster_program_passes_without_perf_events(user, programs, built):
    work = built / "tests/gate/work"
    result = user.under(programs / "deny", "perf_event_open")(
        "compare", "--together", "--threshold", 50, f"{work} 20 0", f"{work} 10 0")
    assert "(timer engine)" in result.stdout and "No regression of 50 %" in result.stdout
    assert result.stderr.count("ownperf:") == 1


def test_added_sleep_is_a_regression(user):
    report = json.loads(user("compare", *QUICK, "-r", 8, "--threshold", 5, "--json", "true",
                             "sleep 0.2", status=1).stdout)
    assert report["totals"]["elapsed"]["regression"]


def test_work_that_nobody_waits_for_counts(user, built):
    report = json.loads(user("compare", *QUICK, "-r", 2, "--json", "true",
                             f"({built}/tests/gate/work 50 0 &) | cat; sleep 0.05").stdout)
    assert report["totals"]["cpu"]["new"] > 50e6


def test_work_that_outlives_the_command_is_not_left_out_in_silence(user):
    os.mkfifo("pipe")
    os.chmod("pipe", 0o666)
    with open(os.open("pipe", os.O_RDWR)):  # its readers live until it is closed
        said = user("compare", *QUICK, "-r", 2, "true", "exec 3<pipe; cat <&3 &").stderr
    assert said.count("left processes running") == 1 and "the new command left" in said


def test_spans_are_compared(user, built):
    service = built / "tests/timeline/service"
    report = json.loads(user("compare", *QUICK, "-r", 2, "--trace", "*", "--json", f"{service} 5",
                             f"{service} 5").stdout)
    assert {s["name"]: s["new"]["count"] for s in report["spans"]}["request"] == 10


def test_what_cannot_be_told_is_no_pass(user):
    said = user("compare", *QUICK, "-d", "1us", "--threshold", 999, "true", "true", status=3).stdout
    assert "Unclear: after 1 pair," in said and "--together" in said


def test_the_order_of_the_runs(user):
    user("compare", "-F", 0, "-r", 8, "--warmup", 2, "--prepare", "printf p >>log",
         "printf a >>log; cat", "printf b >>log; echo noise", input="not for the command")
    log = Path("log").read_text()
    pairs = [log[i:i + 4] for i in range(0, len(log), 4)]
    assert pairs[:2] == ["papb"] * 2 and sorted(pairs[2:]) == ["papb"] * 4 + ["pbpa"] * 4


def test_together_is_at_once_and_on_one_cpu(user):
    cpus = "grep Cpus_allowed_list /proc/self/status"
    user("compare", *QUICK, "-r", 2, "--together", "--prepare", "rm -f pipe; mkfifo pipe",
         f"{cpus} >pipe", f"cat pipe >>log; {cpus} >>log")
    lists = [line.split()[1] for line in Path("log").read_text().splitlines()]
    assert lists[0] == lists[1] and lists[2] == lists[3] and lists[0].isdigit()


@pytest.mark.parametrize("arguments, status, said", [
    (["true", "echo why; echo so >&2; exit 7"], 7, "new command failed with status 7"),
    (["--threshold", 5, "echo why; echo so >&2; false", "true"], 2, "old command failed"),
    (["--prepare", "echo why; echo so; exit 9", "true", "true"], 9, "preparing command failed"),
    (["true", "seq 9999; echo why; echo so; kill -USR1 $$"], -signal.SIGUSR1, "ended with")])
def test_a_command_that_fails_ends_it(user, arguments, status, said):
    result = user("compare", *arguments, status=status)
    assert said in result.stderr and result.stderr.endswith("why\nso\n") and not result.stdout


@pytest.mark.parametrize("arguments, said", [
    (["true"], "two commands"), (["true", " "], "is empty"),
    (["-r", 1, "true", "true"], "--runs takes"), (["-r", 2, "-d", 1, "true", "true"], "not both"),
    (["-o", "out.png", "touch ran", "true"], ".html or .folded"),
    (["-o", "absent/out.md", "touch ran", "true"], "cannot write absent/out.md: No such")])
def test_mistakes_are_refused_before_any_run(user, arguments, said):
    assert said in user("compare", *arguments, status=2).stderr and not Path("ran").exists()


@pytest.mark.parametrize("closed", ["<&-", "<&- >&-", "<&- >&- 2>&-"])
def test_the_commands_have_their_streams_though_ours_are_closed(user, closed):
    user.under("sh", "-c", f'exec "$@" {closed}', "sh")(
        "compare", *QUICK, "-r", 2, "-o", "out.json", "cat && echo out", "echo error >&2")
    assert json.loads(Path("out.json").read_text())["new"]["runs"] == 2


def test_a_signal_ends_the_command_too(ownperf):
    words = [ownperf, "compare", "true", "echo $$ >pid.new; mv pid.new pid; exec sleep 100"]
    with subprocess.Popen(words) as compare:
        wait_until(Path("pid").exists)
        compare.terminate()
    assert compare.returncode == -signal.SIGTERM
    assert not Path("/proc", Path("pid").read_text().strip()).exists()


def test_a_terminal_shows_progress_and_ctrl_c_the_figures_so_far(ownperf):
    ours, theirs = pty.openpty()
    words = ["setsid", "-c", ownperf, "compare", "-F", "0", "-r", "100000", "true", "true"]
    with subprocess.Popen(words, stdin=theirs, stderr=theirs, stdout=subprocess.PIPE) as compare:
        shown = b""
        while b"comparing: 2 pairs" not in shown:
            shown += os.read(ours, 4096)
        os.write(ours, b"\x03")
        assert b"elapsed time" in compare.stdout.read()
    assert compare.returncode == -signal.SIGINT
    os.close(ours)
    os.close(theirs)


def test_stat_repeats_a_command(user, built):
    script = f"echo >>runs; exec {built}/tests/gate/work $((20 * $(wc -l <runs))) 0"
    report = json.loads(user("stat", "-r", 3, "--json", "-e", "task-clock", "sh", "-c",
                             script).stderr)
    [clock] = report["events"]
    assert report["runs"] == 3 and report["spread"]["least"] <= report["seconds"]
    assert clock["spread"]["least"] < clock["value"] < clock["spread"]["most"]
    assert clock["spread"]["deviation"] == pytest.approx(
        (clock["spread"]["most"] - clock["spread"]["least"]) / 2, rel=0.16)
    assert "Means of 2 runs" in user("stat", "-r", 2, "true").stderr
    assert "not with -I" in user("stat", "-r", 2, "-I", 10, "true", status=125).stderr


def test_stat_gives_every_run_the_same_start_and_stops_at_a_failure(ownperf):
    script = "grep -h '^Sig[IB]\\|open files' /proc/self/status /proc/self/limits"
    limited = ["prlimit", "--nofile=100:"]
    assert run(*limited, ownperf, "stat", "-r", 3, "sh", "-c", script).stdout == 3 * run(
        *limited, "sh", "-c", script).stdout
    result = run(ownperf, "stat", "-r", 9, "sh", "-c", "echo >>runs; [ $(wc -l <runs) != 2 ]",
                 status=1)
    assert "Means of 2 runs" in result.stderr
