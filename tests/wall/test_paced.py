"""The paced engine."""
import json
import signal
import subprocess

import pytest
from support import UNPRIVILEGED
from support.profiler import assert_split, wait_until


@pytest.fixture
def paced(using, programs):
    return using("paced").under(programs / "deny", "perf_event_open")


@pytest.mark.timing
def test_it_samples_above_the_kernel_tick_without_perf(paced, programs):
    # The sample that ends a stall of the sampler stands for all of it: 100 ms are under 7 % here.
    paced.record(programs / "split", 1500, flags=["-F", "4000"])
    report = paced.report()
    assert report["engine"] == "paced"
    assert report["rate_achieved"] > 400  # a busy machine misses many ticks
    assert report["ticks"] >= report["samples"]
    assert report["uncovered_seconds"] < 0.25 * report["cpu_seconds"]
    assert_split(paced.stacks(), within=10)


def test_sleeping_threads_get_no_signal(paced, naps):
    result = paced.record(naps(), "spared", 200)
    # Only a sleep that has just begun may be cut short, of some 200 ticks.
    assert json.loads(result.stdout)["interrupted"] <= 3
    assert paced.stacks().share("spared") > 50


def test_exec_under_fire_is_harmless(paced):
    again = 'if [ "$1" -gt 0 ]; then exec sh -c "$0" "$0" $(($1 - 1)); fi; exit 7'
    paced.record("sh", "-c", again, again, 60, flags=["-F", "25000"], status=7)


def test_a_program_that_takes_the_signal_keeps_it(paced, naps):
    result = paced.record(naps(), "urgent", 100)
    assert json.loads(result.stdout) == {"raised": 1, "stray": pytest.approx(0, abs=1)}
    assert "SIGURG" in paced.report()["unsampled"][0]["reason"]


def test_it_attaches(paced, naps):
    command = [*UNPRIVILEGED, "env", "OWNPERF_ATTACH=1", naps(), "seventy", "100000"]
    with subprocess.Popen(command) as program:
        try:
            wait_until(lambda: paced("record", "--engine", "paced", "-d", "1ms", "-p", program.pid,
                                     "-o", "trial", status=None).returncode == 0)
            with paced.start("-p", program.pid) as record:
                wait_until(lambda: paced.recorded_so_far()["samples"] > 50)
                record.send_signal(signal.SIGINT)
                record.communicate()
            assert program.poll() is None
        finally:
            program.kill()
    assert paced.report()["engine"] == "paced"
    assert paced.stacks().share("serve", "compute") > 50
