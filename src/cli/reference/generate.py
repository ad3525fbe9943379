#!/usr/bin/env python3
"""Usage: generate.py FOLDER

Writes there all that follows from commands.txt: flags.h and flags.c, which have the tables for
getopt_long() and the text of --help; the man pages, in man1; and completion for three shells, by
filling in the tables of completion.bash, completion.zsh and completion.fish.
"""
from __future__ import annotations

import json
import re
import shlex
import shutil
import sys
import textwrap
from pathlib import Path

from commands import HELP, Command, Flag, Heading, Paragraph, read

HERE = Path(__file__).parent
NOTICE = "Made from src/cli/reference/commands.txt. Edit that, not this."
HELP_WIDTH = 100
HELP_COLUMN = 25  # at which what is said of a flag begins


# --help

def wrap(text: str, term: str = "", column: int = 0) -> str:
    start = f"{term}  ".ljust(column) if term else ""
    # Quotes would only crowd the text, but for those around a whole command.
    text = re.sub(r"`([^`]*)`", lambda code: code[0] if " " in code[1] else code[1], text)
    return textwrap.fill(text, HELP_WIDTH, initial_indent=start, subsequent_indent=" " * column,
                         break_on_hyphens=False, break_long_words=False)


def help_text(command: Command) -> str:
    lines = [f"{'      ' if i else 'Usage:'} ownperf {command.name} {usage}"
             for i, usage in enumerate(command.usages)]
    for text, term in command.about.brief:
        lines.append(wrap(text, f"  {term}", HELP_COLUMN) if term else wrap(text))
    for i, item in enumerate(command.items):
        if isinstance(item, Heading):
            lines += ["", f"{item.title}:"]
        elif isinstance(item, Flag):
            term = f"{'  ' if item.letter else '      '}{item.synopsis}"
            lines += [""] * (i == 0) + [wrap(item.text.brief[0].text, term, HELP_COLUMN)]
    return "\n".join([*lines, "", f"`man ownperf-{command.name}` says more.", ""])


# C

def constant(flag: Flag) -> str:
    """What getopt_long() returns for it."""
    return f"'{flag.letter}'" if flag.letter else f"OPTION_{flag.name.upper().replace('-', '_')}"


def c_header(commands: list[Command]) -> str:
    names = sorted({constant(flag) for c in commands for flag in c.flags if not flag.letter})
    return "\n".join([
        f"/* {NOTICE} */", "#pragma once", "",
        "enum {", "    OPTION_BEFORE_FIRST = 0xff, /* so that none is a letter */",
        *(f"    {name}," for name in names), "};", "",
        *(f"int cli_{c.name}(int argc, char **argv);" for c in commands), ""])


def c_subcommand(command: Command) -> list[str]:
    flags = [*command.flags, HELP]
    # A command's own flags are not ours, and --vs needs to know which recordings came before it.
    order = {"command": "+", "recordings": "-"}.get(command.operands, "")
    colons = {"no": "", "required": ":", "optional": "::"}
    letters = "".join(flag.letter + colons[flag.argument] for flag in flags if flag.letter)
    return [
        f'    {{"{command.name}", {json.dumps(command.summary)}, cli_{command.name},',
        f'     "{order}:{letters}", (const struct option[]){{',
        *(f'        {{"{f.name}", {f.argument}_argument, NULL, {constant(f)}}},' for f in flags),
        "        {0}},",
        *(f"     {json.dumps(line)}" for line in help_text(command).splitlines(keepends=True)),
        "    },"]


def c_source(commands: list[Command]) -> str:
    return "\n".join([
        f"/* {NOTICE} */", '#include "cli.h"', "",
        "const struct cli_subcommand cli_subcommands[] = {",
        *(line for command in commands for line in c_subcommand(command)), "    {0},", "};", ""])


# The man pages, in mdoc(7)

def escape(text: str) -> str:
    return text.replace("\\", r"\e").replace("'", r"\(aq")


def mdoc_inline(text: str) -> str:
    def bold(code: re.Match[str]) -> str:
        return r"\fB" + code[1].replace("-", r"\-") + r"\fP"
    return r"\&" + re.sub(r"`([^`]*)`", bold, escape(text))


def mdoc_paragraphs(paragraphs: list[Paragraph]) -> list[str]:
    lines: list[str] = []
    in_list = False
    for text, term in paragraphs:
        if term and not in_list:
            lines.append(".Bl -tag -width Ds")
        elif not term and lines:
            lines += [".El"] * in_list + [".Pp"]
        in_list = bool(term)
        if term:
            lines.append(f".It {mdoc_inline(f'`{term}`')}")
        lines += map(mdoc_inline, re.split(r"(?<=\.) (?=[A-Z])", text))  # a line for each sentence
    return lines + [".El"] * in_list


