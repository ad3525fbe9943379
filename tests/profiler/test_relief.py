"""The threads that help an unprivileged collector with a program of hundreds."""
from support import run

CROWD = """
import glob, hashlib, os, threading, time

def helpers():
    names = glob.glob(f"/proc/{os.getppid()}/task/*/comm")
    return sum(open(name).read() == "ownperf-assist\\n" for name in names)

def work():
    go.wait()
    hashlib.sha1(data)

go, data = threading.Event(), bytes(4 << 20)
print(helpers())
threads = [threading.Thread(target=work) for _ in range(200)]
for thread in threads:
    thread.start()
deadline = time.monotonic() + 60
while helpers() < 4 and time.monotonic() < deadline:
    time.sleep(0.01)
print(helpers())
go.set()
"""


def test_helpers_come_with_the_threads_and_keep_the_recording_in_order(perf):
    assert perf.record("/usr/bin/python3", "-c", CROWD).stdout.split() == ["0", "4"]
    report = perf.report("--no-debug-info")
    assert report["complete"] and len(report["threads"]) > 10
    assert run("babeltrace2", "ownperf.data").stdout.count("ownperf:sample:") == report["samples"]
