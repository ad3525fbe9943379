"""Options that are repeated, and times."""
import os
import random
import re

import pytest
from support import run

LISTS = {"--thread", "--process", "--label", "--threads", "--cpus", "--trace", "--syscalls",
         "--counters", "--pid", "--focus", "--hide", "--source-map"}
LISTS_OF = {"stat": {"--event"}, "share": {"--event", "--cgroup"}, "diff": {"--output"},
            "compare": {"--output"}, "report": {"--by"}}
# Two good values for each kind that --help names.
VALUES = {"TIME": ("1", "2"), "SIZE": ("16384", "32768"), "MS": ("10", "20"),
          "--max-size": ("1M", "2M"), "--engine": ("perf", "timer"),
          "--kernel-trace": ("pt", "samples"), "--by": ("function", "program"),
          "--measure": ("cpu", "wall")}


def options_with_values(ownperf):
    for subcommand in re.findall(r"^  (\w+) ", run(ownperf, "--help").stdout, re.M):
        text = run(ownperf, subcommand, "--help").stdout
        for option, kind in re.findall(r"^ {2,6}(?:-\w, )?(--[a-z-]+)(?:\[=| (?=[A-Z]+ ))(\w+)",
                                       text, re.M):
            yield subcommand, option, kind


def test_no_repeated_option_drops_a_value(ownperf, scratch):
    """--help comes last, so nothing runs if the rest is taken."""
    options = list(options_with_values(ownperf))
    assert len(options) > 60
    for subcommand, option, kind in options:
        first, second = VALUES.get(option) or VALUES.get(kind, ("4", "5"))
        result = run(ownperf, subcommand, f"{option}={first}", f"{option}={second}", "--help",
                     status=None)
        if option in LISTS | LISTS_OF.get(subcommand, set()):
            assert result.returncode == 0, (subcommand, option, result.stderr)
        else:
            assert result.returncode in (2, 125), (subcommand, option)
            assert re.search(f'{option}\\)? is given twice, as "{first}" and "{second}"',
                             result.stderr), (subcommand, option, result.stderr)


@pytest.mark.parametrize("words", [["--slow", "a", "--slow", "b"], ["--slow=a", "--slow"]])
def test_an_optional_value_is_not_dropped_either(user, words):
    assert "--slow is given twice" in user("report", *words, status=2).stderr


def test_saying_the_same_twice_is_harmless(user):
    user("record", "-q", "-q", "-F", "50", "--rate", "50", "true")
    assert user.report()["rate_requested"] == 50


def test_every_option_for_a_time_takes_every_form(ownperf, scratch):
    options = [each for each in options_with_values(ownperf) if each[2] in ("TIME", "MS")]
    assert len(options) > 12
    for subcommand, option, _ in options:
        for time in ("1m30s", "1d"):
            run(ownperf, subcommand, option, time, "--help")


def test_times_have_their_values(user):
    """A range that ends where it starts is refused, and one that is a little longer is not."""
    def is_empty(start, end):
        return "ends before" in user("report", "--from", start, "--to", end, status=1).stderr

    times = {"1m30s": 90, "1d": 86400, " 1H 30M\r\n": 5400, "2 minutes": 120, "1.5h": 5400,
             "1s250ms": 1.25, "1d2h3m4s": 93784, "500000µs": 0.5, "500000μs": 0.5, "1e2": 100}
    chance, units = random.Random(1), {"d": 86400, "h": 3600, "m": 60, "s": 1}
    for _ in range(10):
        parts = {unit: chance.randrange(1, 99) for unit in units if chance.random() < 0.7}
        times["".join(f"{n}{unit}" for unit, n in parts.items()) or "1"] = sum(
            n * units[unit] for unit, n in parts.items()) or 1
    user.record("true")
    for text, seconds in times.items():
        assert is_empty(text, seconds) and not is_empty(text, seconds + 0.001), text


@pytest.mark.parametrize("text", ["1m30", "30s1m", "1m1m", "1 2", "1:30", "1,5", "0x1d", "1m-3s",
                                  "-1", "", "m", "inf", "nan", "1y", "99999d"])
def test_a_doubtful_time_is_refused(user, text):
    assert "such as 1.5, 250ms, 1m30s or 1d" in user("record", "-d", text, "true",
                                                     status=125).stderr


def test_long_times_are_not_cut_short(user):
    user("record", "-d", "100d", "--rotate", "50d", "sleep", "0.3")
    assert user.report()["elapsed_seconds"] >= 0.3
    assert os.listdir("ownperf.data") == ["piece-000001"]
