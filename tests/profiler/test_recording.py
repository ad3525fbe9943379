"""The recording as a CTF trace, and what happens when it or the command line is wrong."""
import os
import random
import re
import shutil
import struct
from collections import Counter
from pathlib import Path

import pytest
from support import run
from support.profiler import wait_until

EVENTS, METADATA = Path("ownperf.data/events"), Path("ownperf.data/metadata")


@pytest.fixture
def recorded(auto, programs):
    auto.record(programs / "split", 900)
    return auto


def packet_offsets():
    data, offsets = EVENTS.read_bytes(), [0]
    while offsets[-1] < len(data):
        offsets.append(offsets[-1] + struct.unpack_from("<I", data, offsets[-1] + 36)[0] // 8)
    return offsets


def samples_by_babeltrace():
    result = run("babeltrace2", "ownperf.data")
    assert result.stderr == ""
    return result.stdout.count("ownperf:sample:")


def test_babeltrace_alone_can_rebuild_the_profile(profiler, programs):
    profiler.record("sh", "-c", f"{programs}/split 300; {programs}/threads 2 100 2")
    result = run("babeltrace2", "ownperf.data")
    assert result.stderr == ""

    names, frames, stacks, weights = {}, {}, {0: ()}, Counter()
    for kind, body in re.findall(r"ownperf:(\w+): (.*)", result.stdout):
        field = dict(re.findall(r'(\w+) = "?([^",]*?)"?(?:,| })', body))
        if kind == "function":
            names[field["id"]] = field["name"]
        elif kind == "frame":
            frames[field["id"]] = names[field["function"]]
        elif kind == "stack":
            stack, added = stacks[int(field["parent"])], re.findall(r"\] = (\d+)", body)
            for number, frame in enumerate(added, int(field["id"]) - len(added) + 1):
                stacks[number] = stack = (*stack, frames[frame])
        elif kind in ("sample", "uncovered"):
            weights[stacks[int(field["stack"])][-1]] += int(field["weight"])

    report = profiler.report("--no-debug-info")
    assert result.stdout.count("ownperf:sample:") == report["samples"]
    assert sum(weights.values()) == report["weight"]
    for name in ("sixty", "worker"):
        assert weights[name] == next(f["self"] for f in report["functions"] if f["name"] == name)


@pytest.mark.parametrize("tail", [b"", bytes(5000)], ids=["cut", "zeroed"])
def test_a_cut_recording_opens_and_is_repaired(recorded, tail):
    whole, offsets = recorded.report()["samples"], packet_offsets()
    damaged = EVENTS.read_bytes()[: offsets[3] + 100] + tail
    EVENTS.write_bytes(damaged)
    report = recorded.report()
    assert 0 < report["samples"] < whole and not report["complete"]
    assert "cut off" in recorded("report").stdout

    recorded("repair")
    assert samples_by_babeltrace() == report["samples"]
    [trimmed] = Path("ownperf.data/trimmed").iterdir()
    assert EVENTS.read_bytes() + trimmed.read_bytes() == damaged
    assert "no repair" in recorded("repair").stdout


def test_any_changed_byte_is_noticed(recorded):
    data, offsets, chance = EVENTS.read_bytes(), packet_offsets(), random.Random(1)
    places = [
        *range(offsets[2], offsets[2] + 64),
        *chance.sample(range(offsets[1], offsets[-2]), 60),
    ]
    for place in places:
        EVENTS.write_bytes(
            data[:place] + bytes([data[place] ^ 1 << chance.randrange(8)]) + data[place + 1 :]
        )
        message = recorded("report", status=1).stderr
        start = max(offset for offset in offsets if offset <= place)
        assert "corrupt" in message and f"byte {start} " in message and "ownperf repair" in message


def test_cut_metadata_is_rewritten(recorded):
    samples = recorded.report()["samples"]
    first_line = run("babeltrace2", "--clock-date", "ownperf.data").stdout[:17]
    METADATA.write_bytes(METADATA.read_bytes()[:500])
    assert "metadata is cut" in recorded("report", status=1).stderr
    recorded("repair")
    assert samples_by_babeltrace() == recorded.report()["samples"] == samples
    assert run("babeltrace2", "--clock-date", "ownperf.data").stdout[:17] == first_line


def test_a_newer_version_is_refused_and_left_alone(recorded):
    newer = re.sub(r"ownperf_format = \d+;", "ownperf_format = 99;", METADATA.read_text())
    METADATA.write_text(newer)
    for arguments in (["report"], ["repair"], ["export", "-o", "x.folded"]):
        assert "version 99, which is newer" in recorded(*arguments, status=1).stderr
    assert METADATA.read_text() == newer


def test_what_is_not_a_recording_is_named_and_never_touched(auto):
    Path("file").write_text("precious")
    for folder, name in (("notes", "todo"), ("lttng", "metadata")):
        os.mkdir(folder, 0o777)
        Path(folder, name).write_text("/* CTF 1.8 */\n" + 'env { tracer_name = "other"; };\n' * 9)
    before = sorted(Path().rglob("*"))

    assert "no recording at ownperf.data" in auto("report", status=1).stderr
    assert "another program" in auto("report", "lttng", status=1).stderr
    for path in ("file", "notes", "lttng"):
        assert "not an ownperf recording" in auto("report", path, status=1).stderr
        assert "not an ownperf recording" in auto("repair", path, status=1).stderr
        assert "left alone" in auto.record("touch", "ran", flags=["-o", path], status=125).stderr
    assert sorted(Path().rglob("*")) == before


def test_the_previous_recording_is_kept(auto):
    for word in ("first", "second", "third"):
        auto.record("echo", word, flags=["-o", "ownperf.data/"])
    assert auto.report()["command"] == "echo third"
    assert auto.report("ownperf.data.old")["command"] == "echo second"

    Path("ownperf.data.old/flame.html").touch()
    assert "flame.html" in auto.record("true", status=125).stderr
    assert auto.report()["command"] == "echo third"
    assert sorted(os.listdir()) == ["ownperf.data", "ownperf.data.old"]


def test_an_empty_directory_is_used_as_it_stands(auto):
    os.mkdir("empty")
    os.chmod("empty", 0o777)
    auto.record("true", flags=["-o", "empty"])
    assert auto.report("empty")["complete"] and os.listdir() == ["empty"]


def test_a_recording_in_progress_is_safe(auto):
    recorder = auto.start("--", "cat", stdin=-1)
    wait_until(EVENTS.exists)
    assert "another ownperf" in auto.record("true", status=125).stderr
    assert "still being recorded" in auto("repair", status=1).stderr
    recorder.communicate("")
    assert recorder.returncode == 0


def test_a_command_that_cannot_run_costs_no_recording(profiler):
    profiler.record("echo", "old")
    profiler.record("echo", "new")
    Path("plain").write_text("echo\n")
    Path("orphan").write_text("#!/no/such/shell\n")
    os.chmod("orphan", 0o755)
    assert "command not found" in profiler.record("no-such-command", status=127).stderr
    assert "Permission denied" in profiler.record("./plain", status=126).stderr
    assert "interpreter" in profiler.record("./orphan", status=127).stderr
    assert [profiler.report(path)["command"] for path in ("ownperf.data", "ownperf.data.old")] == [
        "echo new",
        "echo old",
    ]
    assert sorted(os.listdir()) == ["orphan", "ownperf.data", "ownperf.data.old", "plain"]

    os.chmod("plain", 0o755)
    assert profiler.record("./plain").stdout == "\n"


@pytest.mark.parametrize(
    "arguments, cause",
    [
        *[
            (["-F", rate, "true"], "from 0 to 25000")
            for rate in ("-5", "fast", "", "1e9", "99.5", "nan", "9 9")
        ],
        (["-d", "0", "true"], "above zero"),
        (["-d", "soon", "true"], "such as 1.5"),
        (["--engine", "magic", "true"], "timer or paced"),
        (["--stack-size", "1M", "true"], "to 65536"),
        (["--bogus", "true"], "--bogus is not an option"),
        (["-g", "true"], "Stacks are always recorded"),
        (["--call-graph=dwarf", "true"], "Stacks are always recorded"),
        (["-o", "flame.html", "true"], "with `ownperf export`"),
        (["-o"], "-o needs a value"),
        ([], "no command"),
        (["--"], "no command"),
        (["-p", "1", "true"], "not both"),
        (["-o", "no/such/folder", "true"], "No such file"),
        (["--engine", "timer", "-e", "faults", "true"], "only CPU time"),
    ],
)
def test_bad_arguments(auto, arguments, cause):
    assert cause in auto("record", *arguments, status=125).stderr
    assert not os.listdir()


def test_a_command_that_is_not_found_gets_a_likely_reason(auto):
    shutil.copy("/bin/true", "app")
    for command, reason in [("app", "put ./ before it"), ("./app 1", "each argument apart"),
                            ("A=1", "after `env`")]:
        assert reason in auto.record(command, status=127).stderr
    assert "ownperf record -- ./app" in auto("./app", status=2).stderr
    assert auto("help", "record").stdout == auto("record", "--help").stdout


@pytest.mark.parametrize("rate", ["2000", " 2000 ", "2k", "2 kHz", "2000HZ\r\n"])
def test_arguments_as_people_type_them(auto, rate):
    auto("Record", "--engine", " Timer\r", "-F", rate, "true")
    assert (auto.report()["engine"], auto.report()["rate_requested"]) == ("timer", 2000)


def test_a_recording_reads_on_another_machine(auto, programs):
    shutil.copy(programs / "split", "app")
    auto.shallow().record("./app", 300)
    os.unlink("app")
    run(*auto.prefix, "cp", "-r", "ownperf.data", "moved")
    assert auto.report("moved")["functions"][0]["name"] == "sixty"
