"""`ownperf share`, `ownperf stat --shared`, the doctor's findings and the systemd unit."""
import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from sharing import end, eventually
from support import BUILD, UNPRIVILEGED, run


@pytest.fixture
def cgroup(host):
    roots = [line.split()[1] for line in Path("/proc/mounts").read_text().splitlines()
             if line.split()[2] == "cgroup2" and os.access(line.split()[1], os.W_OK)]
    if not roots:
        pytest.skip("no version 2 cgroup can be made")
    top = Path(roots[0]) / f"ownperf-test-{os.getpid()}"
    top.mkdir()
    yield top
    host.close()
    for folder, _, _ in os.walk(top, topdown=False):
        os.rmdir(folder)


def work_in(host, cgroup, ms):
    reader = host.puppet(prefix=[])
    (cgroup / "cgroup.procs").write_text(str(reader.process.pid))
    reader(f"spin {ms}")
    reader("fault 1000")
    end(reader.process)


def test_cgroups_include_their_descendants(host, cgroup):
    odd = cgroup / 'a "b"\t<c>'
    for folder in (cgroup / "a/deep/deeper", odd, cgroup / "idle"):
        folder.mkdir(parents=True)
    names = [f"/{cgroup.name}", f"{cgroup.name}/a/", str(odd), f"{cgroup}/idle"]
    host.lead("task-clock,faults", *(f"--cgroup={name} \r" for name in [*names, cgroup]))
    work_in(host, cgroup / "a/deep/deeper", 200)
    work_in(host, odd, 100)

    totals = host.totals()
    assert list(totals) == [None, *names]
    everything, top, a, b, idle = totals.values()
    assert idle == {"task-clock": 0, "faults": 0}
    assert top == {event: a[event] + b[event] for event in top}
    assert 190e6 < a["task-clock"] < 400e6 and 90e6 < b["task-clock"] < a["task-clock"]
    assert 1000 <= a["faults"] < 1500 and everything["task-clock"] > top["task-clock"]
    assert f'cgroup {cgroup}/a "b"?<c>\n' in run(*host.stat()).stdout


def test_a_cgroup_that_is_made_anew(host, cgroup):
    service = cgroup / "service"
    service.mkdir()
    host.lead("task-clock", "-G", service)
    service.rmdir()
    service.mkdir()
    eventually(lambda: run(*host.stat()).stdout.split("cgroup /")[1].count("(incomplete)"))
    work_in(host, service, 50)
    assert host.totals()[str(service)]["task-clock"] > 40e6


def test_totals_include_the_running_slice(host, cgroup):
    host.lead("task-clock", "-G", cgroup)
    spinner = host.start("sh", "-c", "while :; do :; done")
    (cgroup / "cgroup.procs").write_text(str(spinner.pid))

    def used():
        return int((cgroup / "cpu.stat").read_text().split()[1]) * 1000
    eventually(lambda: used() > 200e6)
    assert used() * 0.9 < host.totals()[str(cgroup)]["task-clock"] < used() * 1.5


def test_intervals_go_on_with_the_next_leader(host):
    leader = host.lead()
    stat = host.start(*host.stat("--json", "-I", "20", "-e", "CS"), stdout=subprocess.PIPE,
                      stderr=subprocess.PIPE, text=True)
    reports = [json.loads(stat.stdout.readline()) for _ in range(3)]
    end(leader)
    assert "cannot read shared counters" in stat.stderr.readline()
    host.lead("faults,context-switches")
    stat.terminate()
    reports += map(json.loads, stat.stdout)
    assert stat.wait() == 0
    times = [report["time"] for report in reports]
    events = [event for report in reports for event in report["events"]]
    assert times == sorted(times) and any(event["gap"] for event in events[3:])
    assert all(event["name"] == "CS" and 0 <= event["value"] < 1e7 for event in events)


def test_stat_says_what_is_wrong(host):
    assert "no leader is there" in run(*host.stat(), status=125).stderr
    host.lead()
    for options, message in [("-e faults", "counts only"), ("-e run-queue-delay", "only threads"),
                             ("-p 1", "takes no command"), ("true", "takes no command")]:
        assert message in run(*host.stat(*options.split()), status=125).stderr


def test_a_second_leader_is_refused(host, scratch):
    leader = host.lead()
    assert "another leader" in run(*host.share("-e", "cs"), status=1).stderr
    host.puppet().join()
    leader.terminate()
    assert leader.wait() == 0 and not list(scratch.iterdir())