def mdoc_flag(flag: Flag) -> list[str]:
    letter = f"{flag.letter} , " if flag.letter else ""
    value = {"no": "", "required": f" Ar{flag.value}",
             "optional": f" Ns Op = Ns Ar {flag.value[2:-1]}"}[flag.argument]
    brief = flag.text.brief[0].text
    return [f".It Fl {letter}-{flag.name}{value}", mdoc_inline(f"{brief[0].upper()}{brief[1:]}."),
            *mdoc_paragraphs(flag.text.more)]


def mdoc_options(command: Command) -> list[str]:
    lines = [".Sh OPTIONS"] if command.items else []
    in_list = False
    for item in command.items:
        if isinstance(item, Heading):
            lines += [".El"] * in_list + [f".Ss {item.title}", *mdoc_paragraphs(item.text.more)]
            in_list = False
        elif isinstance(item, Flag):
            lines += [".Bl -tag -width Ds"] * (not in_list) + mdoc_flag(item)
            in_list = True
    return lines + [".El"] * in_list


def mdoc_examples(command: Command) -> list[str]:
    lines = [".Sh EXAMPLES"] if command.examples else []
    for i, (introduction, text) in enumerate(command.examples):
        if introduction.startswith("not run:"):
            lines.append(f'.\\" {introduction}')
        elif introduction:
            lines += [".Pp"] * (i > 0) + [mdoc_inline(introduction)]
        lines += [".Bd -literal -offset indent", escape(text), ".Ed"]
    return lines


def man_page(page: str, command: Command, subcommands: list[Command]) -> str:
    typed = page.replace("-", " Cm ")
    listed = [Paragraph(f"{c.summary[0].upper()}{c.summary[1:]}.", f"ownperf-{c.name}(1)")
              for c in subcommands]
    lines = [f'.\\" {NOTICE}', ".Dd $Mdocdate$", ".ds doc-volume-operating-system",
             f".Dt {page.upper()} 1", ".Os ownperf",
             ".Sh NAME", f".Nm {page}", f".Nd {command.summary}", ".Sh SYNOPSIS",
             *(f".Nm {typed}\n{mdoc_inline(usage)}" for usage in command.usages),
             ".Sh DESCRIPTION", *mdoc_paragraphs(command.about.brief + command.about.more + listed),
             *mdoc_options(command)]
    for section in command.sections:
        lines += [f".Sh {section.title}", *mdoc_paragraphs(section.text.brief)]
    lines += mdoc_examples(command)

    named = re.findall(r"(?<![\w-])([a-z][\w-]*)\((\d)\)", "\n".join(lines).replace(r"\&", " "))
    others = {(section, name) for name, section in [*named, ("ownperf", "1")]} - {("1", page)}
    references = " ,\n".join(f".Xr {name} {section}" for section, name in sorted(others))
    return "\n".join([*lines, ".Sh SEE ALSO", references, ".Pp",
                      "The manual is in the docs folder of the source.", ""])


# Completion

COMPLETION_OF_VALUE = {"DIR": "directory", "FILE": "file", "PATH": "file", "PID": "process",
                       "GROUP": "group", "EVENT": "event", "EVENTS": "event"}


def completion_of(flag: Flag, command: Command) -> str:
    """A kind of value, and after it any words that go with it."""
    if flag.completion == "output":
        extensions = re.findall(r"(?<=\s)(?:\.[a-z]+)+", help_text(command))
        return " ".join(["output", *dict.fromkeys(extensions)])
    if " " in flag.completion:
        return f"words {flag.completion}"
    return flag.completion or COMPLETION_OF_VALUE.get(flag.value.strip(), "none")


def completion_script(shell: str, commands: list[Command]) -> str:
    tables: dict[str, list[tuple[str, ...]]] = {
        "@SUBCOMMANDS@": [(c.name, c.operands, c.summary) for c in commands],
        "@FLAGS@": [(c.name, f"-{f.letter}" if f.letter else "", f"--{f.name}", f.argument,
                     completion_of(f, c), f.summary) for c in commands for f in (*c.flags, HELP)]}
    script = (HERE / f"completion.{shell}").read_text(encoding="utf-8")
    for placeholder, rows in tables.items():
        script = script.replace(placeholder, shlex.quote("\n".join(map("|".join, rows))))
    return script


def write_if_changed(path: Path, text: str) -> None:
    """So that a change of wording does not compile the whole command again."""
    if not path.exists() or path.read_text(encoding="utf-8") != text:
        path.write_text(text, encoding="utf-8")


def main(folder: Path) -> None:
    whole, commands = read(HERE / "commands.txt")
    write_if_changed(folder / "flags.h", c_header(commands))
    write_if_changed(folder / "flags.c", c_source(commands))
    for shell, name in (("bash", "ownperf"), ("zsh", "_ownperf"), ("fish", "ownperf.fish")):
        write_if_changed(folder / name, completion_script(shell, commands))

    pages = folder / "man1"
    shutil.rmtree(pages, ignore_errors=True)
    pages.mkdir()
    write_if_changed(pages / "ownperf.1", man_page("ownperf", whole, commands))
    for command in commands:
        page = f"ownperf-{command.name}"
        write_if_changed(pages / f"{page}.1", man_page(page, command, []))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
