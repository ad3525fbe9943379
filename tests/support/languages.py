"""The runtimes that tests/languages runs: the system's, and those of scripts/fetch-runtimes."""
import shutil
from pathlib import Path

import pytest

from support import ROOT

FETCHED = ROOT / "build-runtimes"


def system(program):
    """A parameter for pytest: the path of the system's own program."""
    return pytest.param(Path(shutil.which(program) or program), id="system")


def fetched(folder, program):
    """A parameter for pytest: the path of a program in a folder of scripts/fetch-runtimes."""
    path = FETCHED / folder / program
    reason = f"{folder} is not in build-runtimes, and " + (
        "scripts/fetch-runtimes would put it there" if shutil.which("micromamba")
        else "there is no micromamba to fetch it")
    return pytest.param(path, id=folder, marks=[
        pytest.mark.extra, pytest.mark.skipif(not path.exists(), reason=reason)])


PYTHON = system("/usr/bin/python3")
OTHER_PYTHONS = [fetched(f"python{version}", "bin/python") for version in
                 ("3.9", "3.10", "3.11", "3.12", "3.13", "3.13t", "3.14", "3.14t")]
JAVA = system("java")
OTHER_JAVAS = [fetched(f"jdk{version}", "lib/jvm/bin/java") for version in (21, 25)]
NODE = system("node")
OTHER_NODES = [fetched(f"node{version}", "bin/node") for version in (22, 24, 26)]
