"""--help, the man pages and the manual name what the product has, and lead where they say."""
import re
from urllib.parse import unquote

import pytest
from pages import MAN_PAGES, MANUAL, MARKDOWN, OWNPERF, arguments, name, prose, shell_blocks
from support import ROOT, run

FOREIGN_OPTIONS = {"--perf-basic-prof", "--perf-prof", "-w", "-g"}  # of Node, Go and cc


def test_every_flag_is_handled(ownperf, helps):
    """A flag that is described reaches code that knows it, whatever that makes of its value."""
    for subcommand, text in helps.items():
        for flag, value in re.findall(r"^ {2,6}(?:-\w, )?(--[a-z-]+)( [A-Z]+ )?", text, re.M):
            said = run(ownperf, subcommand, f"{flag}=1" if value else flag, "--help", status=None)
            assert "is not an option" not in said.stderr, (subcommand, flag)


def test_the_man_pages_cover_the_product():
    pages = {page.name: page.read_text() for page in MAN_PAGES}
    assert set(re.findall(r"In (ownperf/\w+\.h)", pages["ownperf.3"])) == {
        "ownperf/ownperf.h", *re.findall("<(.*)>", (ROOT / "include/ownperf/ownperf.h").read_text())
    } - {"ownperf/base.h"}

    sources = "".join(path.read_text() for path in ROOT.glob("src/**/*.[ch]"))
    variables = re.findall(r'(?:getenv\(|variable_\w+\(|take_\w+\(|_VARIABLE )"([A-Z_]+)"', sources)
    environment = pages["ownperf.1"].partition(".Sh ENVIRONMENT")[2].partition(".Sh ")[0]
    terms = re.findall(r"^\.It .*?fB(.*)", environment, re.M)
    terms += re.findall(r"^\.(?:It )?Ev .*", pages["ownperf.3"], re.M)
    described = set(re.findall(r"\b[A-Z][A-Z_]+", " ".join(terms)))
    assert set(variables) - {"PATH", "LD_PRELOAD"} == described - {"LD_PRELOAD"}
    for page, section in re.findall(r"Xr (ownperf\S*) (\d)", "".join(pages.values())):
        assert f"{page}.{section}" in pages


def test_the_man_pages_are_well_formed():
    assert len(MAN_PAGES) > 16
    complaints = run("mandoc", "-Tlint", "-Wwarning", *MAN_PAGES, status=None).stdout.splitlines()
    assert [line for line in complaints if "date in the future" not in line] == []


@pytest.mark.parametrize("page", MANUAL, ids=name)
def test_commands_parse(ownperf, page):
    """Even those that are not run. Options are taken in order, so --help comes after the rest."""
    for block in shell_blocks(page):
        assert block.language == "sh", f"line {block.line}: mark the block as sh"
        for command in filter(OWNPERF.match, block.commands()):
            assert run(ownperf, *arguments(command), "--help").stdout.startswith("Usage:"), command


def test_options_in_the_text_exist(accepted):
    def forms(subcommands):
        return {form for subcommand in subcommands for both in accepted[subcommand].items()
                for form in both}

    for page in set(MANUAL) & set(MARKDOWN):
        for code in re.findall(r"`([^`]+)`", prose(page)):
            first = OWNPERF.sub("", code).split()[0]
            if first in accepted or re.fullmatch(r"--[a-z].*|-[a-zA-Z]", first):
                known = forms([first] if first in accepted else accepted) | FOREIGN_OPTIONS
                used = re.findall(r"(?<!\S)(--[a-z-]+|-[a-zA-Z]\b)", code.split(" -- ")[0])
                assert set(used) <= known, f"{page.name}: is {code} one of FOREIGN_OPTIONS?"


def test_names_in_the_text_exist():
    """Functions, constants and variables: all that starts with the project's prefix."""
    pattern = re.compile(r"\b(?:ownperf|OWNPERF)_\w+")
    files = [*ROOT.glob("include/**/*.h"), *ROOT.glob("src/**/*.[ch]"), *ROOT.glob("tests/**/*.py"),
             ROOT / "src/ownperf.map", ROOT / "Makefile"]
    known = set(pattern.findall("".join(path.read_text() for path in files)))
    for page in MANUAL:
        # Between braces, a name may be made up.
        text = re.sub(r"`[^`\n]*{.*?`", "", prose(page))
        assert set(pattern.findall(text)) - known == set(), page.name


def anchors(page):
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")
            for heading in re.findall(r"^#+ (.*)", prose(page), re.M)}


def test_links_lead_somewhere():
    for page in MARKDOWN:
        for link in re.findall(r"\]\((?!\w+:)([^)]+)\)", re.sub(r"`[^`]*`", "", prose(page))):
            path, _, anchor = unquote(link).partition("#")
            target = page.parent / path if path else page
            assert target.exists() and (not anchor or anchor in anchors(target)), (page.name, link)


def test_the_readme_lists_every_page():
    listed = re.findall(r"\| \[.*?\]\((docs/\S+\.md)\) \|", (ROOT / "README.md").read_text())
    assert {ROOT / path for path in listed} == set(ROOT.glob("docs/*.md"))
