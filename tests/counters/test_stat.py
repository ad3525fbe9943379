"""`ownperf stat` and `ownperf list`."""
import json
import os
import signal
import subprocess

import pytest
from support import UNPRIVILEGED, run

EVENTS = "task-clock,context-switches,page-faults"


@pytest.fixture(params=["own", "unprivileged", "denied"])
def prefix(request, programs):
    return {"own": [], "unprivileged": UNPRIVILEGED,
            "denied": [programs / "deny", "perf_event_open"]}[request.param]


@pytest.fixture
def busy(built):
    return built / "tests/counters/busy"


def by_name(line):
    return {event["name"]: event for event in json.loads(line)["events"]}


def start(*command, **options):
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True,
                            **options)


def test_counts_threads_and_children(ownperf, busy, prefix):
    result = run(*prefix, ownperf, "stat", "--json", "--", "sh", "-c", f"{busy} 2 1000 20; true")
    assert result.stdout == "ready\n"
    events = by_name(result.stderr)
    assert 3000 <= events["page-faults"]["value"] <= 3600
    assert events["context-switches"]["value"] >= 30
    clock, seconds = events["task-clock"], json.loads(result.stderr)["seconds"]
    assert 50e6 <= clock["value"] <= 3e9 * seconds
    assert clock["ratio"] == {"value": pytest.approx(clock["value"] / 1e9 / seconds),
                              "unit": "CPUs"}
    assert not any(event["gap"] or event["scaled"] for event in events.values())


def test_table(ownperf):
    lines = run(ownperf, "stat", "-e", " Task-Clock", "-e", "faults\r\n", "true").stderr.split("\n")
    assert lines[1].split()[1:3] == ["ms", "Task-Clock"] and lines[1].endswith(" CPUs")
    assert lines[2].split()[1] == "faults" and lines[2].endswith(" per CPU second")
    assert lines[3].endswith("elapsed")


def test_intervals_add_up(ownperf, busy, prefix, scratch):
    run(*prefix, ownperf, "stat", "--json", "-I", "20", "-o", "out", "-e", EVENTS,
        busy, 0, 500, 200)
    lines = (scratch / "out").read_text().splitlines()
    assert len(lines) >= 3
    assert 500 <= sum(by_name(line)["page-faults"]["value"] for line in lines) <= 800
    assert sum(json.loads(line)["seconds"] for line in lines) == pytest.approx(
        json.loads(lines[-1])["time"])


def test_running_process(ownperf, busy, prefix):
    with start(*prefix, busy, "2", "1000", "20") as target:
        assert target.stdout.readline() == "ready\n"
        with start(*prefix, ownperf, "stat", "--json", "-I", "10ms", "-e", EVENTS, "-p",
                   str(target.pid)) as stat:
            lines = [stat.stdout.readline()]
            target.stdin.close()
            lines += stat.stdout.readlines()
    assert stat.returncode == 0
    assert 3000 <= sum(by_name(line)["page-faults"]["value"] for line in lines) <= 3200
    switches = [by_name(line)["context-switches"] for line in lines]
    assert sum(event["value"] for event in switches) >= 30 or (
        switches[-1]["gap"] and "short-lived threads" in switches[-1]["note"])


def test_watching_ends_at_an_interrupt_or_a_duration(ownperf):
    with start(ownperf, "stat", "--json", "-I", "10", "-p", str(os.getpid())) as stat:
        stat.stdout.readline()
        stat.send_signal(signal.SIGINT)
        assert "task-clock" in by_name(stat.stdout.readlines()[-1])
    assert stat.returncode == 0
    assert json.loads(run(ownperf, "stat", "--json", "-d", "50ms", "-p", os.getpid()).stdout)[
        "time"] >= 0.05


def test_a_signal_is_passed_to_the_command(ownperf, busy):
    with start(ownperf, "stat", busy, "0", "1", "1", stderr=subprocess.PIPE) as stat:
        stat.stdout.readline()
        stat.terminate()
        assert "task-clock" in stat.stderr.read()
    assert stat.returncode == -signal.SIGTERM


def test_the_command_is_left_alone(ownperf):
    script = "cat; grep -E '^Sig(Blk|Ign)' /proc/self/status; ulimit -n; ls /proc/self/fd; exit 7"
    plain = run("sh", "-c", script, input="text\n", status=7)
    assert run(ownperf, "stat", "sh", "-c", script, input="text\n", status=7).stdout == plain.stdout


@pytest.mark.parametrize("arguments, status, message", [
    (["/no/such/command"], 127, "cannot run"),
    (["/dev/null"], 126, "cannot run"),
    ([], 125, "give a command or -p"),
    (["-p", "1", "true"], 125, "not both"),
    (["-p", "2147483647"], 125, "no process 2147483647"),
    (["-p", "absent-7f3a9c"], 125, "no process named"),
    (["-I", "1", "echo"], 125, "10 ms or more"),
    (["-d", "1", "echo"], 125, "goes with -p"),
    (["--jsn", "echo"], 125, "not an option"),
    (["-o", "/no/such/file", "echo"], 125, "cannot write"),
    (["-o", "/dev/full", "true"], 125, "cannot write"),
    (["-e", "", "echo"], 125, "no event is named"),
    (["-e", "cycels", "echo"], 125, 'Did you mean "cycles"?'),
    (["-e", "cs:u", "echo"], 125, "always read 0"),
])
def test_bad_requests(ownperf, arguments, status, message):
    result = run(ownperf, "stat", *arguments, status=status)
    assert message in result.stderr and not result.stdout


def test_no_such_process_without_perf_events(ownperf, programs):
    assert "no process 2147483647" in run(programs / "deny", "perf_event_open", ownperf, "stat",
                                          "-p", 2147483647, status=125).stderr


def test_denials_name_the_way_out(ownperf, programs):
    assert "seccomp" in run(programs / "deny", "perf_event_open", ownperf, "stat", "-e",
                            "migrations", "true", status=125).stderr
    result = run(*UNPRIVILEGED, ownperf, "stat", "--json", "-e", "migrations", "true", status=None)
    assert ("sysctl kernel.perf_event_paranoid=" in result.stderr if result.returncode
            else by_name(result.stderr)["migrations"]["kernel"])


def test_a_name_stays_text(ownperf):
    event = 'software/config=2,name=é "%s"\033[2J/'
    assert list(by_name(run(ownperf, "stat", "--json", "-e", event, "true").stderr)) == [
        'é "%s"?[2J']
    assert "\033" not in run(ownperf, "stat", "-e", event, "true").stderr


def test_list_says_what_is_usable(ownperf, prefix):
    events = {event["name"]: event
              for event in json.loads(run(*prefix, ownperf, "list", "--json").stdout)}
    assert all(events[name]["usable"] for name in EVENTS.split(","))
    assert "always read 0" in events["dummy"]["problem"]
    for name in ("cycles", "cpu-migrations", "L1-dcache-loads", "major-faults"):
        result = run(*prefix, ownperf, "stat", "-e", name, "true", status=None)
        assert (result.returncode == 0) == events[name]["usable"]
        assert (events[name]["problem"] or name) in result.stderr


def test_list_by_pattern(ownperf):
    text = run(ownperf, "list", " M*-FAULTS ").stdout
    assert "minor-faults" in text and "major-faults" in text and "task-clock" not in text
    assert "no event matches" in run(ownperf, "list", "zzzz", status=1).stderr
