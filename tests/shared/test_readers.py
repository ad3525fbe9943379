"""What unprivileged readers get from a real leader, and from its exit."""
import contextlib
import errno
import json
import platform
import signal
import socket
import struct
import subprocess
import threading

import pytest
from sharing import GAP, MAGIC, STALE, end, eventually
from support import UNPRIVILEGED, run
from support.sanitizers import SANITIZED

MS = 10**6


def test_agrees_with_the_kernel(host):
    host.lead()
    run(*host.reader("agree"))


def test_needs_neither_bpf_nor_perf_events(host, programs):
    host.lead()
    reader = host.puppet(prefix=[*UNPRIVILEGED, programs / "deny", "bpf,perf_event_open"])
    flags, spent = reader.numbers("thread 20")
    assert flags == 0 and 19 * MS < spent < 200 * MS


def test_threads_forks_and_signals(host):
    host.lead("task-clock,cs", "--threads-per-user", "4")
    run(*host.reader("lifetimes"))


@pytest.mark.parametrize("namespace", ["--pid --fork --kill-child --mount-proc",
                                       "--time --fork --kill-child --monotonic 86400"])
def test_reader_in_a_namespace(host, namespace):
    host.lead()
    run("unshare", *namespace.split(), *host.reader("agree"))


def test_leader_in_a_namespace(host):
    leader = host.lead(prefix=["unshare", "--pid", "--fork", "--kill-child", "--mount-proc"])
    run("nsenter", f"--pid=/proc/{leader.pid}/ns/pid_for_children",
        f"--mount=/proc/{leader.pid}/ns/mnt", *host.reader("agree"))
    outsider = host.puppet()
    eventually(lambda: "cannot see this thread" in outsider("connected"))


def test_events_that_cannot_be_read_live_are_stale(host):
    host.lead("page-faults,major-faults")
    reader = host.puppet(" MAJOR-FAULTS ,\r\nfaults").join()

    def counts_faults():  # A switch that the kernel does not show costs a slice, with a flag.
        _, _, before = reader.numbers()
        reader("fault 500")
        reader("thread 0")
        flags, _, after = reader.numbers()
        assert flags & STALE and after - before < 600 and reader("connected") == "yes"
        return flags == STALE and after - before >= 500
    eventually(counts_faults)


def test_hardware_registers_and_missed_switches(built, scratch):
    if platform.machine() != "x86_64":
        pytest.skip("only x86-64 has rdpmc")
    pmu = scratch / "bus/event_source/devices/cpu"
    pmu.mkdir(parents=True)
    (pmu / "type").write_text("4\n")
    run(built / "tests/shared/fake-leader", env={"SYSFS_PATH": str(scratch)})


def test_a_hundred_restarts(host):
    readers = [host.start(*host.reader("survive"), stdin=subprocess.PIPE, stdout=subprocess.PIPE,
                          bufsize=0) for _ in range(3)]

    def tell(news):
        for reader in readers:
            reader.stdin.write(news)
        assert [reader.stdout.read(1) for reader in readers] == [news] * len(readers)

    for turn in range(11 if SANITIZED else 110):
        leader = host.lead()
        tell(b"+")
        tell(b"!")
        leader.send_signal(signal.SIGTERM if turn % 11 == 10 else signal.SIGKILL)
        leader.wait()
        tell(b"-")
    for reader in readers:
        reader.stdin.close()
        assert reader.wait() == 0


def test_totals_carry_on(host):
    reader = host.puppet()
    assert reader.code == 0 and reader.numbers() == [GAP | STALE, 0]
    assert "no leader is there" in reader("connected")
    total = 0
    for events in ("task-clock", "faults,cs,cpu-clock"):
        leader = host.lead(events)
        assert reader("await") == "yes"
        assert [reader.numbers()[0], reader.numbers()[0]] == [GAP, 0]
        reader("spin 20")
        reader("thread 0")
        end(leader)
        flags, now = reader.numbers()
        assert flags == GAP | STALE and 19 * MS < now - total < 200 * MS
        reader("spin 20")
        assert reader.numbers() == [GAP | STALE, now]
        total = now


