"""As PID 1, when collection fails, and under a CPU limit."""
import json
import os
import signal
from pathlib import Path

import pytest
from support import run
from support.profiler import needs_root, wait_until
from support.serving import PATIENCE, children

AS_PID_1 = ["unshare", "--pid", "--fork", "--kill-child", "--mount-proc"]
VERBS = {"record": ["record", "-q"], "serve": ["serve", "--listen", "0"]}


@pytest.fixture(params=VERBS)
def container(request, start, ownperf, service):
    def starting(*flags, output="ownperf.data"):
        running = start(*AS_PID_1, ownperf, *VERBS[request.param], "-o", output, *flags, "--",
                        service).started()
        [running.init] = children(running.process.pid)
        assert Path(f"/proc/{running.init}/status").read_text().count(f"\t{running.init}\t1\n")
        return running

    return starting


def report(ownperf, *arguments):
    result = run(ownperf, "report", "--json", "--no-debug-info", *arguments, status=None)
    return json.loads(result.stdout) if result.returncode == 0 else {}


def check_forwarding(running, numbers):
    for number in numbers:
        os.kill(running.init, number)
        assert running.answer() == number


def check_reaping(running, left):
    running.ask("orphans 20")
    wait_until(lambda: len(children(running.init)) == left)


@needs_root
def test_pid_1_forwards_signals_reaps_and_flushes(container, ownperf):
    running = container("--trace", "*")
    check_reaping(running, left=1)
    check_forwarding(running, [signal.SIGUSR1, signal.SIGWINCH, signal.SIGRTMIN + 3])
    running.ask("requests 5")
    check_forwarding(running, [signal.SIGTERM])

    # The service has not ended, and the runtime's SIGKILL could come at any time.
    wait_until(lambda: report(ownperf).get("complete"))
    assert [(span["name"], span["count"]) for span in report(ownperf)["spans"]] == [("request", 5)]
    check_reaping(running, left=1)
    check_forwarding(running, [signal.SIGINT, signal.SIGHUP, signal.SIGQUIT])
    assert running.exit(7) == 7


@needs_root
def test_the_service_outlives_a_killed_collector(container):
    running = container()
    # It has told PID 1 of the command once it passes signals on.
    check_forwarding(running, [signal.SIGUSR1])
    [worker] = children(running.init)
    os.kill(worker, signal.SIGKILL)
    running.hear("collection ended abruptly .*The program runs on")
    check_forwarding(running, [signal.SIGTERM, signal.SIGWINCH])
    check_reaping(running, left=1)
    assert running.exit(5) == 5


@needs_root
def test_the_service_starts_even_if_collection_cannot(container):
    running = container(output="/sys/ownperf.data")
    running.hear("cannot create /sys/ownperf.data.*\nThe command runs unmeasured")
    check_forwarding(running, [signal.SIGTERM, signal.SIGWINCH])
    assert running.exit(4) == 4


def test_the_service_runs_on_when_the_disk_is_full(serve):
    server = serve("-o", "data", "--trace-buffer", "256K",
                   prefix=["prlimit", f"--fsize={1 << 20}:unlimited"])

    def failed():
        server.ask("flood 20000")
        return len(os.listdir(f"/proc/{server.process.pid}/task")) == 1

    wait_until(failed, PATIENCE)
    server.hear("File too large")
    assert server.ask("requests 1") > 0
    assert server.exit(6) == 6


def test_reloading_the_service_does_not_end_serving(serve):
    server = serve()
    for number in (signal.SIGHUP, signal.SIGQUIT):
        server.process.send_signal(number)
        assert server.answer() == number
    server.ask("requests 2")
    server.metrics(lambda m: m("span_duration_seconds_count", span="request") == 2)


@pytest.fixture
def limited(start):
    """A cgroup with a fiftieth of a CPU."""
    for line in Path("/proc/mounts").read_text().splitlines():
        _, point, kind, options, *_ = line.split()
        controllers = (Path(point, "cgroup.subtree_control").read_text().split()
                       if kind == "cgroup2" else options.split(",") if kind == "cgroup" else [])
        if "cpu" in controllers and os.access(point, os.W_OK):
            break
    else:
        pytest.skip("no cgroup with a CPU limit can be made")
    folder = Path(point) / f'ownperf-test-{os.getpid()} "<b>'
    folder.mkdir()
    try:
        if kind == "cgroup2":
            (folder / "cpu.max").write_text("1000 50000")
        else:
            (folder / "cpu.cfs_period_us").write_text("50000")
            (folder / "cpu.cfs_quota_us").write_text("1000")
        yield folder
    finally:
        for pid in (folder / "cgroup.procs").read_text().split():
            os.kill(int(pid), signal.SIGKILL)
        wait_until(lambda: not (folder / "cgroup.procs").read_text())
        folder.rmdir()


def test_throttling_shows_in_metrics_and_reports(serve, service, ownperf, limited):
    server = serve("-o", "ownperf.data", command=[
        "sh", "-c", 'echo $$ >"$0/cgroup.procs" && exec "$1"', limited, service])
    server.ask("spin")

    def ours(metrics):
        return [name for name in metrics.labels("cgroup_cpu_quota_seconds", "cgroup")
                if name.endswith(limited.name)]

    metrics = server.metrics(
        lambda m: ours(m) and m("cgroup_cpu_throttled_periods_total", cgroup=ours(m)[0]) >= 3)
    [name] = ours(metrics)
    assert metrics("cgroup_cpu_quota_seconds", cgroup=name) == 0.001
    assert metrics("cgroup_cpu_period_seconds", cgroup=name) == 0.05
    assert server.exit() == 0

    kernel = dict(map(str.split, (limited / "cpu.stat").read_text().splitlines()))
    [row] = [row for row in report(ownperf)["throttling"] if row["cgroup"] == name]
    assert row["limit_cpus"] == 0.02
    assert 3 <= row["throttled_periods"] <= int(kernel["nr_throttled"])
    assert 0 < row["throttled_seconds"] <= 1e-6 + (
        int(kernel.get("throttled_time", 0)) / 1e9 or int(kernel["throttled_usec"]) / 1e6)
    said = run(ownperf, "report", "--no-debug-info").stdout
    assert f"Throttled: cgroup {name} used up its limit of 0.02 CPUs" in said
