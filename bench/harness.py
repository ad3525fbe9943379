"""Interleaved rounds, medians with their spread, and the rows of the result table."""
import os
import platform
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Optional, TypeVar

BUILD = Path(__file__).resolve().parents[1] / "build"
RESULTS = BUILD / "bench/results"
T = TypeVar("T")


def describe_machine() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return (f"{model[1] if model else platform.machine()}, {os.cpu_count()} CPUs, "
            f"Linux {platform.release().partition('-')[0]}")


def interleave(rounds: int, contenders: Mapping[str, Callable[[], T]]) -> dict[str, list[T]]:
    """Runs every contender once a round, starting with a different one each time."""
    names = list(contenders)
    results: dict[str, list[T]] = {name: [] for name in names}
    for turn in range(rounds):
        for name in names[turn % len(names):] + names[:turn % len(names)]:
            results[name].append(contenders[name]())
    return results


def ratios(ours: Sequence[float], theirs: Sequence[float]) -> list[float]:
    return [a / b for a, b in zip(ours, theirs)]


def number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"


def spread(values: Sequence[float], unit: str = "") -> str:
    return f"{number(median(values))}{unit} ({number(min(values))} to {number(max(values))})"


@dataclass
class Row:
    """A result as text. `figure` and `peer` are the two sides of a ratio."""
    measure: str
    figure: str = ""
    peer: str = ""
    result: str = ""
    spread: str = ""
    target: str = ""
    is_missed: bool = False
    is_published: bool = True
    why: str = ""


COLUMNS = ("measure", "figure", "peer", "result", "spread", "target")
ROWS: list[Row] = []


def heading(columns: Sequence[str]) -> str:
    return f"| {' | '.join(columns)} |\n" + "|---" * len(columns) + "|"


def with_unit(value: float, unit: str) -> str:
    rounded = float(f"{value:.3g}") if abs(value) < 99 else value
    return f"{number(rounded)} {unit.strip()}".strip()


def add(result: Row, details: str) -> None:
    ROWS.append(result)
    cells = [getattr(result, column) for column in COLUMNS]
    verdict = "MISSED" if result.is_missed else "met" if result.target else ""
    print(f"| {' | '.join([*cells, verdict, details])} |", flush=True)


def row(measure: str, details: str, values: Sequence[float], unit: str = "", *,
        at_most: Optional[float] = None, at_least: Optional[float] = None, publish: bool = False,
        why: str = "", sides: tuple[str, str] = ("", "")) -> None:
    """Reports one result, and whether its median meets the target.

    docs/benchmarks.md has the rows with a target or with `publish`, and leaves `details` out. It
    gives `why`, in whole sentences, if the target is missed."""
    target = ", ".join(f"{sign} {with_unit(bound, unit)}"
                       for sign, bound in (("≥", at_least), ("≤", at_most)) if bound is not None)
    is_missed = ((at_most is not None and median(values) > at_most)
                 or (at_least is not None and median(values) < at_least))
    least, most = with_unit(min(values), ""), with_unit(max(values), "")
    add(Row(measure, *sides, with_unit(median(values), unit),
            f"{least}–{most}" if len(values) > 1 else "", target, is_missed,
            publish or bool(target), why if is_missed else ""), details)


def ratio_row(measure: str, figures: Sequence[float], peer: Sequence[float], unit: str, *,
              at_most: Optional[float] = None, at_least: Optional[float] = None,
              publish: bool = False, why: str = "", details: str = "") -> None:
    """Reports each round's figure over the peer's, beside the median of either in `unit`."""
    row(measure, details, ratios(figures, peer), "×", at_most=at_most, at_least=at_least,
        publish=publish, why=why,
        sides=(with_unit(median(figures), unit), with_unit(median(peer), unit)))


def not_measured(measure: str, reason: str) -> None:
    add(Row(measure, result="not measured", why=reason), reason)
