"""Real programs do the same under each engine as they do without one.

Each runs a scenario in an empty folder, and starts the program `inherited` from its children to
show the signal state and the descriptors that it passes on."""
import hashlib
import os
import re
import shutil
import signal
import socket
import stat
import urllib.request
from pathlib import Path

import pytest
from support import UNPRIVILEGED, run
from support.profiler import Profiler, perf_allowed, wait_until

BASH = r"""
trap 'echo caught' USR1
trap '' URG
exec 7> seven
for ((i = 0; i < 20000; i++)); do :; done
kill -USR1 $$
./inherited
(./inherited; exit 3) | tee piped; echo "${PIPESTATUS[@]}"
cat <(./inherited)
yes | head -n 2
sleep 10 & kill $!; wait $!; echo $?
env --block-signal ./inherited >&7
env -i ./inherited
ls /proc/$$/fd; trap -p; umask; ulimit -a
./missing
exit 7
"""

MAKEFILE = """
all: a b c
\t+@./inherited
\t@cat $^ > joined
\t@exit 4
a b c:
\t@i=0; while [ $$i -lt 5000 ]; do i=$$((i + 1)); done; ./inherited > $@
"""

PYTHON = """
import multiprocessing, os, signal, subprocess, sys

def task(n):
    passed_on = subprocess.run(["./inherited"], capture_output=True, text=True).stdout
    mask = sorted(map(int, signal.pthread_sigmask(signal.SIG_BLOCK, [])))
    return sum(i * i for i in range(n)), mask, passed_on

if __name__ == "__main__":
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGURG, signal.SIGUSR2])
    for method in ("fork", "spawn", "forkserver"):
        with multiprocessing.get_context(method).Pool(2) as pool:
            with open(method, "w") as out:
                print(pool.map(task, [100000, 200000]), file=out)
    signal.signal(signal.SIGALRM, lambda *_: print("alarm"))
    signal.raise_signal(signal.SIGALRM)
    print([signal.getsignal(n) == signal.SIG_DFL for n in range(1, 32)])
    print(sorted(os.listdir("/proc/self/fd")))
    sys.exit(5)
"""

GDB = """
break sixty
run 100 > output
backtrace
delete
finish
continue
shell ./inherited
quit 6
"""

NGINX = """
daemon on;
worker_processes 2;
pid nginx.pid;
error_log error.log;
events {}
http {
    log_format plain '$request $status $body_bytes_sent';
    access_log access.log plain;
    client_body_temp_path temp; proxy_temp_path temp; fastcgi_temp_path temp;
    uwsgi_temp_path temp; scgi_temp_path temp;
    server { listen 127.0.0.1:%d; root .; }
}
"""


def run_bash(launch):
    return launch("bash", "-c", BASH)


def run_make(launch):
    Path("Makefile").write_text(MAKEFILE)
    environment = {name: value for name, value in os.environ.items() if "MAKE" not in name}
    return launch("make", "-j3", env=environment)


def run_python(launch):
    Path("pool.py").write_text(PYTHON)
    return launch("/usr/bin/python3", "-B", "pool.py")


def run_gdb(launch):
    if run(*UNPRIVILEGED, "strace", "-o", "/dev/null", "true", status=None).returncode:
        pytest.skip("ptrace is denied here")
    Path("commands").write_text(GDB)
    seen = launch("gdb", "-nx", "-batch", "-iex", "set debug-file-directory /nonexistent",
                  "-x", "commands", "./split")
    assert "exited normally" in seen["output"]
    seen["output"] = re.sub(r"0x[0-9a-f]+|process \d+", "N", seen["output"])
    return seen


def state_of(pid):
    """What a process blocks and ignores, and the kinds of its descriptors by number."""
    masks = re.findall(r"^Sig(?:Blk|Ign):.*", Path(f"/proc/{pid}/status").read_text(), re.M)
    return masks, sorted((int(fd.name), re.sub(r"\[\d+\]", "", os.readlink(fd)))
                         for fd in Path(f"/proc/{pid}/fd").iterdir())


def children_of(pid):
    return Path(f"/proc/{pid}/task/{pid}/children").read_text().split()


def is_settled(master):
    """In this order: a master that sleeps has told each worker of the other, and that woke them."""
    workers = children_of(master)
    return len(workers) == 2 and all(Path(f"/proc/{pid}/stat").read_text().split()[2] == "S"
                                     for pid in [master, *workers])


def run_nginx(launch):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    Path("../nginx.conf").write_text(NGINX % port)
    Path("page").write_text("hello\n" * 1000)
    seen = launch("nginx", "-p", f"{Path.cwd()}/", "-e", "error.log", "-c", "../nginx.conf")

    wait_until(lambda: Path("nginx.pid").exists() and Path("nginx.pid").read_text())
    master = int(Path("nginx.pid").read_text())
    try:
        wait_until(lambda: is_settled(master))
        seen["processes"] = sorted(state_of(pid) for pid in [master, *children_of(master)])
        first_workers = set(children_of(master))
        os.kill(master, signal.SIGHUP)
        wait_until(lambda: not first_workers & set(children_of(master)))
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        seen["pages"] = [direct.open(f"http://127.0.0.1:{port}/page", timeout=30).read()
                         for _ in range(5)]
    finally:
        os.kill(master, signal.SIGQUIT)
    wait_until(lambda: not Path("nginx.pid").exists())
    return seen


def files_here():
    return {str(path): (stat.filemode(path.stat().st_mode),
                        path.is_file() and hashlib.sha256(path.read_bytes()).hexdigest())
            for path in Path().rglob("*")}


def observe(scenario, prefix, tools):
    """Always in the same folder, so that paths are the same."""
    def launch(*command, **options):
        result = run(*prefix, *command, status=None, **options)
        errors = [line for line in result.stderr.splitlines() if not line.startswith("ownperf: ")]
        return {"status": result.returncode, "output": result.stdout, "errors": errors}

    os.mkdir("work")
    os.chmod("work", 0o777)
    for tool in tools:
        shutil.copy(tool, "work")
    os.chdir("work")
    seen = scenario(launch)
    seen["files"] = files_here()
    os.chdir("..")
    shutil.rmtree("work")
    return seen


@pytest.mark.parametrize("scenario, status", [
    (run_bash, 7), (run_make, 2), (run_python, 5), (run_gdb, 6), (run_nginx, 0)],
    ids=["bash", "make", "python", "gdb", "nginx"])
def test_each_engine_changes_nothing(ownperf, scratch, programs, inherited, scenario, status):
    tools = [inherited, programs / "split"]
    plain = observe(scenario, UNPRIVILEGED, tools)
    assert plain["status"] == status

    # Without privilege, "auto" has the library preloaded beside perf events, for system time.
    engines = ["auto", "perf"] * perf_allowed(ownperf, *UNPRIVILEGED) + ["timer", "paced"]
    for engine in engines:
        recording = scratch / engine
        record = [ownperf, "record", "-q", "--engine", engine, "-o", recording, "--"]
        assert observe(scenario, UNPRIVILEGED + record, tools) == plain, engine
        report = Profiler(ownperf, engine, UNPRIVILEGED).report("--no-debug-info", recording)
        assert report["complete"] and report["processes"]