def test_a_region_around_a_gap_is_flagged(host):
    leader = host.lead()
    reader = host.puppet().join()
    assert [reader("begin"), reader("end"), reader("begin")] == ["0"] * 3
    end(leader)
    host.lead()
    reader.join()
    assert reader.numbers("end") == [GAP]
    assert [reader("begin"), reader("end")] == ["0"] * 2


def test_spans_carry_shared_counters_and_their_gaps(host, ownperf):
    leader = host.lead()
    reader = host.puppet(prefix=[*UNPRIVILEGED, ownperf, "record", "-qF0", "--trace", "*"]).join()
    for line in ("span", "spin 20", "", "span"):
        reader(line)
    end(leader)
    host.lead()
    reader.join()
    reader("")
    reader.process.communicate()
    [span] = json.loads(run(ownperf, "report", "--json").stdout)["spans"]
    assert (span["count"], span["counters_inexact"], span["counters_unread"]) == (2, 1, 0)
    assert span["counters"][0]["total"] > 19 * MS


def test_a_stopped_leader_holds_no_read_up(host):
    leader = host.lead()
    early = host.puppet().join()
    leader.send_signal(signal.SIGSTOP)
    eventually(lambda: "T (stopped)" in open(f"/proc/{leader.pid}/status").read())
    late = host.puppet()
    assert late.numbers() == [GAP | STALE, 0] and "not answered" in late("connected")
    assert early.numbers()[0] == 0
    leader.send_signal(signal.SIGCONT)
    assert late.join().numbers()[0] == 0


def test_a_leader_with_other_events(host):
    leader = host.lead("task-clock,faults:u")
    refused = host.puppet("faults")
    assert refused.code == errno.ENOENT
    assert "counts only task-clock, faults:u, run-queue-delay" in refused.error
    reader = host.puppet().join()
    end(leader)
    frozen = reader.numbers()
    leader = host.lead("faults")
    eventually(lambda: "does not count all" in reader("connected"))
    assert reader.numbers() == frozen
    end(leader)
    host.lead()
    assert reader.join().numbers()[0] == 0


@pytest.mark.parametrize("reply", [struct.pack("IIiIQ", MAGIC, 2, 0, 0, 1), b"hello",
                                   struct.pack("IIiIQ", MAGIC, 1, 0, 0, 1)])
def test_a_leader_of_another_version(host, reply):
    early = host.puppet(prefix=[])
    early("read")

    def serve():
        with pytest.raises(OSError):
            while True:
                # A reader that has waited too long hangs up.
                with server.accept()[0] as client, contextlib.suppress(ConnectionError):
                    client.recv(64)
                    client.send(reply)

    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as server:
        server.bind(str(host.socket))
        server.listen()
        threading.Thread(target=serve, daemon=True).start()
        eventually(lambda: "not a leader of this version" in early("connected"))
        assert early.numbers() == [GAP | STALE, 0]
        eventually(lambda: host.puppet(prefix=[]).code == errno.EPROTO)
        server.shutdown(socket.SHUT_RDWR)


@pytest.mark.parametrize("denied", ["nothing", "close_range"])
def test_a_leader_and_its_reader_in_a_daemon(host, denied):
    run(host.built / "tests/programs/deny", denied, host.built / "tests/shared/embedded",
        host.socket)
    assert not host.socket.exists()


def test_the_program_takes_the_descriptor_away(host):
    host.lead()
    reader = host.puppet().join()
    reader("reopen")
    eventually(lambda: reader.numbers()[0] == GAP | STALE)
    assert reader.join().numbers()[0] == 0 and reader("is-open 3") == "1"


@pytest.mark.parametrize("events, code, message", [
    ("task-clok", errno.ENOENT, "task-clock"), ("", errno.EINVAL, "no event is named"),
    ("cs:u", errno.ENODATA, "always read 0")])
def test_bad_events_need_no_leader_to_be_refused(host, events, code, message):
    reader = host.puppet(events)
    assert reader.code == code and message in reader.error
