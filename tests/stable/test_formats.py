"""A stored recording of each format still opens whole, and means what it meant."""
import json
import re
import shutil
import struct
import zlib
from pathlib import Path

import outputs
import pytest
import sample
from support import ROOT, run
from support.serving import pprof_top

pytestmark = pytest.mark.quick

FIRST = sample.STORED / "1/recording"
ONLY_IN_FORMAT_1 = {"wall", "trace_lost", "detail_lost", "syscalls_lost", "pt_lost"}
each_format = pytest.mark.parametrize("stored", sorted(sample.STORED.iterdir()),
                                      ids=lambda path: path.name)


def files_of(recording):
    return {str(path.relative_to(recording)):
            re.sub(rb'ownperf_version = "[^"]*"', b"", path.read_bytes())
            for path in Path(recording).rglob("*") if path.is_file()}


def by_babeltrace(recording):
    """Each event's name, and the text of its fields."""
    return re.findall(r"^\[.*?\] \(.*?\) (\S+): (.*)", run("babeltrace2", recording).stdout, re.M)


@pytest.fixture
def fresh(built, scratch):
    sample.write(built, "fresh")
    return scratch / "fresh"


def fields_by_kind(recording):
    return dict(re.findall(r'("ownperf:\w+"; id = \d+);.*struct \{(.*) \}; \};',
                           (recording / "metadata").read_text()))


@each_format
def test_kinds_of_event_only_gain_fields_at_their_ends(fresh, stored):
    old, new = fields_by_kind(stored / "recording"), fields_by_kind(fresh)
    assert len(old) >= 43
    old = {kind: fields for kind, fields in old.items()
           if re.search(r":(\w+)", kind)[1] not in ONLY_IN_FORMAT_1}
    assert {kind: new[kind][:len(fields)] for kind, fields in old.items()} == old


def test_the_sample_holds_every_kind_of_event_and_field(fresh):
    kinds = {name: number for number, name in re.findall(
        r'^[A-Z_]+\((\d+), EVENT_\w+, "(\w+)"', (ROOT / "src/events/kinds.h").read_text(), re.M)
        if name not in ONLY_IN_FORMAT_1}
    metadata = (fresh / "metadata").read_text()
    assert dict(re.findall(r'"ownperf:(\w+)"; id = (\d+)', metadata)) == kinds
    assert {name for name, _ in by_babeltrace(fresh)} == {
        "every.type", "request:begin", "request:end", "cost", *(f"ownperf:{k}" for k in kinds)}

    types = re.findall(r'\[OWNPERF_INLINE_\w+\] = \{"(\w+)"',
                       (ROOT / "src/events/tracepoint.c").read_text())
    assert sorted(types) == sorted(re.findall(r"(\w+):", sample.ALL_FIELDS))


def test_babeltrace_reads_what_was_written(fresh):
    events = [event for event in by_babeltrace(fresh)
              if event[0] not in ("ownperf:layout", "ownperf:file")]
    assert [name[8:] for name, _ in events if name.startswith("ownperf:")] == [
        kind for _, kind, *_ in sample.EVENTS]
    assert len(events) == len(sample.EVENTS) + len(sample.TRACED)
    fields = dict(events)["every.type"]
    for kind, (_, value) in sample.NUMBERS.items():
        assert f"a_{kind} = {f'0x{value:X}' if kind == 'x64' else value}," in fields
    assert '"café", a_blob = { size = 2000, kept = 3, bytes = [ [0] = 0x1, [1] = 0x2, ' in fields


def with_scripts_in_order(output):
    """A .cpuprofile's script IDs say only which functions share a file."""
    numbers = {"0": "0"}
    return json.loads(re.sub(
        r'(?<="scriptId": ")\d+', lambda match: numbers.setdefault(match[0], str(len(numbers))),
        json.dumps(output)))


@each_format
@pytest.mark.parametrize("name", outputs.COMMANDS)
def test_the_json_only_gains_keys(ownperf, scratch, stored, name):
    recording = stored / "recording"
    if name.startswith(("decode", "export.trace")):
        if "without libipt" in run(ownperf, "decode", recording, status=None).stderr:
            pytest.skip("ownperf was built without libipt")
    expected = with_scripts_in_order(json.loads((stored / name).read_text()))
    produced = with_scripts_in_order(outputs.produce(ownperf, recording, name))
    if "traceEvents" in produced and stored.name == "1":  # a category that came later
        produced["traceEvents"] = [e for e in produced["traceEvents"] if e.get("cat") != "process"]
    assert outputs.known_part(produced, expected) == expected


