"""Whom the server answers, and its limits."""
import base64
import contextlib
import gzip
import os
import select
import socket
from pathlib import Path

import pytest
from support import UNPRIVILEGED, run
from support.profiler import needs_root, wait_until
from support.serving import CLEAN, PATIENCE, pprof_top

# Nothing can be reached from a new network namespace, nor reach it.
APART = ["unshare", "--net"]


@pytest.mark.parametrize("address", ["0", " 0\r\n", "LocalHost:0", "http://127.0.0.1:0/"])
def test_a_bare_port_is_loopback(serve, address):
    server = serve(listen=address)
    assert server.url == f"http://127.0.0.1:{server.port}"
    assert b"/debug/pprof/profile" in server.get("/").body


@needs_root
@pytest.mark.parametrize("address", [":9464", "0.0.0.0:9464", "[::]:9464", "192.0.2.1:9464"])
def test_another_address_is_refused_without_a_token(ownperf, scratch, address):
    for verb, rest, status in (("serve", ["--", "touch", "ran"], 125), ("share", ["-e", "cs"], 1)):
        said = run(*APART, ownperf, verb, "--listen", address, *rest, status=status,
                   env=CLEAN).stderr
        assert "is not loopback" in said and "--token-file" in said and "--no-auth" in said
    assert not Path("ran").exists()


@needs_root
@pytest.mark.parametrize("flags, variables", [(["--no-auth"], {}), ([], {"OWNPERF_TOKEN": "t"})])
def test_a_token_or_opting_out_allows_it(serve, flags, variables):
    server = serve(*flags, listen="0.0.0.0:9464", prefix=APART, env={**CLEAN, **variables})
    assert server.url == "http://0.0.0.0:9464"
    assert b"OWNPERF_TOKEN" not in Path(f"/proc/{server.pid}/environ").read_bytes()


STRANGER = ["setpriv", "--reuid", "63999", "--regid", "63999", "--clear-groups"]


def ask_as(user, url, *flags):
    answer = run(*user, "curl", "-sSg", "-w", "%{http_code}", *flags, url, env=CLEAN).stdout
    return int(answer[-3:]), answer[:-3]


@needs_root
@pytest.mark.parametrize("listen, host", [("0", "127.0.0.1"), ("0", "[::ffff:127.0.0.1]"),
                                          ("127.0.0.2:0", "127.0.0.2"), ("[::1]:0", "[::1]")])
def test_loopback_answers_only_its_own_user_and_root(serve, listen, host):
    server = serve(listen=listen, prefix=UNPRIVILEGED)
    url = f"http://{host}:{server.port}"
    assert [ask_as(user, f"{url}/metrics")[0] for user in (UNPRIVILEGED, [])] == [200, 200]
    for path in ("/", "/metrics", "/debug/pprof/profile?seconds=1"):
        status, said = ask_as(STRANGER, url + path)
        assert status == 403 and "user 63999" in said
        assert "--token-file" in said and "--no-auth" in said


@needs_root
def test_a_token_or_opting_out_lets_other_users_in(serve):
    assert ask_as(STRANGER, serve("--no-auth").url)[0] == 200
    guarded = serve(env={**CLEAN, "OWNPERF_TOKEN": "t"})
    assert ask_as(STRANGER, guarded.url, "-H", "Authorization: Bearer t")[0] == 200


def test_no_answer_has_the_programs_arguments(serve, service):
    server = serve(command=["sh", "-c", f"{service}; true", "hunter2"])
    server.ask("requests 1")
    profile = gzip.decompress(server.get("/debug/pprof/profile?seconds=1").body)
    assert b"samples of" in profile and b"hunter2" not in profile + server.get("/metrics").body


def test_the_token_guards_every_page(serve):
    Path("token").write_text("\r\n  s3cret \r\n")
    server = serve("--token-file", "token")
    for path in ("/", "/metrics", "/debug/pprof/profile?seconds=1", "/absent"):
        response = server.get(path)
        assert (response.status, response.headers["WWW-Authenticate"][:6]) == (401, "Bearer")
    for wrong in ("Bearer", "Bearer s3cre", "Bearer s3cret2", "Bearer S3CRET", "s3cret",
                  "Bearer s3cret" + "x" * 2000, "Basic " + base64.b64encode(b"s3cret:").decode()):
        assert server.get("/metrics", Authorization=wrong).status == 401
    for right in ("Bearer s3cret", "bearer   s3cret "):
        assert server.get("/metrics", Authorization=right, Host="app.example").status == 200
    assert "Type: cpu" in pprof_top(
        f"http://me:s3cret@127.0.0.1:{server.port}/debug/pprof/profile?seconds=1")


