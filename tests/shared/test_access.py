"""Who may attach, what they can see and change, and clients that misbehave."""
import ctypes
import errno
import mmap
import os
import random
import stat
import struct
from pathlib import Path

import pytest
from sharing import (ASK_EVENTS, ASK_SLOT, ASK_TOTALS, MAGIC, NOBODY, SLOT_SIZE, VERSION, as_user,
                     ask, end, eventually)

STRANGER = ["setpriv", "--reuid", "65533", "--regid", "65533", "--clear-groups"]


def test_the_group_and_the_mode_decide(host):
    leader = host.lead()
    status = host.socket.stat()
    assert (status.st_uid, status.st_gid, stat.S_IMODE(status.st_mode)) == (0, NOBODY, 0o660)
    refused = host.puppet(prefix=STRANGER)
    assert refused.code == errno.EACCES and "Join its group" in refused.error
    end(leader)
    host.lead("task-clock", "--mode", " 0666 ")
    host.puppet(prefix=STRANGER).join()


def test_by_default_strangers_stay_out(host):
    host.start(*host.share("-e", "task-clock"))
    eventually(host.socket.exists)
    assert host.puppet().code == errno.EACCES
    host.puppet(prefix=[]).join()


def test_memory_is_read_only(host):
    host.lead()
    libc = ctypes.CDLL(None)
    libc.mmap.restype = ctypes.c_long
    with as_user(NOBODY), host.connect() as client:
        error, _, _, descriptors = ask(client, ASK_SLOT)
        assert error == 0 and len(descriptors) == 2
        for fd in descriptors:
            with pytest.raises(PermissionError):
                mmap.mmap(fd, mmap.PAGESIZE)
            with pytest.raises(OSError):
                os.write(fd, b"x")
            with pytest.raises(OSError):
                os.ftruncate(fd, 0)
            page = ctypes.c_long(libc.mmap(None, 1, mmap.PROT_READ, mmap.MAP_SHARED, fd,
                                           ctypes.c_long(0)))
            assert page.value > 0 and libc.mprotect(page, 1, mmap.PROT_WRITE) == -1
            libc.munmap(page, 1)
            os.close(fd)


def test_a_user_sees_only_its_own_threads(host):
    host.lead("task-clock", "--threads-per-user", "64")
    others = [host.puppet(prefix=prefix).join() for prefix in ([], [])]
    with as_user(NOBODY), host.connect() as client:
        _, slot, ticket, (_, array) = ask(client, ASK_SLOT)
        with mmap.mmap(array, 64 * SLOT_SIZE, prot=mmap.PROT_READ) as slots:
            eventually(lambda: struct.unpack_from("Q", slots, slot * SLOT_SIZE) == (ticket,))
            assert not any(slots[:slot * SLOT_SIZE] + slots[(slot + 1) * SLOT_SIZE:])
    assert [other.numbers()[0] for other in others] == [0, 0]


def test_only_the_callers_threads_are_registered(host):
    leader = host.lead()
    same_user = host.puppet()
    for thread in (leader.pid, same_user.process.pid, -1, 2**31 - 1):
        with as_user(NOBODY), host.connect() as client:
            assert ask(client, ASK_SLOT, thread) == (errno.ESRCH, 0, 0, [])


def test_slots_are_limited_and_reclaimed(host):
    host.lead("task-clock", "--threads-per-user", "2")
    first, second, third = host.puppet().join(), host.puppet().join(), host.puppet()
    eventually(lambda: "--threads-per-user" in third("connected"))
    host.puppet(prefix=[]).join()
    end(second.process)
    third.join()
    end(third.process)
    assert [first("vanish") for _ in range(3)] == ["yes"] * 3
    assert first.numbers()[0] == 0


def test_bad_clients_hold_nobody_up(host):
    leader = host.lead()
    # Its helpers have its name too, and come later.
    thread = next(path for path in Path(f"/proc/{leader.pid}/task").iterdir()
                  if (path / "comm").read_text() == "ownperf-leader\n")
    before = len(os.listdir(thread / "fd"))
    with as_user(65533):
        silent = [host.connect() for _ in range(300)]
        assert struct.unpack_from("IIi", silent[-1].recv(64))[2] == -errno.EDQUOT
    deaf = [host.connect() for _ in range(20)]
    for client in deaf:
        client.send(struct.pack("IIIii", MAGIC, VERSION, ASK_TOTALS, 0, 0))

    chance = random.Random(1)
    for _ in range(300):
        start = struct.pack("III", MAGIC, VERSION, chance.randrange(5))[:chance.choice([0, 8, 12])]
        with host.connect() as client:
            client.send((start + chance.randbytes(70000))[:chance.choice([1, 19, 20, 20, 70000])])
            assert struct.unpack_from("II", client.recv(64)) == (MAGIC, VERSION)
    with host.connect() as client:
        assert ask(client, ASK_EVENTS, version=VERSION + 1)[0] == errno.EPROTO

    assert host.puppet().join().numbers()[0] == 0
    for client in silent + deaf:
        client.close()
    eventually(lambda: len(os.listdir(thread / "fd")) <= before + 2)


def test_a_leader_out_of_descriptors_recovers(host):
    host.lead(prefix=["prlimit", "--nofile=40"])
    reader = host.puppet().join()
    crowd = [host.connect() for _ in range(60)]
    assert reader.numbers()[0] == 0
    for client in crowd:
        client.close()
    host.puppet().join()
