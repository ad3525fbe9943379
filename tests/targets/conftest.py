import contextlib
import os
import signal
import uuid
from pathlib import Path

import pytest
from support import IS_ROOT
from support.profiler import Profiler, perf_allowed, wait_until
from support.serving import PATIENCE, Running


class Cgroup:
    """One of version 2, which only the test's own processes enter."""

    def __init__(self, folder, name):
        self.folder, self.name = folder, name
        folder.mkdir()

    def child(self, name):
        return Cgroup(self.folder / name, f"{self.name}/{name}")

    def add(self, pid):
        (self.folder / "cgroup.procs").write_text(str(pid))

    def enter(self):
        """Put before a command to run it here."""
        return ["sh", "-c", 'echo $$ >"$0/cgroup.procs" && exec "$@"', self.folder]

    def cpu_time(self):
        return 1000 * int((self.folder / "cpu.stat").read_text().split()[1])

    def remove(self):
        def is_gone(folder):
            for pid in (folder / "cgroup.procs").read_text().split():
                with contextlib.suppress(ProcessLookupError):
                    os.kill(int(pid), signal.SIGKILL)
            with contextlib.suppress(OSError):
                folder.rmdir()
            return not folder.exists()

        for folder, _, _ in os.walk(self.folder, topdown=False):
            wait_until(lambda: is_gone(Path(folder)))


@pytest.fixture
def perf(ownperf, scratch):
    if not perf_allowed(ownperf):
        pytest.skip("perf events are denied here")
    return Profiler(ownperf, "auto")


@pytest.fixture
def cgroup(perf):
    if not IS_ROOT:
        pytest.skip("needs root")
    own = Path("/proc/self/cgroup").read_text()
    points = [words[1] for words in map(str.split, Path("/proc/mounts").read_text().splitlines())
              if words[2] == "cgroup2" and "rw" in words[3].split(",")]
    if not points or "perf_event" in own:
        pytest.skip("no cgroup of version 2 can be made for perf events")
    name = f"{own.split('0::')[1].splitlines()[0].rstrip('/')}/ownperf-test-{uuid.uuid4().hex}"
    made = Cgroup(Path(points[0] + name), name)
    yield made
    made.remove()


@pytest.fixture
def start(scratch):
    with contextlib.ExitStack() as stack:
        yield lambda *command, **options: stack.enter_context(
            contextlib.closing(Running(*command, **options)))


@pytest.fixture
def family(built):
    return built / "tests/targets/family"


@pytest.fixture
def recording(start, ownperf):
    """Records for as long as the `with` block lasts. Small samples make the rings last."""
    @contextlib.contextmanager
    def record(*flags, prefix=(), stack="8K"):
        recorder = start(*prefix, ownperf, "record", "--stack-size", stack, *flags)
        recorder.hear("Ctrl-C")
        yield recorder
        recorder.process.send_signal(signal.SIGINT)
        recorder.said += recorder.process.stderr.read().decode()
        assert recorder.process.wait(PATIENCE) == 0, recorder.said

    return record
