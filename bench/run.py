"""Usage: run.py [TOPIC...]    Runs bench/TOPIC/measure.py for each topic, or for all.

Each topic's results are printed, and kept in build/bench/results for publish.py."""
import importlib
import json
import os
import sys
from dataclasses import asdict
from pathlib import Path

from harness import COLUMNS, RESULTS, ROWS, describe_machine, heading

# The variables that change what a topic measures.
SETTINGS = ("ONLY", "ROUNDS", "TRIALS", "PEER", "PATIENCE")


def run(topic: str) -> None:
    print(f"\n## {topic}\n\n{heading([*COLUMNS, '', 'details'])}")
    ROWS.clear()
    module = importlib.import_module(f"{topic}.measure")
    module.main()
    RESULTS.mkdir(parents=True, exist_ok=True)
    (RESULTS / f"{topic}.json").write_text(json.dumps({
        "machine": describe_machine(),
        "settings": [f"{name}={os.environ[name]}" for name in SETTINGS if name in os.environ],
        "method": str(module.__doc__).split("\n\n")[0],
        "rows": [asdict(row) for row in ROWS]}))


def main() -> int:
    known = sorted(path.parent.name for path in Path(__file__).parent.glob("*/measure.py"))
    for topic in sys.argv[1:]:
        if topic not in known:
            sys.exit(f"no benchmark is called {topic}; there are: {', '.join(known)}")
    print(describe_machine())
    for topic in sys.argv[1:] or known:
        run(topic)
    return 0


if __name__ == "__main__":
    sys.exit(main())
