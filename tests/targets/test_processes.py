"""-p: lists, names, and descendants."""
import json
import os
import shutil
import signal
import uuid
from pathlib import Path

import pytest
from support import UNPRIVILEGED, run
from support.profiler import needs_root, processes_in, wait_until
from support.serving import CLEAN, PATIENCE


def sampled(perf):
    return {row["pid"] for row in processes_in(perf.report()) if row["samples"]}


def unique_copy(program):
    """Under a name that no other process of the machine has."""
    return shutil.copy(program, os.path.abspath("Ab" + uuid.uuid4().hex[:12]))


def test_running_and_future_children_are_sampled_and_counted_from_now(
        perf, start, family, recording):
    parent = start(*UNPRIVILEGED, family).started()
    parent.ask("waiter")
    parent.ask("work 300")
    early = parent.ask("waiter")
    with recording("-p", parent.pid, prefix=UNPRIVILEGED):
        late = parent.ask("waiter")
        parent.ask("work 200")
    assert sampled(perf) >= {early, late}
    assert perf.stacks().share("main", "child_work") > 90
    report = perf.report()
    assert report["cpu_seconds"] == pytest.approx(0.4, abs=0.08)
    assert {row["parent"] for row in processes_in(report)} == {0, parent.pid}


def test_no_child_is_missed_or_doubled_while_attaching(perf, start, family, recording):
    parent = start(*UNPRIVILEGED, family).started()
    parent.ask("breed")
    with recording("-p", parent.pid, "--engine", "perf", prefix=UNPRIVILEGED, stack="2K"):
        count = parent.ask("work 8")
    rows = [row for row in processes_in(perf.report()) if row["pid"] != parent.pid]
    assert len(rows) == count and all(row["samples"] for row in rows)
    assert sum(perf.stacks().values()) < 1.3 * 8 * count


def test_no_children(perf, start, family, recording):
    parent = start(family).started()
    parent.ask("waiter")
    with recording("-p", parent.pid, "--no-children"):
        parent.ask("waiter")
        parent.ask("work 150")
        parent.ask("burn 100")
    report = perf.report()
    assert [row["pid"] for row in processes_in(report)] == [parent.pid]
    assert report["cpu_seconds"] == pytest.approx(0.1, abs=0.05)


@pytest.mark.parametrize("form", ["{0},{1}", " {0} {1}\r\n", "{0}\n{1}\n{0}", "{0}|{1}"])
def test_a_list_lasts_until_its_last_process_ends(perf, start, family, ownperf, form):
    both = [start(family).started() for _ in range(2)]
    lists = form.format(*(each.pid for each in both)).split("|")
    recorder = start(ownperf, "record", *(word for each in lists for word in ("-p", each)))
    recorder.hear("Ctrl-C")
    for each in both:
        each.ask("burn 30")
        each.process.stdin.close()
        each.process.wait(PATIENCE)
    assert recorder.process.wait(PATIENCE) == 0
    assert sampled(perf) == {each.pid for each in both}


def test_a_name_means_one_family_or_lists_the_candidates(perf, start, family, recording):
    program = unique_copy(family)
    name = os.path.basename(program)
    assert f'no process named "{name}"' in perf("record", "-p", name, status=125).stderr
    first = start(program).started()
    child = first.ask("waiter")
    with recording("-p", f" {name.upper()} "):
        first.ask("work 30")
    assert child in sampled(perf)

    second = start(program).started()
    for verb in "record", "stat":
        said = perf(verb, "-p", name, status=125).stderr
        assert all(f"{each.pid}  {program[:40]}" in said for each in (first, second)), said


@pytest.mark.parametrize("verb", ["record", "stat"])
@pytest.mark.parametrize("flags, message", [
    (["-p", " , "], "the list of processes is empty"),
    (["-p", "99999999999999999999999"], "there is no process 9999"),
    (["-p", "0"], "there is no process 0"),
    (["--no-children", "--", "true"], "--no-children goes with -p"),
    (["-p", "0", "--cgroup", "/absent-cgroup"], "give only one of -p, --cgroup and -a"),
    (["--cgroup", "/absent-cgroup", "--", "true"], "a command or"),
])
def test_refusals(ownperf, scratch, verb, flags, message):
    assert message in run(ownperf, verb, *flags, status=125).stderr


@pytest.fixture
def listens(built):
    """The environment of a program that lets ownperf attach without perf events."""
    return {**CLEAN, "OWNPERF_ATTACH": "1", "LD_PRELOAD": str(built / "libownperf-core.so.0")}


def wait_until_reached(pid, name="family"):
    """A process that ownperf has reached has a timer."""
    folder = Path(f"/proc/{pid}")
    wait_until(lambda: (folder / "comm").read_text() == name + "\n"
               and (folder / "timers").read_text())


@pytest.mark.parametrize("engine", ["auto", "paced"])
def test_without_perf_events_later_children_are_reached(
        perf, start, family, recording, programs, listens, engine):
    shutil.copy(family, "other")
    parent = start(family, env=listens).started()
    with recording("-p", parent.pid, "--engine", engine,
                   prefix=[programs / "deny", "perf_event_open"]):
        forked, executed = parent.ask("waiter"), parent.ask("exec ./other")
        wait_until_reached(forked)
        wait_until_reached(executed, "other")
        parent.ask("work 200")
    report = perf.report()
    rows = {row["pid"]: row for row in processes_in(report)}
    assert {pid: (row["name"], row["parent"]) for pid, row in rows.items()} == {
        parent.pid: ("family", 0), forked: ("family", parent.pid), executed: ("other", parent.pid)}
    for pid in forked, executed:
        assert perf.stacks("--process", pid).share("main", "child_work") > 80
    assert not report["unsampled"]
    assert report["cpu_seconds"] == pytest.approx(0.4, abs=0.08)


