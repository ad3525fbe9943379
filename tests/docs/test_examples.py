"""Runs the examples of the README, the docs and the man pages against an installed copy.

A shell block that shows an ownperf command is run line by line, without privilege unless the line
says sudo, and in a fresh folder with stand-ins for programs and recordings. One that cannot run has
"<!-- not run: REASON -->" on the line before it; in a man page, a comment that says the same.

A page's C blocks are the files 1.inc, 2.inc and so on. around/PAGE.c includes each in its place,
supplies what it leaves out, and checks what it did.
"""
import contextlib
import re
import shutil
import tempfile
from pathlib import Path

import pytest
from pages import MANUAL, OWNPERF, c_blocks, name, shell_blocks
from support import BUILD, IS_ROOT, NOBODY, ROOT, UNPRIVILEGED, run
from support.profiler import wait_until
from support.serving import CLEAN, Running
from support.syscalls import syscall_tracer

HERE = Path(__file__).parent
PROGRAMS = ("app", "app-before", "app-after", "router", "server", "service", "shop")
SCRIPT = "for (let i = 0, sum = 0; i < 1e6; i++) sum += Math.sqrt(i);"
# The blocks of these pages build on each other, and so share one folder.
CONTINUED = ("tutorial", "heap")
# What would take long or never end is cut short, and nothing takes a fixed port.
CHANGES = [(r"-d 10\b", "-d 100ms"), (r"^(?!.* -d ).*(-p 1234|-I 1000).*", r"\g<0> -d 100ms"),
           ("seconds=10", "seconds=1"), ("--listen 9464", "--listen 0"),
           ("piece-000042", "piece-000001"),
           (r"^(?!.* -d )(.*ownperf compare) ", r"\1 -r 2 ")]
# The leader's usual socket is then the test's own.
OWN_RUN = ["unshare", "-m", "sh", "-c", 'mount --bind "$0" /run && exec "$@"']


@contextlib.contextmanager
def open_folder():
    with tempfile.TemporaryDirectory(prefix="ownperf-docs-") as folder:
        Path(folder).chmod(0o777)
        yield Path(folder)


@pytest.fixture(scope="module")
def environment():
    with open_folder() as root:
        run("meson", "install", "--no-rebuild", "-C", BUILD, "--destdir", root)
        [command] = root.glob("**/bin/ownperf")
        descriptions = list(root.glob("**/*.pc"))
        for path in descriptions:
            path.write_text(path.read_text().replace("prefix=", f"prefix={root}", 1))
        variables = {**CLEAN, "PATH": f"{command.parent}:{CLEAN['PATH']}",
                     "PKG_CONFIG_PATH": str(descriptions[0].parent),
                     "LD_LIBRARY_PATH": str(descriptions[0].parents[1])}
        build(HERE / "app.c", command.with_name("redis-server"), "ownperf-core", variables)
        yield variables


def build(source, output, library, environment):
    flags = run("pkg-config", "--cflags", "--libs", library, env=environment).stdout.split()
    run("cc", "-O1", "-g", "-D_GNU_SOURCE", "-Wall", "-Wextra", "-Wno-missing-field-initializers",
        "-Wno-unused-result", "-Werror", "-I.", f"-I{ROOT}/tests", source, *flags, "-o", output)


@pytest.fixture(scope="module")
def stand_ins(environment):
    """What each block finds in its folder."""
    app, command = (shutil.which(name, path=environment["PATH"])
                    for name in ("redis-server", "ownperf"))
    with open_folder() as folder:
        (folder / "build").mkdir()
        (folder / "build/ownperf").symlink_to(command)
        for program in (*PROGRAMS, "build/stripped-app"):
            shutil.copy(app, folder / program)
        run("strip", app, "-o", folder / "stripped-app")
        (folder / "app.js").write_text(SCRIPT)
        (folder / "app.py").write_text("sum(i * i for i in range(100000))")
        shutil.copytree(ROOT / "examples", folder / "examples")
        (folder / "scripts").mkdir()
        (folder / "scripts/demo.sql").write_text("SELECT 1;")
        run(*UNPRIVILEGED, command, "record", "--trace", "*", "./app", cwd=folder, env=environment)
        for copy in ("old.data", "old-1.data", "old-2.data", "new.data"):
            run("cp", "-a", "ownperf.data", copy, cwd=folder)
        yield folder


