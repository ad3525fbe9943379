"""The manual's pages and their examples, in Markdown and in mdoc."""
import re
import shlex
from dataclasses import dataclass

from support import BUILD, ROOT

MARKDOWN = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
GENERATED = BUILD / "src/cli/reference"
MAN_PAGES = [*sorted(GENERATED.glob("man1/*.1")), ROOT / "man/ownperf.3"]
# The benchmarks' commands are those of bench/, and of other tools.
MANUAL = [page for page in MARKDOWN if "benchmarks" not in str(page.relative_to(ROOT))] + MAN_PAGES

FENCED = re.compile(r"^(?:<!-- not run: (?P<excuse>.+) -->\n)?```(?P<language>\S*)\n"
                    r"(?P<text>(?s:.*?))^```$", re.M)
DISPLAYED = re.compile(r'^(?:\.\\" not run: (?P<excuse>.+)\n)?\.Bd -literal.*\n'
                       r"(?P<text>(?s:.*?))^\.Ed$", re.M)
OWNPERF = re.compile(r"^(?:sudo )?(?:\S*/)?ownperf ", re.M)


@dataclass
class Block:
    language: str
    text: str
    line: int
    excuse: str

    def commands(self):
        lines = re.sub(r"\\\n\s*", "", self.text).splitlines()
        return [command for line in lines if (command := re.sub(r"(^|\s+)#.*", "", line))]


def blocks(page):
    source = page.read_text()
    for found in (FENCED if page.suffix == ".md" else DISPLAYED).finditer(source):
        language = {".1": "sh", ".3": "c"}.get(page.suffix) or found["language"]
        text = found["text"]
        if page.suffix != ".md":
            text = text.replace(r"\(aq", "'").replace(r"\e", "\\")
        yield Block(language, text, source.count("\n", 0, found.start("text")) + 1, found["excuse"])


def shell_blocks(page):
    """Those that show an ownperf command."""
    return [block for block in blocks(page) if OWNPERF.search(block.text)]


def c_blocks(page):
    return [block for block in blocks(page) if block.language in ("c", "cpp", "c++")]


def prose(page):
    return FENCED.sub("", page.read_text())


def arguments(command):
    """Of an ownperf command, up to any --."""
    words = shlex.split(re.sub(r"\$\(.*?\)", "1", OWNPERF.sub("", command).removesuffix("&")))
    return words[:words.index("--")] if "--" in words else words


def name(page):
    return page.name
