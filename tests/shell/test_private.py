"""Who can read recordings and exports, what they show, and which files are never replaced."""
import base64
import gzip
import os
import re
import stat
import struct
import zlib
from pathlib import Path

import pytest
from support import NOBODY, UNPRIVILEGED, run
from support.profiler import needs_root

SECRET = "hunter2"
SUDO = ["env", f"SUDO_UID={NOBODY}", f"SUDO_GID={NOBODY}"]
WRITERS = {"export": ["export", "-o", "out.folded"],
           "diff": ["diff", "ownperf.data", "ownperf.data", "-o", "out.folded"],
           "stat": ["stat", "-o", "out.folded", "true"]}
OUT = Path("out.folded")


def mode(path):
    return stat.S_IMODE(os.stat(path).st_mode)


def tree(top):
    return [Path(top), *Path(top).rglob("*")]


def modes(top):
    return {mode(path) for path in tree(top)}


@pytest.fixture
def traced(built):
    """Flags and a command that leave a file of tracepoints too."""
    return ["--trace", "*", "--", "sh", "-c", f"echo requests 3 | {built}/tests/serve/service"]


@pytest.mark.parametrize("flags", [[], ["--rotate", "1h"]])
def test_a_recording_is_private_whatever_the_umask(user, traced, flags):
    os.umask(0)
    user("record", *flags, *traced)
    assert any(path.name == "trace-0" for path in tree("ownperf.data"))
    assert modes("ownperf.data") == {0o700, 0o600}


def test_so_is_one_in_an_open_directory_and_what_repair_makes(user):
    os.mkdir("open")
    os.chmod("open", 0o777)
    user.record("true", flags=["-o", "open"])
    os.truncate("open/events", os.path.getsize("open/events") - 5)
    os.truncate("open/metadata", 500)
    user("repair", "open")
    assert mode("open") == 0o777 and os.listdir("open/trimmed")
    assert {mode(path) for path in Path("open").rglob("*")} == {0o700, 0o600}


def test_so_is_the_reason_why_a_program_was_not_traced(built, scratch):
    run("env", "OWNPERF_TRACE=*", "OWNPERF_TRACE_MODE=wrong", built / "tests/serve/service-self",
        input="requests 1\n", status=None)
    assert mode("ownperf.data.error") == 0o600


@pytest.mark.parametrize("flags", [[], ["--rotate", "1h"]])
def test_the_next_recording_is_as_open_as_the_user_made_the_last(user, traced, flags):
    user("record", *flags, *traced)
    run("chmod", "-R", "g+rX", "ownperf.data")
    user("record", *flags, *traced)
    assert modes("ownperf.data") == {0o750, 0o640}


@needs_root
def test_but_not_as_open_as_another_users(user, ourselves):
    user.record("true")
    run("chmod", "-R", "a+rwX", "ownperf.data")
    ourselves.record("true")
    assert modes("ownperf.data") == {0o700, 0o600}


@needs_root
@pytest.mark.parametrize("flags", [[], ["--rotate", "1h"]])
def test_under_sudo_it_belongs_to_whoever_called_sudo(user, ourselves, traced, flags):
    for _ in range(2):
        ourselves.under(*SUDO)("record", *flags, *traced)
    assert {(path.stat().st_uid, path.stat().st_gid) for path in tree("ownperf.data")} == {
        (NOBODY, NOBODY)}
    assert modes("ownperf.data") == {0o700, 0o600}
    assert user.report()["complete"]
    for _ in range(2):
        user.record("true")


@needs_root
def test_another_user_is_told_how_to_read_it(user, ourselves):
    ourselves.record("true", flags=["-o", "root's"])
    said = user("report", "root's", status=1).stderr
    assert "closed to this user" in user.record("true", flags=["-o", "root's"], status=125).stderr
    run("sh", "-c", re.search("sudo (chown.*)", said)[1], env={**os.environ, "USER": str(NOBODY)})
    assert user.report("root's")["complete"]


def test_a_read_only_recording_is_neither_replaced_nor_removed(ourselves):
    for word in ("first", "second"):
        ourselves.record("echo", word)
    for name in ("ownperf.data", "ownperf.data.old"):
        run("chmod", "-R", "a-w", name)
        assert f"{name} is read-only" in ourselves.record("true", status=125).stderr
        run("chmod", "-R", "u+w", name)
    assert ourselves.report("ownperf.data.old")["command"] == "echo first"


@pytest.mark.parametrize("writer", WRITERS)
def test_a_file_keeps_its_mode_and_a_read_only_one_its_contents(ourselves, programs, writer):
    ourselves.record(programs / "split", 50)
    ourselves(*WRITERS[writer])
    assert mode(OUT) == 0o644
    for chosen in (0o600, 0o664):
        OUT.write_text("old\n" * 9999)
        OUT.chmod(chosen)
        ourselves(*WRITERS[writer])
        assert mode(OUT) == chosen and "old\n" not in OUT.read_text()

    OUT.write_text("precious")
    OUT.chmod(0o444)
    result = ourselves(*WRITERS[writer], status=None)
    assert result.returncode and "read-only" in result.stderr
    assert OUT.read_text() == "precious" and sorted(os.listdir()) == [OUT.name, "ownperf.data"]