@pytest.mark.parametrize("name", ["socket", "socket.lock", "socket.new"])
def test_no_file_is_lost(host, scratch, name):
    (scratch / name).write_text("precious")
    assert name in run(*host.share("-e", "cs"), status=1).stderr
    assert [path.read_text() for path in scratch.iterdir()] == ["precious"]


def test_no_privilege_no_bpf_and_no_btf(host, programs):
    hide_btf = ["unshare", "-m", "sh", "-ec", 'mount -t tmpfs x /sys/kernel/btf; exec "$@"', "-"]
    for prefix, message in [(UNPRIVILEGED, "CAP_BPF and CAP_PERFMON"),
                            ([programs / "deny", "bpf"], "bpf system call is blocked"),
                            ([programs / "deny", "perf_event_open"], "perf_event_open is blocked"),
                            (hide_btf, "CONFIG_DEBUG_INFO_BTF")]:
        said = run(*prefix, *host.share("-e", "task-clock,faults"), status=1).stderr
        assert message in said and said.count("\n") == 1


def test_two_capabilities_are_enough(host):
    caps = "+bpf,+perfmon"
    host.lead(prefix=[*UNPRIVILEGED, "--inh-caps", caps, "--ambient-caps", caps])
    assert host.puppet(prefix=[]).numbers("thread 5")[0] == 0


@pytest.mark.parametrize("options, status, message", [
    ([], 2, "say what to count"),
    (["-e", "cs", "faults"], 2, "Join events with commas"),
    (["-e", "cs", "--mode", "rw"], 2, "octal"),
    (["-e", "cs", "--threads-per-user", "65537"], 2, "from 1 to 65536"),
    (["-e", "task-clok"], 1, "task-clock"),
    (["-e", ",".join(f"r{code}" for code in range(17))], 1, "at most 16"),
    (["-e", "cs", "--group", "no such"], 1, 'no group "no such"'),
    (["-e", "cs", "-G", "/tmp"], 1, 'no version 2 cgroup "/tmp"'),
    (["-e", "cs", "-G", "x" * 600], 1, "limit of 511"),
    (["-e", "cs", "--socket", "x" * 101], 1, "limit of 100"),
    (["-e", "cs", "--socket", "no/such"], 1, "needs a directory")])
def test_bad_input(host, options, status, message):
    assert message in run(*host.share(*options), status=status).stderr


def test_the_delay_is_not_a_private_event(ownperf):
    said = run(ownperf, "stat", "-e", "run-queue-delay", "true", status=125).stderr
    assert "only shared counters" in said


def test_doctor(host, ownperf):
    """In a mount namespace with a /run of its own, for the default socket."""
    script = f"""mount -t tmpfs none /run; unset OWNPERF_SOCKET; {ownperf} doctor
        {' '.join(UNPRIVILEGED)} {ownperf} doctor
        {ownperf} share -e cs,faults & until [ -S /run/ownperf.sock ]; do kill -0 $!; done
        {ownperf} doctor; kill $!"""
    said = run("unshare", "-m", "sh", "-ec", script).stdout
    idle, unprivileged, led = re.findall(".*shared counters .*", said)
    assert idle.startswith("limited") and "CAP_BPF" in unprivileged
    assert led.startswith("ok") and "counts cs, faults" in led
    assert said.count("hardware counters") == 3


def test_the_environment_names_the_socket(host, ownperf, monkeypatch):
    monkeypatch.setenv("OWNPERF_SOCKET", str(host.socket))
    assert f"no leader is at {host.socket}" in run(ownperf, "doctor").stdout
    host.lead("faults")
    assert f"the leader at {host.socket} counts faults" in run(ownperf, "doctor").stdout
    said = run(ownperf, "stat", "--shared")
    assert "faults" in said.stdout + said.stderr
    assert str(host.socket) in run(ownperf, "share", "-e", "cs", status=1).stderr


@pytest.mark.extra
def test_systemd_accepts_the_unit(host, ownperf, scratch):
    if not shutil.which("systemd-analyze"):
        pytest.skip("systemd-analyze is missing")
    text = (BUILD / "src/counters/leader/ownperf-share.service").read_text()
    unit = scratch / "ownperf-share.service"
    unit.write_text(re.sub(r"ExecStart=\S+", f"ExecStart={ownperf}", text))
    assert str(unit) not in run("systemd-analyze", "verify", unit).stderr
