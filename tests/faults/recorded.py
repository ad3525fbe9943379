"""Scenarios whose recordings must be right, or say what they lack."""
import json
import re
from pathlib import Path

from faults.injection import Scenario, names_cause, source_of
from support import run


def declares_loss(built, home):
    report = json.loads(run(built / "ownperf", "report", "--json", "--no-debug-info",
                            home / "recording").stdout)
    return report["losses"] or report["unsampled"]


class Generated(Scenario):
    """Of tests/runtimes/jit.c, whose callers show whether a name is right."""

    def inspect(self, built, home, outcome):
        for name in outcome.out.split():
            Path(home, name).unlink()
        if outcome.status or names_cause(outcome.err, outcome.injected):
            return
        run(built / "ownperf", "export", "--no-debug-info", home / "recording", "-o",
            home / "recording.folded")
        stacks = (home / "recording.folded").read_text()
        if any(int(n) % 4 != int(k) for k, n in re.findall(r"call_(\d);f_(\d+)", stacks)):
            yield "code has the wrong name"
        if ";f_100" not in stacks and not declares_loss(built, home):
            yield "code is silently unnamed"


class Allocating(Scenario):
    """Of the scene "mappings" in tests/heap/subject.c."""

    def inspect(self, built, home, outcome):
        if outcome.status or names_cause(outcome.err, outcome.injected):
            return
        report = json.loads(run(built / "ownperf", "report", "--json", "--no-debug-info",
                                home / "recording").stdout)
        figures = [report["heap"].get(key, {}).get("value")
                   for key in ("peak", "live", "mapped", "mapped_live")]
        is_declared = report["losses"] or report["unsampled"] or report["warnings"]
        assert outcome.injected or not is_declared
        if figures != [(32 << 20) + 1009, 1009, 12 << 20, 10 << 20] and not is_declared:
            yield f"the heap's figures are silently {figures}"


class Traced(Scenario):
    """Of tests/pt/puppet.c, which makes four calls."""

    def spares(self, built, place):
        """The stand-in for the driver is in the library under test."""
        frame = place.split()[1]
        return frame[0] == "w" and "/tests/pt/" in source_of(built, frame)

    def inspect(self, built, home, outcome):
        if outcome.status or not (home / "recording").exists():
            return
        decoded = run(built / "ownperf", "decode", "--json", home / "recording", status=None)
        calls = json.loads(decoded.stdout or "{}").get("calls", [])
        assert outcome.injected or not outcome.err, outcome.err
        has_said_why = names_cause(outcome.err, outcome.injected)
        if len(calls) != 4 and not has_said_why and not declares_loss(built, home):
            yield f"it silently has {len(calls)} calls: {decoded.stderr}"
