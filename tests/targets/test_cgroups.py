"""--cgroup. It shares its code with -a, which reads every process and so runs only in guest.sh."""
import ctypes
import json
import os
import re
import signal
from pathlib import Path

import pytest
from support import UNPRIVILEGED, run, sanitizers
from support.profiler import processes_in
from support.serving import PATIENCE, pprof_top

CONTAINER = "0123456789abcdef" * 4


def labels_in(report):
    return {(row["key"], row["value"]): row["percent"] for row in report["labels"]}


def test_only_the_cgroup_is_sampled_with_labels_and_true_totals(
        perf, cgroup, start, family, recording):
    web, box = cgroup.child("web.service"), cgroup.child(f"docker-{CONTAINER}.scope")
    inside, joining, outside = start(*web.enter(), family), start(family), start(family)
    for each in inside, joining, outside:
        each.started().ask("burn 100")
    with recording("--cgroup", f" {cgroup.name}/ "):
        before = cgroup.cpu_time()
        outside.ask("burn 100")
        inside.ask("burn 300")
        box.add(joining.pid)
        joining.ask("burn 100")
        used = cgroup.cpu_time() - before
    report = perf.report()
    assert {row["pid"] for row in processes_in(report)} == {inside.pid, joining.pid}
    assert report["cpu_seconds"] == pytest.approx(used / 1e9, rel=0.15)
    assert perf.stacks().share("_start", "main", "parent_work") > 95
    assert labels_in(report) == pytest.approx({
        ("cgroup", web.name): 75, ("unit", "web.service"): 75, ("cgroup", box.name): 25,
        ("unit", box.folder.name): 25, ("container", CONTAINER): 25}, abs=8)


def test_a_programs_own_labels_cannot_move_its_time_to_another_unit(perf, cgroup, recording, built):
    web = cgroup.child("web.service")
    with recording("--cgroup", cgroup.name):
        run(*web.enter(), built / "tests/runtimes/labels", "unit")
    assert set(labels_in(perf.report())) == {
        ("cgroup", web.name), ("unit", "web.service"), ("units", "own")}


def test_processes_shorter_than_a_period_get_their_share(perf, cgroup, start, family, recording):
    parent = start(*cgroup.child("jobs.service").enter(), family).started()
    with recording("--cgroup", cgroup.folder):
        before = cgroup.cpu_time()
        parent.ask("short 1000 400")
        used = cgroup.cpu_time() - before
    report = perf.report()
    assert report["weight"] == pytest.approx(used, rel=0.15)
    assert perf.stacks(rows=True).share("main", "short_work") > 20
    labelled = labels_in(report)["unit", "jobs.service"]
    assert labelled + 100 * report["uncovered_seconds"] / report["cpu_seconds"] > 98


def test_time_that_is_lost_is_a_row(perf, cgroup, start, family, recording):
    parent = start(*cgroup.enter(), family).started()
    with recording("--cgroup", cgroup.name, stack="64K") as recorder:
        os.kill(recorder.process.pid, signal.SIGSTOP)
        parent.ask("burn 500")
        os.kill(recorder.process.pid, signal.SIGCONT)
    report = perf.report()
    assert report["lost"] and report["weight"] / 1e9 == pytest.approx(0.5, abs=0.05)
    assert perf.stacks(rows=True).share("[not sampled]") > 50


def test_names_in_other_mount_and_pid_namespaces(perf, cgroup, start, family, recording, scratch):
    """The program's file exists only inside the container."""
    (scratch / "private").mkdir()
    script = 'mount -t tmpfs none private && cp "$0" private/contained && exec private/contained'
    command = [*cgroup.enter(), "unshare", "--mount", "--pid", "--fork", "--kill-child",
               "--mount-proc", "sh", "-c", script, family]
    early = start(*command).started()
    with recording("--cgroup", cgroup.name):
        late = start(*command).started()
        assert early.pid == late.pid == 1
        for each in early, late:
            each.ask("burn 200")
    rows = [row for row in processes_in(perf.report()) if row["name"] == "contained"]
    assert len(rows) == 2
    for row in rows:
        assert perf.stacks("--process", row["pid"]).share("_start", "main", "parent_work") > 80


def test_descriptors_and_memory_do_not_grow_with_processes(cgroup, start, family, ownperf):
    """bench/ does the same with 100,000."""
    parent = start(*cgroup.enter(), family).started()
    server = start(ownperf, "serve", "--listen", 0, "--cgroup", cgroup.name).listening()
    folder = Path(f"/proc/{server.process.pid}")

    def usage_after(count):
        parent.ask(f"short {count} 0")
        assert server.get("/debug/pprof/profile?seconds=1").status == 200
        return (int(re.search(r"RssAnon:\s*(\d+)", (folder / "status").read_text())[1]),
                max(len(list(task.glob("fd/*"))) for task in folder.glob("task/*")))

    memory, descriptors = usage_after(2000)
    for _ in range(100):
        parent.ask("waiter")
    memory_after, descriptors_after = usage_after(8000)
    assert descriptors_after < descriptors + 10
    if not sanitizers.SANITIZED:
        assert memory_after < memory + 2048


