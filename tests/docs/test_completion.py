"""Completion, in bash, zsh and fish."""
import os

import pytest
from shells import Fish, Interactive


@pytest.fixture(scope="module", params=["bash", "zsh", "fish"])
def offers(request, ownperf, tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    for folder in ("bin", "one.data", "other", "pieces/piece-000001", "source/two.data"):
        (home / folder).mkdir(parents=True)
    for file in ("one.data/metadata", "source/two.data/metadata", "notes.txt", "bin/zebra-app"):
        (home / file).touch(0o755)
    (home / "bin/ownperf").symlink_to(ownperf)
    environment = {"HOME": str(home), "PATH": f"{home}/bin:/usr/bin:/bin", "TERM": "vt100",
                   "LANG": "C.UTF-8"}
    name = request.param
    shell = Fish(environment) if name == "fish" else Interactive(name, environment)

    def complete(line):
        """Without what a shell adds, or leaves, around a value."""
        return {word.rstrip("/,=").rpartition("=")[2] for word in shell.complete(line)}

    yield complete
    shell.close()


def test_subcommands(offers, accepted):
    assert offers("ownperf ") - {"--help", "--version"} == set(accepted)
    assert offers("ownperf --v") == {"--version"}


def test_every_option(offers, accepted):
    for subcommand, options in accepted.items():
        assert offers(f"ownperf {subcommand} --") == set(options), subcommand


def test_engines(offers, engines):
    assert offers("ownperf record --engine ") == engines
    assert offers("ownperf serve -q --engine=p") == {"perf", "paced"}
    assert offers("ownperf record --kernel-trace=") == {"pt", "samples"}


def test_extensions(offers, extensions):
    assert offers("ownperf export -o out.") == {f"out{extension}" for extension in extensions}
    assert offers("ownperf export one.data --output other/out.h") == {"other/out.html"}
    assert offers("ownperf diff one.data pieces -o out.") == {
        "out.html", "out.folded", "out.md", "out.json"}
    assert offers("ownperf export -o no") == {"notes.txt"}


def test_recordings(offers):
    assert offers("ownperf report ") == {"one.data", "pieces"}
    assert offers("ownperf diff -n 5 pieces o") == {"one.data"}
    assert offers("ownperf record -o o") == {"one.data"}
    assert offers("ownperf repair so") == {"source"}
    assert offers("ownperf decode source/") == {"source/two.data"}
    assert offers("ownperf report --symbols o") == {"one.data", "other"}


def test_events(offers):
    assert offers("ownperf stat -e task-c") == {"task-clock"}
    assert offers("ownperf share --event task-clock,page-f") == {"task-clock,page-faults"}


def test_processes(offers):
    pid = str(os.getpid())
    assert pid in offers(f"ownperf record -p {pid[:-1]}")


def test_a_value_that_cannot_be_guessed(offers):
    assert offers("ownperf report --rows o") == set()


@pytest.mark.parametrize("before", ["record --", "record", "record --wall -F 99 --engine=perf --",
                                    "stat -e cycles:u", "serve --listen [::1]:80 --syscalls --"])
def test_the_command(offers, before):
    assert offers(f"ownperf {before} zebra-") == {"zebra-app"}


def test_the_commands_own_arguments(offers):
    assert offers("ownperf stat -o x -- ownperf report --tre") == {"--tree"}
    assert offers("ownperf record -- zebra-app --wall no") == {"notes.txt"}
