"""`ownperf top`, on a pseudo-terminal and without one. On a terminal it must always be given a
target, since it would otherwise sample the whole machine."""
import contextlib
import json
import os
import re
import signal
from pathlib import Path

import pytest
from support import ROOT, UNPRIVILEGED, run
from support.profiler import AWKWARD, compile_awkward, wait_until
from support.serving import read_line
from support.terminal import DOWN, END, ENTER, ESCAPE, TAKES_SCREEN, UP, Terminal

FAST = ["-I", "100ms", "-F", "999"]
COLOUR = re.compile(rb"\x1b\[[\d;]*3[0-7]m")


@pytest.fixture(scope="module")
def busy(built):
    run("cc", "-O2", "-D_GNU_SOURCE", "-pthread", f"-I{ROOT}/tests",
        Path(__file__).with_name("busy.c"), "-o", built / "busy")
    return built / "busy"


@pytest.fixture
def terminal(scratch):
    with contextlib.ExitStack() as stack:
        yield lambda *command, **options: stack.enter_context(
            contextlib.closing(Terminal(*command, **options)))


@pytest.fixture
def watch(terminal, ownperf, busy):
    """Starts `top` on the busy program, and waits until that has been seen in all its functions."""
    def started(*options, **settings):
        t = terminal(*UNPRIVILEGED, ownperf, "top", *FAST, *options, "--", busy, **settings)
        t.pid = int(t.see(r"^> running as (\d+)\n.*q quit")[1])
        t.press("b", "by program")
        t.see(r"100.0% .* busy$")
        t.press("bbb", "by function")
        return t

    return started


def figures(t, name):
    """The self and total percentages of a function's row."""
    found = t.see(rf"^ *([\d.]+)% +[\d.]+ s +([\d.]+)% +[\d.]+ s .* {name}$")
    return float(found[1]), float(found[2])


def open_function(t, name):
    t.press(f"/{name}{ENTER}", rf'matching "{name}"\n.*\n.* {name}$')
    t.press(ENTER, rf"by caller and callee.*\n.*\n.* {name}$")


def settle(t):
    """Waits until a paused screen is drawn whole, which it is before the next key is read."""
    t.press("?", "Any key goes back")
    t.press("x", "q quit")
    t.press("/", "^Filter: _")
    t.press(ENTER, "q quit")


def test_functions_and_their_callers_and_callees(watch):
    t = watch("--window", "60s", lines=60)
    t.see(r" \d{3,} samples")
    for name in ("heavy", "light", "aside"):
        figures(t, name)
    t.press("p", "paused")
    settle(t)
    heavy, light, outer = (figures(t, name) for name in ("heavy", "light", "outer"))
    assert heavy[0] > light[0] > 0 and heavy[1] >= heavy[0]
    assert outer[1] == pytest.approx(outer[0] + heavy[1] + light[1], abs=0.21)

    open_function(t, "outer")
    t.see(r"is called from\n.* main\n.* calls\n.* heavy\n.* light$")
    settle(t)
    assert (figures(t, "heavy"), figures(t, "main")[1]) == (heavy, outer[1])
    t.press(DOWN * 3 + UP + ENTER, r"function\n.* heavy\n.*is called from\n.* outer$")
    t.press(ESCAPE, r"function\n.* outer\n")
    t.press(ESCAPE, 'by function, matching "outer"')
    t.press(ESCAPE, r"by function$")
    t.press("t", r"sorted by total\n.*\n.* (_start|main|outer|__libc_start\w+)$")


def test_processes_and_threads(watch):
    t = watch("--window", "60s")
    t.press("bb", rf"by process\n.*PID.*\n100.0% .* {t.pid}  busy$")
    t.press("b", r"by thread\n.*\n.* busy  \(busy\)\n.* side  \(busy\)$")
    t.press("/ SIDE " + ENTER, r'matching "SIDE"\n.*\n.* side ')
    t.press(ENTER, r"by function in thread \d+ side")
    figures(t, "aside")
    t.press("/heavy", "No row matches")


def test_measures(watch):
    t = watch("--wall", "--window", "60s")
    t.press("/nap" + ENTER, '^wall by function, matching "nap"')
    t.press("m", "^cpu by function")
    t.press("m", "^off_cpu by function")
    t.until(lambda: figures(t, "nap")[1] > 0)
    t.press(ESCAPE, r"\[off-cpu\]$")


def test_without_waits_there_is_one_measure(watch):
    watch().press("m", "Start with --wall")