def test_serve_labels_its_profiles_and_counts_the_cgroup(cgroup, start, family, ownperf):
    web = cgroup.child("web.service")
    start(*web.enter(), family).started().ask("busy")
    server = start(ownperf, "serve", "--listen", 0, "--cgroup", cgroup.name).listening()
    Path("out.pprof").write_bytes(server.get("/debug/pprof/profile?seconds=1").body)
    assert "child_work" in pprof_top("out.pprof", "-tagfocus=unit=^web.service$")
    assert "child_work" in pprof_top("out.pprof", f"-tagfocus=cgroup=^{web.name}$")
    server.metrics(lambda metrics: 'unit="web.service"' in server.text)


def test_sampling_on_an_event(perf, cgroup, start, family, recording):
    parent = start(*cgroup.enter(), family).started()
    with recording("--cgroup", cgroup.name, "-e", "page-faults"):
        parent.ask("short 100 0")
    report = perf.report()
    assert report["event"] == "page-faults" and labels_in(report) == {("cgroup", cgroup.name): 100}


def test_the_library_records_a_cgroup_through_its_writer(perf, cgroup, start, family, built):
    class Target(ctypes.Structure):
        _fields_ = [("size", ctypes.c_size_t), ("flags", ctypes.c_uint64),
                    ("processes", ctypes.c_char_p), ("cgroup", ctypes.c_char_p)]

    parent = start(*cgroup.enter(), family).started()
    library, handle = ctypes.CDLL(built / "libownperf.so"), ctypes.c_void_p()
    target = Target(ctypes.sizeof(Target), cgroup=cgroup.name.encode())
    assert library.ownperf_recording_attach_to(b"ownperf.data", ctypes.byref(target), None,
                                               ctypes.byref(handle)) == 0
    parent.ask("short 100 300")
    parent.ask("burn 100")
    assert library.ownperf_recording_stop(handle) == 0
    report = perf.report()
    assert report["complete"] and report["title"] == f"the cgroup {cgroup.name}"
    assert {"parent_work", "short_work"} <= perf.stacks().names()


def test_stat(perf, cgroup, start, family):
    inside, outside = start(*cgroup.child("a").enter(), family).started(), start(family).started()
    counter = start(perf.ownperf, "stat", "--json", "-I", 50, "-e", "task-clock,page-faults",
                    "--cgroup", cgroup.name)
    lines = [counter.process.stdout.readline()]
    outside.ask("burn 200")
    inside.ask("waiter")
    inside.ask("work 200")
    cgroup.remove()
    assert counter.process.wait(PATIENCE) == 0
    lines += counter.process.stdout.read().splitlines()
    time, faults = (sum(json.loads(line)["events"][i]["value"] for line in lines) for i in (0, 1))
    assert time / 1e9 == pytest.approx(0.2, abs=0.06) and faults > 0


def test_the_recording_ends_with_its_cgroup(perf, cgroup, start, family):
    inside = start(*cgroup.enter(), family).started()
    recorder = start(perf.ownperf, "record", "--stack-size", "8K", "--cgroup", cgroup.name)
    recorder.hear("Ctrl-C")
    inside.ask("burn 100")
    cgroup.remove()
    assert recorder.process.wait(PATIENCE) == 0
    assert perf.report()["cpu_seconds"] == pytest.approx(0.1, abs=0.04)


@pytest.mark.parametrize("flag", ["--wall", "--syscalls", "--trace=*", "--threads=a",
                                  "--engine=timer"])
def test_what_follows_threads_is_refused_with_the_reason(perf, cgroup, flag):
    said = perf("record", "--cgroup", cgroup.name, flag, status=125).stderr
    assert flag.split("=")[0] in said and "a cgroup or the machine" in said
    assert not Path("ownperf.data").exists()


@pytest.mark.parametrize("verb", [["record"], ["stat"], ["serve", "--listen", "0"]])
def test_errors_name_the_cause(ownperf, cgroup, verb):
    def said(name, *prefix):
        return run(*prefix, ownperf, *verb, "--cgroup", name, status=125).stderr

    assert "there is no cgroup" in said(cgroup.name + "/absent")
    assert "there is no cgroup" in said(cgroup.name + "/cpu.stat")
    assert "there is no cgroup" in said(os.getcwd())
    assert "from 1 to 1023 bytes" in said(cgroup.name + "/x" * 600)
    if int(Path("/proc/sys/kernel/perf_event_paranoid").read_text()) > 0:
        assert "needs root, CAP_PERFMON" in said(cgroup.name, *UNPRIVILEGED)
