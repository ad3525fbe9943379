import re

import pytest
from support import run


@pytest.fixture(scope="session")
def helps(ownperf):
    return {subcommand: run(ownperf, subcommand, "--help").stdout
            for subcommand in re.findall(r"^  (\w+) ", run(ownperf, "--help").stdout, re.M)}


@pytest.fixture(scope="session")
def accepted(helps):
    """For each subcommand, its long options, each with its short form if it has one."""
    pattern = re.compile(r"^ {2,6}(?:(-\w), )?(--[a-z-]+)", re.M)
    return {subcommand: {"--help": "-h"} | {long: short for short, long in pattern.findall(text)}
            for subcommand, text in helps.items()}


@pytest.fixture(scope="session")
def engines(ownperf):
    refusal = run(ownperf, "record", "--engine", "none", status=125).stderr
    return set(re.split(", | or ", re.search("takes (.*), not", refusal)[1]))


@pytest.fixture(scope="session")
def extensions(helps):
    found = set(re.findall(r" (\.[a-z][a-z.]+)", helps["export"]))
    assert {".html", ".pb.gz"} < found
    return found