@pytest.mark.parametrize("flags, message", [
    ([], "say where to listen"),
    (["--listen", "65536"], "a port up to 65535"),
    (["--listen", "localhost"], "takes PORT, HOST:PORT"),
    (["--listen", "::1:80"], "takes PORT, HOST:PORT"),
    (["--listen", "0", "--token-file", "absent"], "No such file"),
    (["--listen", "0", "--token-file", "/dev/null"], "must hold a token"),
    (["--listen", "0", "--token-file", "long"], "longer than 1024"),
    (["--listen", "0", "--token-file", "long", "--no-auth"], "not both"),
    (["--listen", "0", "--counters", "page-fault"], "page-faults"),
    (["--listen", "0", "--max-size", "10M"], "Name its directory with -o"),
])
def test_mistakes_are_named_before_the_command_runs(ownperf, scratch, flags, message):
    Path("long").write_text("x" * 1025)
    assert message in run(ownperf, "serve", *flags, "--", "touch", "ran", status=125,
                          env=CLEAN).stderr
    assert not Path("ran").exists()


def test_a_port_in_use_is_named(serve, ownperf):
    said = run(ownperf, "serve", "--listen", serve().port, "--", "true", status=125, env=CLEAN)
    assert "already in use. Choose another port" in said.stderr


def test_the_command_inherits_no_socket(serve):
    server = serve()
    assert not [fd for fd in Path(f"/proc/{server.pid}/fd").iterdir()
                if os.readlink(fd).startswith("socket:") and is_tcp(os.readlink(fd))]


def is_tcp(link):
    return f" {link.strip('socket:[]')} " in Path("/proc/net/tcp").read_text()


def test_bad_requests_are_refused(serve):
    server = serve()
    for seconds in ("601", "-1", "1.5", "abc", "9" * 30, "%3Cscript%3E"):
        response = server.get(f"/debug/pprof/profile?seconds={seconds}")
        assert (response.status, response.headers["X-Go-Pprof"]) == (400, "1")
        assert response.body == (
            b'"seconds" takes a whole number from 1 to 600, or 0 for the default of 30.\n')
    assert server.get("/debug/pprof/heap").status == 404
    assert server.get("/metrics", "DELETE").status == 405
    assert server.get("/metrics", **{"Content-Length": str(1 << 40)}).status == 413
    assert server.get("/metrics", Host="rebound.example:80").status == 403
    with contextlib.suppress(ConnectionError):  # it may close with the rest unread
        assert server.get("/metrics", Padding="x" * 17000).status == 431
    assert server.get("/debug/pprof/profile", "HEAD").status == 200
    assert server.get("/metrics", Padding="x" * 4000, Host="[::1]:1").status == 200


def test_profiles_are_limited_and_end_with_their_clients(serve):
    server = serve()
    connections = [server.connect() for _ in range(9)]
    for connection in connections:
        connection.request("GET", "/debug/pprof/profile?seconds=600")
    [answered], _, _ = select.select([each.sock for each in connections], [], [], PATIENCE)
    assert answered.recv(12) == b"HTTP/1.1 429"
    assert server.get("/metrics").status == 200
    for connection in connections:
        connection.close()
    wait_until(lambda: server.get("/debug/pprof/profile", "HEAD").status == 200)


def test_connections_are_limited(serve):
    server = serve()

    def answers():
        with contextlib.suppress(ConnectionError):
            return server.get("/metrics").status == 200

    with contextlib.ExitStack() as stack:
        for _ in range(32):
            stack.enter_context(socket.create_connection(("127.0.0.1", server.port)))
        assert not answers()
        assert server.ask("requests 1") > 0
    wait_until(answers)


def test_a_build_without_the_library_says_so(built, scratch):
    assert "built without libmicrohttpd" in run(built / "tests/serve/listen-built-out").stderr