@needs_root
def test_it_keeps_its_owner_and_access_control_list(ourselves):
    owner, named_user, group, mask, others, anyone = 1, 2, 4, 16, 32, 0xffffffff
    entries = [(owner, 6, anyone), (named_user, 4, 1234), (group, 0, anyone), (mask, 4, anyone),
               (others, 0, anyone)]
    acl = struct.pack("<I", 2) + b"".join(struct.pack("<HHI", *entry) for entry in entries)
    ourselves.record("true")
    run(*UNPRIVILEGED, "touch", OUT)
    os.setxattr(OUT, "system.posix_acl_access", acl)
    ourselves(*WRITERS["export"])
    assert OUT.stat().st_uid == NOBODY and os.getxattr(OUT, "system.posix_acl_access") == acl


@pytest.mark.parametrize("words", [
    ["stat", "-o", OUT, "./absent"], ["stat", "-o", OUT, "-e", "absent", "true"],
    ["stat", "-o", OUT, "-p", 4194305], ["stat", "-o", OUT, "--shared"],
    ["export", "-o", OUT, "absent"], ["export", "-o", OUT, "--thread", "absent"],
    ["diff", "-o", OUT, "ownperf.data", "absent"], ["decode", "-o", OUT]], ids=str)
def test_a_failure_leaves_the_output_as_it_was(ourselves, words):
    ourselves.record("true")
    assert ourselves(*words, status=None).returncode and os.listdir() == ["ownperf.data"]
    OUT.write_text("precious")
    assert ourselves(*words, status=None).returncode and OUT.read_text() == "precious"


MOUNTED = ["unshare", "-m", "sh", "-ec"]


@needs_root
@pytest.mark.parametrize("mounts", ["", "mount --bind -o ro inside inside"])
def test_a_file_mounted_into_a_container_is_written(ourselves, mounts):
    ourselves.record("true")
    os.mkdir("inside")
    Path("inside/a.svg").touch()
    OUT.write_text("old\n" * 9999)
    script = f'{mounts}\n mount --bind {OUT} inside/a.svg; exec "$@"'
    ourselves.under(*MOUNTED, script, "sh")("export", "-o", "inside/a.svg")
    assert OUT.read_text() == ourselves("export", "--format", "svg").stdout
    assert os.listdir("inside") == ["a.svg"]


@needs_root
def test_a_full_disk_leaves_such_a_file_as_it_was(ourselves):
    ourselves.record("true")
    script = """mkdir small; mount -t tmpfs -o size=4k none small; echo precious >small/a
                touch a.html; mount --bind small/a a.html; "$@" || cat a.html"""
    result = ourselves.under(*MOUNTED, script, "sh")("export", "-o", "a.html")
    assert result.stdout == "precious\n" and "No space left" in result.stderr


@needs_root
def test_our_file_in_a_directory_that_is_not_ours_is_written(user):
    user.record("true")
    path = Path("closed/a.svg")
    path.parent.mkdir()
    path.write_text("old\n" * 9999)
    os.chown(path, NOBODY, NOBODY)
    user("export", "-o", path)
    assert path.read_text() == user("export", "--format", "svg").stdout
    assert "Permission denied" in user("export", "-o", "closed/b.svg", status=1).stderr


def test_a_link_to_a_file_that_is_yet_to_be_made_stays(ourselves):
    ourselves.record("true")
    os.symlink("made.svg", "link.svg")
    ourselves("export", "-o", "link.svg")
    assert os.path.islink("link.svg") and "<svg" in Path("made.svg").read_text()


@pytest.mark.parametrize("words, written", [(["export", "-o", "a.svg"], "<svg"),
                                            (["stat", "-o", "a.svg", "true"], "task-clock")])
def test_the_log_behind_standard_output_keeps_its_text(ourselves, words, written):
    ourselves.record("true")
    os.symlink("/dev/stdout", "a.svg")
    ourselves.under("sh", "-c", '{ echo before; "$@"; echo after; } >log', "sh")(*words)
    text = Path("log").read_text()
    assert text.startswith("before\n") and written in text and text.endswith("after\n")


def unpacked(path):
    """The file's bytes, with whatever is compressed in it."""
    data = Path(path).read_bytes()
    if data.startswith(b"\x1f\x8b"):
        return gzip.decompress(data)
    for block in re.findall(rb"[A-Za-z0-9+/=]{60,}", data):
        for window in (-15, 47):
            try:
                data += zlib.decompressobj(window).decompress(base64.b64decode(block))
            except (ValueError, zlib.error):
                pass
    return data


def test_exports_have_arguments_only_when_asked(user, programs):
    for directory in ("old", "new"):
        user.record("sh", "-c", f"{programs}/split 50 {SECRET} {directory}; true",
                    flags=["-o", directory])
    extensions = set(re.findall(r" (\.[a-z][a-z.]+)", user("export", "--help").stdout))
    writers = [*(["export", "new", "-o", f"out{extension}"] for extension in extensions),
               ["diff", "old", "new", "-o", "diff.html"], ["diff", "old", "new", "-o", "d.folded"]]
    shown = set()
    for words in writers:
        user(*words, "--no-debug-info")
        assert SECRET.encode() not in unpacked(words[-1]), words
        user(*words, "--no-debug-info", "--arguments")
        if SECRET.encode() in unpacked(words[-1]):
            shown.add(words[-1])
    assert shown >= {"out.html", "out.svg", "out.cpuprofile", "out.speedscope.json", "diff.html"}
    assert SECRET not in user("export", "new", "--format", "cpuprofile").stdout
    assert SECRET in user.report("new")["command"]
