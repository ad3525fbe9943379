"""Reads commands.txt, whose opening comment describes its form."""
from __future__ import annotations

import re
import textwrap
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

FLAG = re.compile(r"(?:-(?P<letter>\w), )?--(?P<name>[a-z][a-z0-9-]*)"
                  r"(?P<value> [A-Z]+|\[=\S+\])?(?: \{(?P<completion>.+)\})?")


class Paragraph(NamedTuple):
    text: str
    term: str = ""  # if it is a row of a list


class Text(NamedTuple):
    brief: list[Paragraph]  # for --help and the man page
    more: list[Paragraph]  # for the man page alone


class Flag(NamedTuple):
    letter: str  # or ""
    name: str  # without its dashes
    value: str  # "", " VALUE" or "[=VALUE]"
    completion: str  # what stood in braces
    text: Text

    @property
    def synopsis(self) -> str:
        return f"{f'-{self.letter}, ' if self.letter else ''}--{self.name}{self.value}"

    @property
    def summary(self) -> str:
        return self.text.brief[0].text.replace("`", "")

    @property
    def argument(self) -> str:
        """In getopt's words."""
        return {"": "no", " ": "required", "[": "optional"}[self.value[:1]]


class Heading(NamedTuple):
    title: str
    text: Text


class Use(NamedTuple):
    group: str
    names: list[str]  # none means all


@dataclass
class Command:
    name: str
    summary: str  # "" for a group of flags
    usages: list[str] = field(default_factory=list)
    operands: str = "none"
    about: Text = Text([], [])
    items: list[Flag | Heading | Use] = field(default_factory=list)
    sections: list[Heading] = field(default_factory=list)
    examples: list[tuple[str, str]] = field(default_factory=list)  # introduction and commands

    @property
    def flags(self) -> list[Flag]:
        return [item for item in self.items if isinstance(item, Flag)]


HELP = Flag("h", "help", "", "", Text([Paragraph("list the options")], []))


def read_paragraphs(body: str) -> list[Paragraph]:
    paragraphs = []
    for part in re.split(r"\n\n|\n(?=\| )", body):
        text = " ".join(part.split())
        if row := re.fullmatch(r"\| (.+?) \| (.+)", text):
            paragraphs.append(Paragraph(row[2], row[1]))
        elif text:
            paragraphs.append(Paragraph(text))
    return paragraphs


def read_text(body: str) -> Text:
    brief, _, more = f"\n{body}".partition("\n+ ")
    return Text(read_paragraphs(brief), read_paragraphs(more))


def add_entry(command: Command, head: str, body: str) -> None:
    keyword, _, rest = head.partition(" ")
    text = read_text(body)
    if flag := FLAG.fullmatch(head):
        if len(text.brief) != 1:
            raise SystemExit(f"commands.txt: {head} needs one paragraph for --help")
        command.items.append(Flag(text=text, **flag.groupdict("")))
    elif keyword == "usage":
        command.usages.append(rest)
    elif keyword == "operands" and rest in ("command", "recording", "recordings", "file"):
        command.operands = rest
    elif keyword == "about":
        command.about = text
    elif keyword == "heading":
        command.items.append(Heading(rest, text))
    elif keyword == "use":
        group, *names = rest.split()
        command.items.append(Use(group, [name.lstrip("-") for name in names]))
    elif keyword == "section":
        command.sections.append(Heading(rest, text))
    elif keyword == "example":
        command.examples.append((rest, body.strip("\n")))
    else:
        raise SystemExit(f"commands.txt: cannot read the line \"{head}\"")


def expand_uses(command: Command, commands: dict[str, Command]) -> None:
    """Replace each Use with the flags that it stands for."""
    items, command.items = command.items, []
    for item in items:
        if not isinstance(item, Use):
            command.items.append(item)
            continue
        offered = {flag.name: flag for flag in commands[item.group].flags}
        given = {flag.name for flag in command.flags}
        command.items += [offered[name] for name in item.names or offered if name not in given]

    flags = [*command.flags, HELP]
    forms = [flag.name for flag in flags] + [flag.letter for flag in flags if flag.letter]
    if twice := {form for form in forms if forms.count(form) > 1}:
        raise SystemExit(f"commands.txt: {command.name} has {', '.join(twice)} twice")


def read(path: Path) -> tuple[Command, list[Command]]:
    """The command as a whole, and its subcommands."""
    source = re.sub(r"^#.*\n", "", path.read_text(encoding="utf-8"), flags=re.M)
    commands: dict[str, Command] = {}
    for head, body in re.findall(r"^(\S.*)\n((?:(?: .*)?\n)*)", source, re.M):
        if start := re.fullmatch(r"\[(\w+)\] ?(.*)", head):
            current = commands[start[1]] = Command(start[1], start[2])
        else:
            add_entry(current, head, textwrap.dedent(body))
    for command in commands.values():
        expand_uses(command, commands)
    whole = commands.pop("ownperf")
    return whole, [command for command in commands.values() if command.summary]
