"""A program closes all descriptors, opens files of its own, and goes on being measured."""
import re
import subprocess
from pathlib import Path

import pytest
from support import UNPRIVILEGED
from support.profiler import perf_allowed, wait_until

CLOSED = "the program closed ownperf's descriptors"


def work_ms(output):
    return int(re.search(r"work: (\d+)", output)[1])


@pytest.mark.parametrize("kind", ["", "+wall"])
def test_a_profile_goes_on(steps, engine, kind):
    output = steps(f"label profile={engine}{kind} close-all label work stop-profile check-files",
                   UNPRIVILEGED)
    assert "profile: ok" in output and work_ms(output) > 80


def test_continuous_mode_goes_on(steps):
    output = steps("profile=continuous close-all work stop-profile check-files", UNPRIVILEGED)
    assert "profile: ok" in output


@pytest.mark.parametrize("start", ["start", "start=timer", "spawn", "attach"])
def test_a_recording_goes_on(steps, tool, ownperf, start):
    if start == "attach" and not perf_allowed(ownperf):
        pytest.skip("perf events are denied here")
    assert "stop: ok" in steps(f"{start} close-all thread rest stop check-files")
    report = tool.report()
    assert report["complete"] and report["events"] == (50 if "start" in start else 0)


def test_the_environments_recording_takes_no_descriptor(steps, tool, traced):
    assert "descriptors: 3" in steps("childs-descriptors close-all thread check-files", env=traced)
    assert tool.report()["events"] == 50


@pytest.mark.parametrize("denied, first", [("nothing", ""), ("close_range", ""),
                                           ("nothing", "one-table")])
@pytest.mark.parametrize("start", ["profile", "start=timer"])
def test_a_forked_child_has_none(steps, programs, start, denied, first):
    output = steps(f"{first} {start} work childs-descriptors", [programs / "deny", denied])
    assert "descriptors: 3" in output


@pytest.mark.parametrize("kind", ["", "+wall"])
def test_a_profile_goes_on_where_close_range_is_denied(steps, programs, kind):
    output = steps(f"profile=timer{kind} close-all work stop-profile check-files",
                   [*UNPRIVILEGED, programs / "deny", "close_range"])
    assert "profile: ok" in output and work_ms(output) > 80


def test_without_a_table_of_its_own_a_profile_ends_with_the_cause(steps, engine):
    output = steps(f"one-table profile={engine} work rest close-all stop-profile check-files",
                   UNPRIVILEGED)
    assert CLOSED in output and work_ms(output) > 80


def test_without_a_table_of_its_own_tracing_goes_on(steps, tool):
    output = steps("one-table start=timer rest close-all rest thread stop check-files")
    report = tool.report()
    assert CLOSED in output and report["complete"] and report["events"] == 60
    assert "sampling ended early" in " ".join(report["summary"])


@pytest.mark.parametrize("first", [[], ["one-table"]])
def test_attaching_goes_on_where_close_range_is_denied(program, programs, tool, first):
    command = [programs / "deny", "close_range", program, *first, "attachable", "exec",
               "close-all", "await-input", "check-files"]
    with subprocess.Popen(command, stdin=subprocess.PIPE) as process:
        wait_until(lambda: Path("own-39").exists())
        wait_until(lambda: tool("record", "--engine", "timer", "-d", "10ms", "-p", process.pid,
                                status=None).returncode == 0)
    assert process.returncode == 0


@pytest.mark.parametrize("words", ["callback profile", "profile callback"])
def test_a_runtimes_callback_has_the_programs_descriptors(steps, words):
    assert steps(f"{words} await-ticks stop-profile", UNPRIVILEGED).startswith("tick\n")


@pytest.mark.parametrize("words", ["function label close-all start=timer interpret stop",
                                   "start=timer function label close-all interpret stop"])
def test_labels_and_functions_outlast_their_descriptor(steps, tool, words):
    steps(f"{words} check-files")
    stacks = tool("export", "--label", "key=value", "-o", "out.folded")
    assert "scripted;work" in Path("out.folded").read_text(), stacks.stderr


@pytest.mark.parametrize("denied", ["nothing", "close_range"])
def test_dup2_over_every_number(steps, programs, tool, denied):
    output = steps("start=timer+metrics profile label cover-all work thread metrics stop-profile "
                   "stop check-files", [programs / "deny", denied])
    assert "profile: ok" in output and "stop: ok" in output and tool.report()["complete"]