def test_the_other_outputs(ownperf, scratch):
    """These figures follow from sample.py, and are not renewed."""
    for name in ("out.folded", "out.pprof", "out.html"):
        run(ownperf, "export", FIRST, "--arguments", "-o", name)
    assert sorted(Path("out.folded").read_text().splitlines()) == [
        "[truncated];libgone.so+0x400 1", "main;fib 2", "main;parse 5", "main;parse;[preempted] 2",
        "main;store::save 3", "main;store::save;[off-cpu] 4"]
    assert re.search(r"^ +5ms .* parse$", pprof_top("out.pprof"), re.M)
    assert "app --name" in Path("out.html").read_text()
    report = run(ownperf, "report", FIRST).stdout
    for part in ("store::save", "lseek(fd=7, offset=-2) = EBADF", "17.0 ms", "the ring was full"):
        assert part in report


@each_format
def test_repair_finds_nothing_to_do(ownperf, scratch, stored):
    shutil.copytree(stored / "recording", "copy")
    run(ownperf, "repair", "copy")
    assert files_of("copy") == files_of(stored / "recording")


@each_format
def test_repair_describes_the_events_as_they_were_written(ownperf, scratch, stored):
    shutil.copytree(stored / "recording", "copy")
    Path("copy/metadata").unlink()
    run(ownperf, "repair", "copy")
    assert by_babeltrace("copy") == by_babeltrace(stored / "recording")


def insert_packet(recording, events):
    """Puts these bytes of events in a packet of their own, before all others."""
    path = recording / "events"
    stream = path.read_bytes()
    packet = bytearray(stream[:64] + events)
    struct.pack_into("<II", packet, 32, 8 * len(packet), 8 * len(packet))
    struct.pack_into("<I", packet, 16, zlib.crc32(packet[20:]))
    path.write_bytes(stream[:64] + packet + stream[64:])


def stored_event(kind, fields):
    return struct.pack("<BI", kind, sample.START % 2**32) + fields


def test_what_a_later_release_adds_is_passed_over(ownperf, fresh):
    def report():
        return json.loads(run(ownperf, "report", "--json", fresh).stdout)

    before = report()
    # The kind `file` has gained two fields.
    insert_packet(fresh, stored_event(44, b"\x2dsqsW\0") + stored_event(
        45, b"events\0" + struct.pack("<Q", 1) + b"more\0\x01" + bytes(8)) + stored_event(
        44, b"\x2dsq\0"))
    assert report() == before

    insert_packet(fresh, stored_event(44, b"\xc8usI\0") + 3 * stored_event(
        200, bytes(4) + b"text\0\x02\0" + bytes(8)))
    after = report()
    assert after["functions"] == before["functions"] and not after["complete"]
    assert "3 events are of kinds that only a newer ownperf knows" in after["missing"]
    (fresh / "metadata").unlink()
    assert "Upgrade ownperf" in run(ownperf, "repair", fresh, status=1).stderr


@pytest.mark.parametrize("events", [stored_event(200, b""), stored_event(44, b"\x0fus\0"),
                                    stored_event(44, b"\xc8?\0"), stored_event(44, b"\x2cb\0")],
                         ids=["undeclared", "other types", "unknown type", "of layouts"])
def test_a_senseless_layout_is_damage(ownperf, fresh, events):
    insert_packet(fresh, events)
    assert "invalid event" in run(ownperf, "report", fresh, status=1).stderr


@pytest.mark.parametrize("has_metadata", [True, False])
def test_a_newer_format_is_refused_and_left_alone(ownperf, fresh, has_metadata):
    newer = sample.VERSION + 1
    fresh.rename("newer")
    metadata = Path("newer/metadata")
    metadata.write_text(has_metadata * re.sub(r"ownperf_format = \d+", f"ownperf_format = {newer}",
                                              metadata.read_text()))
    with open("newer/events", "r+b") as events:
        events.seek(12)
        events.write(struct.pack("<I", newer))
    before = files_of("newer")
    for words in (["report"], ["export", "-o", "x.html"], ["decode"], ["diff", FIRST], ["repair"]):
        result = run(ownperf, *words, "newer", status=None)
        assert result.returncode and not result.stdout
        assert f"newer has format version {newer}, which is newer" in result.stderr
        assert "Upgrade ownperf" in result.stderr
    assert files_of("newer") == before