def test_a_paused_screen_stands_still_and_saves(watch, ownperf):
    t = watch()
    figures(t, "heavy")
    t.press("p", "paused")
    settle(t)
    before = t.text()

    def save():
        name = t.press("s", r"ownperf report (top-\S+\.data)")[1]
        settle(t)
        return json.loads(run(ownperf, "report", "--json", "--no-debug-info", name).stdout)

    first = save()
    assert first["complete"] and "heavy" in {row["name"] for row in first["functions"]}
    wait_until(lambda: save()["elapsed_seconds"] > first["elapsed_seconds"] + 0.2)
    assert t.text() == before
    t.press("p", "^ownperf top: ")
    t.until(lambda: t.text().splitlines()[1] != before.splitlines()[1])


def test_a_failure_to_save_is_shown(watch, scratch):
    t = watch()
    scratch.chmod(0o555)
    t.press("s", "^Not saved: ")
    scratch.chmod(0o777)


def test_it_follows_the_size(watch):
    t = watch("--window", "60s", LINES="24", COLUMNS="80")
    figures(t, "aside")
    t.press("p", "paused")
    for lines, columns in [(40, 120), (1, 1), (50, 200), (8, 30), (9, 100)]:
        t.screen.reset()
        t.resize(lines, columns)
        t.until(lambda: lines == 1 or t.text().split("\n")[-1].startswith("Enter open"))
    t.press(END, r"function\n +0\.0%")
    t.press("q")
    assert t.end() == 0


@pytest.mark.parametrize("no_color", ["", "1"])
def test_no_color(watch, no_color):
    assert bool(COLOUR.search(watch(NO_COLOR=no_color).written)) != bool(no_color)


@pytest.mark.parametrize("how, status", [
    ("q", 0), ("\x03", -signal.SIGINT), (signal.SIGTERM, -signal.SIGTERM),
    (signal.SIGHUP, -signal.SIGHUP), (signal.SIGUSR1, 7), (signal.SIGABRT, -signal.SIGABRT),
    (signal.SIGXCPU, -signal.SIGXCPU)])
def test_the_terminal_is_restored(watch, how, status):
    """SIGUSR1 is passed on, and makes the program exit."""
    t = watch()
    t.press(how) if isinstance(how, str) else t.process.send_signal(how)
    assert t.end() == status and t.is_restored()
    if how not in (signal.SIGABRT, signal.SIGXCPU):
        assert not Path(f"/proc/{t.pid}").exists()
        assert t.written.rindex(b"running as") > t.written.rindex(b"\x1b[?47l")
    if status == 7:
        t.see(r"cpu by function\n +self.*\n.*%")


def test_it_can_be_suspended(terminal, ownperf, busy):
    t = terminal(*UNPRIVILEGED, "bash", "--norc", "--noediting", "-i", PS1="ready ", HISTFILE="")
    t.press(f"{ownperf} top -I 100ms -- {busy}\n", " heavy$")
    t.press("\x1a", "Stopped")
    assert t.is_restored()
    t.press("fg\n", "q quit")
    t.press("b", "by program")
    t.press("q")
    t.until(t.is_restored)
    t.press("exit\n")
    assert t.end() == 0


def test_the_command_is_kept_off_the_screen(terminal, ownperf):
    t = terminal(ownperf, "top", *FAST, "--", "sh", "-c",
                 r"cat; seq 300000; printf 'the \033[2J end\n' >&2; exec sleep 600")
    t.see(r"^> the \?\[2J end$")
    assert b"299999" not in t.written
    t.stream.feed = lambda data: None  # which would take long
    t.press("q")
    assert t.end() == 0
    assert b"bytes of the command's output are gone" in t.written
    assert b"\r\n299999\r\n300000\r\nthe " in t.written


def test_a_child_that_outlives_the_command_can_still_write(terminal, ownperf):
    os.mkfifo("go")
    t = terminal("sh", "-c", '"$@"; echo > go; sleep 600', "sh", ownperf, "top", *FAST, "--",
                 "sh", "-c", "(cat go; echo late; echo and unharmed) &")
    t.see("^and unharmed")


def test_a_command_that_will_not_end_is_waited_for(terminal, ownperf):
    t = terminal(ownperf, "top", *FAST, "--", "sh", "-c",
                 "trap '' TERM; echo ready; exec sleep 600")
    t.see("^> ready")
    t.press("q", "the program runs on")
    t.press("\x03")
    assert t.end() == -signal.SIGINT and t.is_restored()


