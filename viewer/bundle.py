"""Usage: bundle.py PAGE DEPFILE

Prints the page as two C strings, split where its data goes, with the style sheet and the scripts
that it names put inside it. Lists those files in DEPFILE for the build."""
import re
import sys
from pathlib import Path

STYLE = re.compile(r'<link rel="stylesheet" href="(.+)">')
SCRIPT = re.compile(r'<script src="(.+)"></script>\n')


def main() -> None:
    path, depfile = map(Path, sys.argv[1:])
    page = path.read_text(encoding="utf-8")
    styles, scripts = ([path.parent / name for name in tag.findall(page)]
                       for tag in (STYLE, SCRIPT))
    needed = " ".join(str(file).replace(" ", r"\ ") for file in styles + scripts)
    depfile.write_text(f"{depfile.with_suffix('')}: {needed}\n", encoding="utf-8")

    style, script = ("\n".join(file.read_text(encoding="utf-8") for file in files)
                     for files in (styles, scripts))
    head, tail = SCRIPT.sub("", page).split("<!-- data -->\n")
    parts = {"viewer_head": STYLE.sub(lambda _: f"<style>{style}</style>", head),
             "viewer_tail": f"<script>{script}</script>\n{tail}"}
    for name, text in parts.items():
        escaped = "".join(f"\\{byte:o}" for byte in text.encode())
        print(f'const char {name}[] = "{escaped}";')


if __name__ == "__main__":
    main()