def test_without_perf_events_an_exec_is_followed_and_children_can_be_left_out(
        perf, start, family, recording, listens):
    shutil.copy(family, "other")
    parent = start(family, env=listens).started()
    with recording("-p", parent.pid, "--no-children", "--engine", "timer"):
        parent.ask("become ./other")
        wait_until_reached(parent.pid, "other")
        parent.ask("waiter")
        parent.ask("burn 200")
    report = perf.report()
    assert [row["name"] for row in processes_in(report)] == ["family", "other"]
    assert perf.stacks("--process", "other").share("main", "parent_work") > 80
    assert not report["unsampled"]


def test_without_perf_events_later_children_that_cannot_be_reached_are_named(
        perf, start, family, recording, listens):
    """One that is stopped must not hold up the sampling of the others."""
    shutil.copy(family, "deaf")
    Path("plain").write_text('#!/bin/sh\nOWNPERF_ATTACH=0 exec ./deaf "$@"\n')
    Path("plain").chmod(0o755)
    parent = start(family, env=listens).started()
    with recording("-p", parent.pid, "--engine", "timer") as recorder:
        os.kill(recorder.process.pid, signal.SIGSTOP)
        stopped, deaf = parent.ask("waiter"), parent.ask("exec ./plain")
        wait_until(lambda: f"-{stopped}\n" in Path("/proc/net/unix").read_text()
                   and Path(f"/proc/{deaf}/comm").read_text() == "deaf\n")
        os.kill(stopped, signal.SIGSTOP)
        wait_until(lambda: all("\tT " in status.read_text()
                               for status in Path(f"/proc/{stopped}/task").glob("*/status")))
        os.kill(recorder.process.pid, signal.SIGCONT)
        later = parent.ask("waiter")
        wait_until_reached(later)
    assert {row["pid"] for row in perf.report()["unsampled"]} == {stopped, deaf}
    assert f"Not sampled: deaf (process {deaf})" in recorder.said


def test_without_perf_events_it_reaches_those_that_listen_and_names_the_rest(
        perf, start, family, recording, programs, listens):
    deaf = start(family).started()
    shell = start("sh", "-c", '"$@"; :', "sh", "env", *map("=".join, listens.items()), family)
    child, other = shell.started(), start(family, env=listens).started()
    with recording("-p", f"{deaf.pid},{shell.process.pid},{other.pid}",
                   prefix=[programs / "deny", "perf_event_open"]) as recorder:
        for each in deaf, child, other:
            each.ask("burn 200")
    assert f"not sampled: {deaf.pid} (family), {shell.process.pid} (sh)" in recorder.said
    assert {row["pid"] for row in perf.report()["unsampled"]} == {deaf.pid, shell.process.pid}
    for each in child, other:
        assert perf.stacks("--process", each.pid).share("main", "parent_work") > 80
    assert perf.report()["cpu_seconds"] == pytest.approx(0.6, abs=0.1)


@needs_root
def test_a_descendant_of_another_user_is_named(perf, start, family, recording):
    script = '"$0" <&3 & exec "$@" sleep 600'
    parent = start("sh", "-c", "exec 3<&0; " + script, family, *UNPRIVILEGED).started()
    pid = parent.process.pid
    wait_until(lambda: open(f"/proc/{pid}/comm").read() == "sleep\n")
    with recording("-p", pid, prefix=UNPRIVILEGED) as recorder:
        pass
    assert f"not sampled: {parent.pid} (family). For each, it is another user's" in recorder.said


@pytest.mark.parametrize("denied", [False, True])
@pytest.mark.parametrize("flags, seconds", [([], 0.5), (["--no-children"], 0.2)])
def test_stat_takes_the_same_processes(perf, start, family, programs, denied, flags, seconds):
    both = [start(family).started() for _ in range(2)]
    both[0].ask("waiter")
    prefix = [programs / "deny", "perf_event_open"] if denied else []
    counter = start(*prefix, perf.ownperf, "stat", "--json", "-I", 10, "-e", "task-clock", *flags,
                    "-p", both[0].pid, "-p", both[1].pid)
    lines = [counter.process.stdout.readline()]
    both[0].ask("waiter")
    both[0].ask("work 150")
    for each in both:
        each.ask("burn 100")
    counter.process.terminate()
    lines += counter.process.stdout.read().splitlines()
    total = sum(json.loads(line)["events"][0]["value"] for line in lines)
    assert total / 1e9 == pytest.approx(seconds, abs=0.09)


def test_a_changed_title_is_recorded(perf, start, family, recording):
    server = start(family, "room" * 10).started()
    server.ask("title server: starting")
    with recording("-p", server.pid):
        server.ask("title server: ready")
        server.ask("burn 20")
    assert [row["title"] for row in processes_in(perf.report())] == ["server: ready"]
