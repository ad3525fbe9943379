"""`ownperf serve` at 99 Hz on Redis under `redis-benchmark`, scraped all the time.

After 2 s to settle, a round fetches a profile of 10 s and then /metrics, and compares the two
processes' CPU clocks. The time for which a sample interrupts Redis is charged to Redis. For memory,
one run fetches a profile of 1 s and /metrics 40 times. ONLY=name,name runs some of PARTS."""
import contextlib
import http.client
import os
import re
import subprocess
import tempfile
import time
from collections.abc import Iterator
from ctypes import CDLL, byref, c_int
from pathlib import Path
from statistics import median

from harness import BUILD, interleave, number, ratio_row, ratios, row

SCRAPE_SECONDS = 10  # Parca's default; Prometheus's is 60


def cpu_seconds(pid: int) -> float:
    clock = c_int()
    assert CDLL(None).clock_getcpuclockid(pid, byref(clock)) == 0
    return time.clock_gettime(clock.value)


class Served:
    def __init__(self, ownperf: int, redis: int, port: int) -> None:
        self.ownperf, self.redis = ownperf, redis
        self.connection = http.client.HTTPConnection("127.0.0.1", port, timeout=60)

    def get(self, path: str) -> str:
        self.connection.request("GET", path)
        response = self.connection.getresponse()
        assert response.status == 200, response.read()
        return response.read().decode("latin-1")

    def scrape(self, seconds: int) -> None:
        self.get(f"/debug/pprof/profile?seconds={seconds}")
        assert re.search(r'^ownperf_lost_total{kind="samples"} 0$', self.get("/metrics"), re.M)

    def megabytes(self) -> float:
        status = Path(f"/proc/{self.ownperf}/status").read_text()
        return int(status.split("VmRSS:")[1].split()[0]) / 1024


@contextlib.contextmanager
def ending(process: "subprocess.Popen[str]") -> Iterator["subprocess.Popen[str]"]:
    with process:
        try:
            yield process
        finally:
            process.terminate()


@contextlib.contextmanager
def redis_under_load(engine: str) -> Iterator[Served]:
    with tempfile.TemporaryDirectory() as folder, ending(subprocess.Popen(
            [str(BUILD / "ownperf"), "serve", "--listen", "0", "--engine", engine, "--",
             "redis-server", "--port", "0", "--unixsocket", f"{folder}/socket", "--save", ""],
            cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)) as serve:
        assert serve.stderr
        while not (port := re.search(r":(\d+)/metrics", line := serve.stderr.readline())):
            assert line, "ownperf serve did not start"
        while not os.path.exists(f"{folder}/socket"):
            time.sleep(0.01)
        redis = int(Path(f"/proc/{serve.pid}/task/{serve.pid}/children").read_text())
        with ending(subprocess.Popen(
                ["redis-benchmark", "-s", f"{folder}/socket", "-t", "set,get,incr,sadd,hset", "-r",
                 "100000", "-l", "-q"], stdout=subprocess.DEVNULL, text=True)):
            yield Served(serve.pid, redis, int(port[1]))


def one_scrape(engine: str) -> tuple[float, float]:
    with redis_under_load(engine) as served:
        served.scrape(2)
        ours, theirs = cpu_seconds(served.ownperf), cpu_seconds(served.redis)
        served.scrape(SCRAPE_SECONDS)
        return cpu_seconds(served.ownperf) - ours, cpu_seconds(served.redis) - theirs


def cpu(engine: str) -> None:
    ours, theirs = zip(*interleave(3, {engine: lambda: one_scrape(engine)})[engine])
    row(f"ownperf's CPU time as a share of Redis's, {engine} engine",
        f"{number(median(ours) * 1000)} ms / {number(median(theirs))} s",
        [100 * share for share in ratios(ours, theirs)], " %", at_most=0.3)


def memory() -> None:
    with redis_under_load("auto") as served:
        sizes = []
        for _ in range(10):
            for _ in range(4):
                served.scrape(1)
            sizes.append(served.megabytes())
    ratio_row("resident memory after 40 s, against 4 s", sizes[-1:], sizes[:1], "MiB", at_most=1.1)


PARTS = {"perf": lambda: cpu("perf"), "timer": lambda: cpu("timer"), "memory": memory}


def main() -> None:
    for name in os.environ.get("ONLY", ",".join(PARTS)).split(","):
        PARTS[name]()
