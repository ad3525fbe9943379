"""A recording that lacks any part of any file never passes for whole."""
import json
import os
import shutil
import struct
import zlib
from pathlib import Path

import pytest
import sample
from support import run

pytestmark = pytest.mark.quick

FIRST_PACKET = 72  # of a trace stream: it is empty, so a cut there leaves only whole packets

HARMS = {
    "deleted": lambda path: path.unlink(),
    "emptied": lambda path: os.truncate(path, 0),
    "one byte short": lambda path: os.truncate(path, path.stat().st_size - 1),
}
TRACE_HARMS = {
    "cut between packets": lambda path: os.truncate(path, FIRST_PACKET),
    "ending in zeros": lambda path: path.write_bytes(path.read_bytes()[:-100] + bytes(100)),
}


def report(ownperf, recording):
    return json.loads(run(ownperf, "report", "--json", recording).stdout)


def assert_every_reader_tells(ownperf, recording, words):
    figures = report(ownperf, recording)
    assert not figures["complete"] and words in figures["missing"]
    for command in (["report"], ["export", "-o", "out.folded"]):
        result = run(ownperf, *command, recording)
        assert words in result.stdout + result.stderr
    run(ownperf, "export", recording, "-o", "out.html")
    assert "is not whole" in Path("out.html").read_text()


@pytest.mark.parametrize("name, harm", [
    *[("trace-0", harm) for harm in {**HARMS, **TRACE_HARMS}],
    *[(name, harm) for name in ("kernel/1.pt", "kernel/text", "kernel/symbols") for harm in HARMS]])
def test_a_file_that_is_short_or_gone(ownperf, built, scratch, name, harm):
    sample.write(built, "rec")
    assert report(ownperf, "rec")["complete"]
    {**HARMS, **TRACE_HARMS}[harm](scratch / "rec" / name)
    assert_every_reader_tells(ownperf, "rec", name)
    run(ownperf, "repair", "rec")
    assert_every_reader_tells(ownperf, "rec", name)


def without_piece(stream):
    """The stored events, which are one packet after the empty one, without the `piece` event."""
    piece = struct.pack("<BII", 42, sample.START % 2**32, 3)
    packet = bytearray(stream[64:].replace(piece, b"", 1))
    struct.pack_into("<II", packet, 32, 8 * len(packet), 8 * len(packet))
    struct.pack_into("<I", packet, 16, zlib.crc32(packet[20:]))
    return stream[:64] + packet


@pytest.mark.parametrize("harm", ["deleted", "one byte short", "ending in zeros"])
def test_format_1_which_lists_no_files(ownperf, scratch, harm):
    shutil.copytree(sample.STORED / "1/recording", "rec")
    stream = scratch / "rec/events"
    # The stored one is a piece, and a piece may rightly have no traced events.
    stream.write_bytes(without_piece(stream.read_bytes()))
    assert report(ownperf, "rec")["complete"]
    {**HARMS, **TRACE_HARMS}[harm](scratch / "rec/trace-0")
    assert not report(ownperf, "rec")["complete"]
    run(ownperf, "repair", "rec")
    assert not report(ownperf, "rec")["complete"]
