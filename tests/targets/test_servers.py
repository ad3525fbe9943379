"""Debian's nginx and PostgreSQL under load, whose masters only wait."""
import contextlib
import http.client
import shutil
import socket
from pathlib import Path

import pytest
from support import NOBODY, UNPRIVILEGED, run
from support.profiler import processes_in, wait_until
from support.serving import PATIENCE, children

NGINX = shutil.which("nginx", path="/usr/sbin:/usr/bin")
POSTGRES = max(Path("/usr/lib/postgresql").glob("*/bin"), default=None)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@pytest.fixture(params=["pid", "cgroup"])
def serving(request, perf, start):
    """Starts a server, and gives it with the flags that name it."""
    group = request.getfixturevalue("cgroup") if request.param == "cgroup" else None

    def serve(*command, **options):
        server = start(*(group.enter() if group else []), *UNPRIVILEGED, *command, **options)
        return server, ["--cgroup", group.name] if group else ["-p", server.process.pid]

    return serve


def check_whole(perf):
    assert perf.stacks().share("[truncated]") < 2


@pytest.mark.skipif(not NGINX, reason="nginx is not installed")
def test_nginx(perf, serving, recording, scratch):
    port = free_port()
    Path("page.txt").write_text(" ".join(str(n * n) for n in range(20000)))
    folders = "".join(f"{kind}_temp_path {scratch}/{kind};"
                      for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    Path("nginx.conf").write_text(f"""
        daemon off; worker_processes 2; pid nginx.pid; events {{}}
        http {{ {folders} access_log off; gzip on; gzip_comp_level 9; gzip_types text/plain;
                server {{ listen 127.0.0.1:{port}; root {scratch}; }} }}""")
    server, target = serving(NGINX, "-e", "stderr", "-p", scratch, "-c", "nginx.conf")
    wait_until(lambda: len(children(server.process.pid)) == 2)

    with recording(*target, stack="16K"):
        for _ in range(25):
            with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, PATIENCE)) as c:
                c.request("GET", "/page.txt", headers={"Accept-Encoding": "gzip"})
                assert c.getresponse().read()
    report = perf.report()
    busiest = max(processes_in(report), key=lambda row: row["samples"])
    assert busiest["title"] == "nginx: worker process"
    assert perf.stacks().share("main", "ngx_master_process_cycle", "deflate") > 60
    check_whole(perf)


@pytest.mark.skipif(not POSTGRES, reason="PostgreSQL is not installed")
def test_postgresql(perf, serving, recording, start, scratch):
    # initdb insists on a user that has a name.
    Path("passwd").write_text(f"tester:x:{NOBODY}:{NOBODY}::/:/bin/sh\n")
    named = ["unshare", "--mount", "sh", "-c", 'mount --bind passwd /etc/passwd && exec "$@"', "-"]
    run(*(named if UNPRIVILEGED else []), *UNPRIVILEGED, POSTGRES / "initdb", "--no-sync",
        "--locale=C", "-A", "trust", "-U", "tester", "data")
    port = free_port()
    server, target = serving(POSTGRES / "postgres", "-D", "data", "-h", "127.0.0.1", "-p", port,
                             "-k", "", "-c", "jit=off", "-c", "fsync=off", "-c", "lc_messages=C")
    server.hear("ready to accept connections")
    psql = [POSTGRES / "psql", "-XAtq", "-h", "127.0.0.1", "-p", port, "-U", "tester", "postgres"]
    query = "select pg_backend_pid() from generate_series(1, 300000) n having max(md5(n||''))>''"
    session = start(*psql)
    early = session.ask("select pg_backend_pid();")

    with recording(*target, stack="32K"):
        session.ask(query + ";")
        late = int(run(*psql, "-c", query).stdout)
    rows = {row["pid"]: row for row in processes_in(perf.report())}
    assert rows[early]["title"].startswith("postgres: tester postgres 127.0.0.1")
    for pid in early, late:
        stacks = perf.stacks("--process", pid)
        assert stacks.share("main", "PostgresMain", "standard_ExecutorRun") > 70
    check_whole(perf)
    session.close()