def test_names_stay_text(terminal, ownperf):
    t = terminal(ownperf, "top", *FAST, "--", compile_awkward(), 600000, columns=120)
    t.see(re.escape(AWKWARD[0]))
    assert b"<b>\x1b[31m" not in t.written


def test_a_process_runs_on_afterwards(terminal, ownperf, perf, start, busy):
    program = start(busy).process
    read_line(program.stdout)
    t = terminal(ownperf, "top", *FAST, "-p", program.pid)
    t.see(rf"^ownperf top: process {program.pid}\n(?s:.*) heavy$")
    t.press("q")
    assert t.end() == 0 and t.is_restored() and program.poll() is None


def test_a_cgroup_by_unit(terminal, ownperf, cgroup, start, busy):
    for name in ("a.service", f"docker-{'1f' * 32}.scope"):
        read_line(start(*cgroup.child(name).enter(), busy).process.stdout)
    t = terminal(ownperf, "top", *FAST, "--cgroup", cgroup.name, "--by", "unit", "--window", "60s")
    t.see(r" 1f1f1f1f1f1f ")
    t.press("/a.service" + ENTER, r'matching "a.service"\n.*\n.* a\.service$')
    t.press(ENTER, r"in unit a.service\n(?s:.*) heavy$")


def test_metrics_by_unit(ownperf, cgroup, start, busy):
    scope = f"docker-{'1f' * 32}.scope"
    for name in ("a.service", scope):
        read_line(start(*cgroup.child(name).enter(), busy).process.stdout)
    served = start(ownperf, "serve", "--listen", "0", "--cgroup", cgroup.name).listening()
    name = "unit_cpu_seconds_total"
    metrics = served.metrics(lambda m: m(name, unit="a.service", container="")
                             and "1f" * 32 in m.labels(name, "container"))
    assert metrics.labels("info", "program") == {f"the cgroup {cgroup.name}"}
    assert sum(value for (found, _), value in metrics.items() if found.endswith(name)) <= (
        metrics("sampled_cpu_seconds_total") + 1e-6)


@pytest.mark.timing
def test_plain_tables_add_up_to_the_whole(ownperf, programs, scratch):
    result = run(*UNPRIVILEGED, ownperf, "top", "-I", "200", "-F", "999", "--", programs / "split",
                 600, 3, status=3)
    assert "\x1b" not in result.stdout and "done\n" in result.stdout
    assert result.stdout.count("cpu by function") >= 2
    totals = [sum(map(float, re.findall(rf"([\d.]+) s +split +{name}$", result.stdout, re.M)))
              for name in ("sixty", "thirty", "ten")]
    assert [total / sum(totals) for total in totals] == pytest.approx([0.6, 0.3, 0.1], abs=0.08)


@pytest.mark.parametrize("options, term, said", [
    (["--plain"], "rxvt", ""), ([], "dumb", ""), ([], "no-such", "does not know TERM=no-such")])
def test_plain_tables_on_a_terminal(terminal, ownperf, busy, options, term, said):
    t = terminal(ownperf, "top", *FAST, "--by", "Thread", "-n", 1, *options, "--", busy, TERM=term)
    t.see(r"cpu by thread\n.*TID.*\n.*\(busy\)\n\n")
    t.press("\x03")
    assert t.end() == -signal.SIGINT and TAKES_SCREEN not in t.written
    assert said.encode() in t.written and b"running as" in t.written


def test_it_stops_when_its_reader_does(ownperf, perf, start, busy):
    top = start(ownperf, "top", *FAST, "-p", start(busy).process.pid).process
    assert "CPUs busy" in read_line(top.stdout)
    top.stdout.close()
    assert top.wait(60) == 1


@pytest.mark.parametrize("words, status, said", [
    ([], 125, "without a terminal, say what to show"),
    (["-p", os.getpid(), "true"], 125, "not both"),
    (["--by", "colour", "true"], 125, "function, program, process, thread or unit"),
    (["--by", "unit", "true"], 125, "needs --cgroup"),
    (["--measure", "bytes", "true"], 125, "cpu, off_cpu or wall"),
    (["-I", "1", "true"], 125, "from 100ms to 60s"), (["--window", "1h", "true"], 125, "60s"),
    (["-F", "0", "true"], 125, "above zero"), (["./absent"], 127, "absent")],
    ids=lambda value: value if isinstance(value, str) else "")
def test_refusals(ownperf, scratch, words, status, said):
    assert said in run(ownperf, "top", *words, status=status).stderr