class Terminal(contextlib.ExitStack):
    """Runs a page's commands, and ends those that it left in the background."""

    def __init__(self, environment, prefix):
        super().__init__()
        self.environment = {**environment, "HOME": str(Path.cwd())}
        if prefix[:len(OWN_RUN)] == OWN_RUN:
            del self.environment["OWNPERF_SOCKET"]
        self.prefix = prefix
        self.real = {"$(id -gn)": str(NOBODY)}

    def words(self, command):
        as_sudo = ["env", f"SUDO_UID={NOBODY}", f"SUDO_GID={NOBODY}"]
        user = as_sudo if command.startswith("sudo ") else UNPRIVILEGED
        return [*self.prefix, *user, "bash", "-c", command.removeprefix("sudo ")]

    def start(self, command, folder):
        running = Running(*self.words(command), env=self.environment, cwd=folder)
        self.callback(running.close)
        if "ownperf share" in command:
            running.hear("sharing counters")
        elif "--listen" in command:
            self.real["9464"] = str(running.listening().port)
        else:
            pid = running.hear(r"running as (\d+)")[1]
            sockets = Path("/proc/net/unix")
            wait_until(lambda: re.search(rf"ownperf-attach-\d+-{pid}\b".encode(),
                                         sockets.read_bytes()))
            self.real["1234"] = self.real["$(pidof redis-server)"] = pid

    def enter(self, command, folder):
        if "-p 1234" in command and "1234" not in self.real:
            self.start("OWNPERF_ATTACH=1 redis-server", folder)
        for pattern, replacement in CHANGES:
            command = re.sub(pattern, replacement, command)
        command = re.sub("|".join(map(re.escape, self.real)), lambda m: self.real[m[0]], command)
        if command.endswith("&"):
            return self.start(command[:-1], folder)
        result = run(*self.words(command), env=self.environment, cwd=folder, status=None)
        # Whether two runs differ is up to the machine.
        assert result.returncode in ((0, 1, 3) if "--threshold" in command else (0,)), (
            f"{command}\n{result.stderr}")
        if "/metrics" in command:
            assert "ownperf_samples_total" in result.stdout
        if OWNPERF.match(command):
            assert result.stdout or result.stderr, command


def build_c_blocks(page, environment):
    around = HERE / "around" / f"{page.name.removesuffix('.md')}.c"
    blocks = c_blocks(page)
    assert around.exists() and sorted(map(int, re.findall(
        r'#include "(\d+)\.inc"', around.read_text()))) == list(range(1, len(blocks) + 1)), (
        f"{around} must include each of the page's {len(blocks)} C blocks")
    for number, block in enumerate(blocks, 1):
        Path(f"{number}.inc").write_text(f'#line {block.line} "{page}"\n{block.text}')
    build(around, "around", "ownperf-heap" if page.stem == "heap" else "ownperf", environment)


@pytest.mark.parametrize("page", [page for page in MANUAL if shell_blocks(page) or c_blocks(page)],
                         ids=name)
def test_examples_work(page, scratch, environment, stand_ins):
    if c_blocks(page):
        build_c_blocks(page, environment)

    (scratch / "run").mkdir()
    can_mount = IS_ROOT and not run(*OWN_RUN, scratch / "run", "true", status=None).returncode
    prefix = [*OWN_RUN, scratch / "run"] if can_mount else []
    privileged = any(re.search("^sudo ", block.text, re.M)
                     for block in shell_blocks(page) if not block.excuse)
    if privileged:
        prefix += syscall_tracer(None).prefix

    with Terminal(environment, prefix) as terminal:
        for block in shell_blocks(page):
            if not block.excuse:
                folder = scratch / ("all" if page.stem in CONTINUED else f"line-{block.line}")
                if not folder.exists():
                    run("cp", "-a", stand_ins, folder)
                for command in block.commands():
                    terminal.enter(command, folder)
        if c_blocks(page):
            terminal.enter("./around", scratch)
