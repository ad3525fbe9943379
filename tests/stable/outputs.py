"""What the command makes of a stored recording."""
import json
from pathlib import Path

from support import run

# After `ownperf`, with @ for the recording. Each prints JSON, or writes the file that it is named.
COMMANDS = {
    "report.json": "report @ --json --tree",
    "diff.json": "diff @ @ --json",
    "decode.json": "decode @ --json",
    "decode-instructions.json": "decode @ --json --instructions",
    "decode-packets.json": "decode @ --json --packets",
    "export.cpuprofile": "export @ --arguments -o export.cpuprofile",
    "export.speedscope.json": "export @ --arguments -o export.speedscope.json",
    "export.trace.json": "export @ -o export.trace.json",
}
# Prose, a version and estimates: only the type of these is kept to.
FREE = {"summary", "exporter", "noise"}


def produce(ownperf, recording, name):
    words = [recording if word == "@" else word for word in COMMANDS[name].split()]
    printed = run(ownperf, *words).stdout
    return json.loads(Path(name).read_text() if name in words else printed, object_hook=lambda o: {
        key: type(value)() if key in FREE else value for key, value in o.items()})


def known_part(new, old):
    """`new` without the keys that have been added since `old`."""
    if isinstance(new, dict) and isinstance(old, dict):
        return {key: known_part(new[key], old[key]) for key in old if key in new}
    if isinstance(new, list) and isinstance(old, list):
        return [*map(known_part, new, old), *new[len(old):]]
    return new


def lay_out(value, indent=""):
    """JSON with short objects on one line each."""
    text, inner = json.dumps(value, ensure_ascii=False), indent + " "
    if len(text) < 240 or not isinstance(value, (dict, list)):
        return text
    parts = ([f'"{key}": {lay_out(item, inner)}' for key, item in value.items()]
             if isinstance(value, dict) else [lay_out(item, inner) for item in value])
    return text[0] + ",".join(f"\n{inner}{part}" for part in parts) + f"\n{indent}{text[-1]}"
