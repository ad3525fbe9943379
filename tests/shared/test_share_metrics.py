"""`ownperf share --listen`."""
import contextlib

from support import UNPRIVILEGED, run
from support.serving import CLEAN, Running
from test_commands import cgroup, work_in  # noqa: F401


def test_metrics_give_the_host_and_its_cgroups(host, cgroup):  # noqa: F811
    odd, idle = cgroup / 'a "b"\\<c>', cgroup / "idle"
    odd.mkdir()
    idle.mkdir()
    command = host.share("-e", "task-clock,page-faults", "-G", odd, "-G", idle, "--listen", "0")
    with contextlib.closing(Running(*command)) as leader:
        leader.listening()
        work_in(host, odd, 100)
        metrics = leader.metrics(
            lambda m: m("cgroup_events_total", cgroup=str(odd), event="page-faults") >= 1000)
        assert leader.get("/debug/pprof/profile").status == 404
        refusal = run(*UNPRIVILEGED, "curl", "-sSi", f"{leader.url}/metrics", env=CLEAN).stdout
        assert "403 Forbidden" in refusal and "--token-file" in refusal and "idle" not in refusal

    used = metrics("cgroup_event_seconds_total", cgroup=str(odd), event="task-clock")
    assert 0.05 < used <= metrics("host_event_seconds_total", event="task-clock")
    assert metrics("host_events_total", event="page-faults") >= 1000
    assert metrics("cgroup_event_seconds_total", cgroup=str(idle), event="task-clock") == 0
    assert leader.process.returncode == 0
