"""Leaders, readers, and a client that speaks the protocol itself."""
import array
import contextlib
import json
import os
import socket
import struct
import subprocess
import time

from support import NOBODY, UNPRIVILEGED, run

GAP, STALE = 2, 4
MAGIC, VERSION = 0x6f776e70, 1
ASK_EVENTS, ASK_SLOT, ASK_TOTALS = 1, 2, 3
SLOT_SIZE = 1024


class Host:
    """Starts processes around one socket, and ends them."""

    def __init__(self, built, folder):
        self.built, self.socket, self.processes = built, folder / "socket", []

    def start(self, *command, **options):
        self.processes.append(subprocess.Popen([str(word) for word in command], **options))
        return self.processes[-1]

    def share(self, *options):
        socket = [] if "--socket" in options else ["--socket", self.socket]
        return [self.built / "ownperf", "share", *socket, *options]

    def lead(self, events="task-clock,context-switches", *options, prefix=()):
        leader = self.start(*prefix, *self.share("-e", events, "--group", NOBODY, *options),
                            stderr=subprocess.PIPE, text=True)
        assert "sharing counters at" in (said := leader.stderr.readline()), said
        return leader

    def puppet(self, events="task-clock", prefix=UNPRIVILEGED):
        return Puppet(self.start(*prefix, self.built / "tests/shared/puppet", self.socket, events,
                                 stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True))

    def reader(self, test, prefix=()):
        return [*UNPRIVILEGED, *prefix, self.built / "tests/shared/reader", self.socket, test]

    def stat(self, *options):
        return [*UNPRIVILEGED, self.built / "ownperf", "stat", "--shared", "--socket", self.socket,
                *options]

    def totals(self, *options):
        reports = map(json.loads, run(*self.stat("--json", *options)).stdout.splitlines())
        return {report["cgroup"]: {event["name"]: event["value"] for event in report["events"]}
                for report in reports}

    def connect(self):
        client = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        client.settimeout(20)
        client.connect(str(self.socket))
        return client

    def close(self):
        for process in self.processes:
            with process:
                process.kill()


class Puppet:
    def __init__(self, process):
        self.process = process
        code, self.error = process.stdout.readline().split(" ", 1)
        self.code = -int(code)

    def __call__(self, line):
        print(line, file=self.process.stdin, flush=True)
        answer = self.process.stdout.readline()
        assert answer, "the reader has died"
        return answer.strip()

    def numbers(self, line="read"):
        return [int(word) for word in self(line).split()]

    def join(self):
        assert self("await") == "yes"
        self("read")
        return self


def end(process):
    process.kill()
    process.wait()


def eventually(condition):
    deadline = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


@contextlib.contextmanager
def as_user(user):
    os.setegid(NOBODY)
    os.seteuid(user)
    try:
        yield
    finally:
        os.seteuid(0)
        os.setegid(0)


def ask(client, kind, thread=None, version=VERSION):
    """Returns the error, the slot, the ticket and the descriptors."""
    client.send(struct.pack("IIIii", MAGIC, version, kind, thread or os.getpid(), 0))
    reply, rights, _, _ = client.recvmsg(24, 64)
    _, _, error, slot, ticket = struct.unpack("IIiIQ", reply)
    return -error, slot, ticket, list(array.array("i", rights[0][2] if rights else b""))
