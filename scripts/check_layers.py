#!/usr/bin/env python3
"""Fails if a file under src/ includes one of a higher layer, or folders include each other in a
circle. docs/architecture.md explains the layers."""
import re
import sys
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import Iterator, NamedTuple

# From the lowest to the highest. A folder belongs to the layer of its first component.
LAYERS = [{"base"}, {"os"}, {"agent"}, {"events"}, {"recording", "unwind", "symbols", "counters"},
          {"collect"}, {"sources"}, {"analysis"}, {"output"}, {"session"}, {"cli"}]
HEIGHT = {name: height for height, layer in enumerate(LAYERS) for name in layer}


class Include(NamedTuple):
    """Both paths are relative to src/."""
    file: Path
    line: int
    header: Path

    def __str__(self) -> str:
        return f"src/{self.file}:{self.line}: includes {self.header}"


def find_includes(source: Path) -> Iterator[Include]:
    for path in sorted(source.rglob("*.[ch]")):
        for number, line in enumerate(path.read_text().splitlines(), 1):
            if not (match := re.match(r'\s*#\s*include\s+["<](.+?)[">]', line)):
                continue
            for header in (path.parent / match[1], source / match[1]):
                if header.is_file() and header.resolve().is_relative_to(source):
                    yield Include(path.relative_to(source), number,
                                  header.resolve().relative_to(source))
                    break


def objection(include: Include) -> str:
    """Why the include is not allowed, or nothing if it is."""
    ours, theirs = include.file.parts, include.header.parts
    if ours[0] not in HEIGHT or theirs[0] not in HEIGHT:
        return "but one of their folders has no layer in scripts/check_layers.py"
    if HEIGHT[theirs[0]] > HEIGHT[ours[0]]:
        return "which is in a higher layer"
    if ours[0] == "cli" and theirs[0] != "cli":
        return "but the command uses only the public API"
    if ours[0] == theirs[0] == "sources" and len(theirs) > 2 and ours[1] != theirs[1]:
        return "but no source may name another"
    return ""


def find_circle(includes: list[Include]) -> list[Include]:
    """The includes that make up one circle of folders, if there is any."""
    needs: dict[Path, set[Path]] = {}
    for include in includes:
        if include.file.parent != include.header.parent:
            needs.setdefault(include.file.parent, set()).add(include.header.parent)
    try:
        TopologicalSorter(needs).prepare()
    except CycleError as error:
        steps = set(zip(error.args[1][1:], error.args[1]))
        return [each for each in includes if (each.file.parent, each.header.parent) in steps]
    return []


def main() -> int:
    source = Path(sys.argv[1] if len(sys.argv) > 1 else "src").resolve()
    includes = list(find_includes(source))
    faults = [f"{include}, {objection(include)}" for include in includes if objection(include)]
    allowed = [include for include in includes if not objection(include)]
    faults += [f"{include}, which is part of a circle" for include in find_circle(allowed)]
    print(*faults, sep="\n", end="\n" if faults else "", file=sys.stderr)
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
