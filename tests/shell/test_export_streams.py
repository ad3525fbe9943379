"""`export` to standard output, and as a picture."""
import gzip
import subprocess
from collections import Counter
from pathlib import Path
from xml.etree import ElementTree

import pytest
from support.profiler import AWKWARD, compile_awkward

SVG = "{http://www.w3.org/2000/svg}"


def frames(path):
    """Each one's name, left edge, width and distance below the root."""
    groups = list(ElementTree.parse(path).iter(f"{SVG}g"))
    boxes = [[float(g.find(f"{SVG}rect").get(key)) for key in ("x", "width", "y")] for g in groups]
    return [(g.find(f"{SVG}title").text.rsplit(" (", 1)[0], x, width, y - boxes[0][2])
            for g, (x, width, y) in zip(groups, boxes)]


def test_standard_output_gets_what_a_file_would(user, programs):
    user.record(programs / "split", 50)
    for name in ("folded", "svg", "speedscope.json"):
        user("export", "-o", f"out.{name}")
        result = user("export", "--format", f" .{name.upper()}\r")
        assert result.stdout == Path(f"out.{name}").read_text() and "samples of" in result.stderr
    packed = subprocess.check_output([user.ownperf, "export", "-o", "-", "--format", "pprof"])
    assert b"sixty" in gzip.decompress(packed)

    assert "--format folded" in user("export", "-o", "-", status=2).stderr
    assert "standard output" in user("export", "-o", "a.svg", "--format", "html", status=2).stderr
    assert ".folded" in user("export", "--format", "png", status=1).stderr
    full = user.under("sh", "-c", 'exec "$@" >/dev/full', "sh")
    assert "No space" in full("export", "--format", "folded", status=1).stderr


def test_the_picture_has_the_reports_shares_and_names_stay_text(user):
    user.record(compile_awkward(), 200)
    user("export", "-o", "flame.svg")
    drawn, widths = frames("flame.svg"), Counter()
    for name, left, width, height in drawn:
        widths[name] += width
        assert not height or any(x - 0.02 <= left and left + width <= x + w + 0.02
                                 for _, x, w, h in drawn if h == height - 16), name
    totals = {f["name"]: f["total_percent"] for f in user.report()["functions"]}
    for name in (*AWKWARD, "main"):
        assert 100 * widths[name] / widths["all"] == pytest.approx(totals[name], abs=0.05)


def test_an_empty_picture_says_why(user):
    user.record("true", flags=["-F", "0"])
    user("export", "-o", "flame.svg")
    assert frames("flame.svg") == [] and "Sampling was off" in Path("flame.svg").read_text()
