"""Recording again into a directory: one that cannot be renamed, or that a desktop has visited."""
import os
import subprocess
from pathlib import Path

from support import NOBODY, UNPRIVILEGED, run
from support.profiler import needs_root, wait_until

LITTER = [".DS_Store", "._events", "Thumbs.db", "desktop.ini", ".directory",
          "events:Zone.Identifier"]


def commands(profiler, *directories):
    return [profiler.report(directory)["command"] for directory in directories]


def record_thrice(profiler, directory):
    for word in ("first", "second", "third"):
        profiler.record("echo", word, flags=["-o", directory])


def assert_keeps_two(profiler, directory):
    assert commands(profiler, directory, f"{directory}/ownperf.old") == ["echo third",
                                                                         "echo second"]
    assert sorted(set(os.listdir(directory)) - {"lost+found"}) == sorted(
        [*os.listdir(f"{directory}/ownperf.old"), "ownperf.old"])


def test_the_current_directory_stays_where_it_is(user, scratch, monkeypatch):
    run(*UNPRIVILEGED, "mkdir", "here")
    monkeypatch.chdir("here")
    record_thrice(user, ".")
    assert os.listdir(scratch) == ["here"] and Path.cwd() == scratch / "here"
    assert_keeps_two(user, ".")
    assert run("babeltrace2", ".").stdout.count("echo third") == 1


def test_other_files_in_it_stay_too_and_a_failure_puts_all_back(user):
    record_thrice(user, ".")
    Path("notes").write_text("mine")
    Path("orphan").write_text("#!/no/such/shell\n")
    os.chmod("orphan", 0o755)
    before = sorted(Path().rglob("*"))
    user.record("./orphan", flags=["-o", "."], status=127)
    assert sorted(Path().rglob("*")) == before
    assert commands(user, ".", "ownperf.old") == ["echo third", "echo second"]

    user.record("cat", "notes", flags=["-o", ".", "--rotate", "1h"])
    user.record("cat", "notes", "notes", flags=["-o", "."])
    assert commands(user, ".", "ownperf.old") == ["cat notes notes", "cat notes"]


@needs_root
def test_a_mount_point_takes_one_recording_after_another(ourselves):
    """A bind mount, which has the device of the directory above it."""
    for folder in ("volume", "host", "host/lost+found"):
        os.mkdir(folder)
    record_thrice(ourselves.under("unshare", "-m", "sh", "-c",
                                  'mount --bind host volume && exec "$@"', "sh"), "volume")
    assert_keeps_two(ourselves, "host")
    assert sorted(os.listdir()) == ["host", "volume"]


@needs_root
def test_so_does_a_directory_in_one_that_is_not_ours(user):
    os.makedirs("state/ours")
    os.chown("state/ours", NOBODY, NOBODY)
    record_thrice(user, "state/ours")
    assert_keeps_two(user, "state/ours")


def test_what_desktops_leave_is_in_nobodys_way(user):
    run(*UNPRIVILEGED, "mkdir", "ownperf.data")
    for word in ("first", "second", "third"):
        for name in LITTER:
            Path("ownperf.data", name).write_text("litter")
        user.record("echo", word)
    for name in LITTER:
        Path("ownperf.data", name).write_text("litter")
    assert commands(user, "ownperf.data", "ownperf.data.old") == ["echo third", "echo second"]


def test_it_does_not_keep_a_piece_past_the_budget_but_read_only_does(user):
    for _ in range(3):
        user.record("true", flags=["--max-size", "1M"])
    first, second, third = sorted(Path("ownperf.data").iterdir())
    (first / ".DS_Store").write_bytes(bytes(2 << 20))
    run("chmod", "-R", "a-w", second)
    os.truncate(third / "events", 2 << 20)
    user.record("sh", "-c", "until [ -e ownperf.data/piece-000004 ]; do sleep 0.01; done",
                flags=["--max-size", "1M"])
    assert sorted(os.listdir("ownperf.data")) == ["piece-000002", "piece-000004"]
    assert user.report(second)["complete"]


def test_two_recordings_can_start_at_the_same_nanosecond(built, scratch):
    compose = built / "tests/stable/compose-still"  # whose clock stands still
    with subprocess.Popen([compose, "first"], stdin=subprocess.PIPE) as first:
        wait_until(lambda: list(scratch.glob(".ownperf-*")))
        run(compose, "second", input="")
    assert first.returncode == 0 and sorted(os.listdir()) == ["first", "second"]
