"""What `ownperf serve` gives, as its real clients see it."""
import gzip
import http.client
import json
import re
import shutil
import socket
import urllib.parse
from pathlib import Path

import pytest
from support import UNPRIVILEGED
from support.profiler import perf_allowed, wait_until
from support.serving import PATIENCE, Metrics, pprof_top

HOSTILE_SPANS = {'a"} 1\nevil_total{x="\\', "<script>alert(1)</script> %s é"}


def has_spans(name, count):
    return lambda metrics: metrics("span_duration_seconds_count", span=name) == count


def share_of_hot_function(top):
    return float(re.search(r"(\S+)%\s+hot_function$", top, re.M)[1])


def profile_of_a_second(server):
    return pprof_top(f"{server.url}/debug/pprof/profile?seconds=1")


@pytest.mark.parametrize("denied", [False, True], ids=["as-is", "in-a-container"])
def test_metrics_and_profiles_tell_what_the_program_did(serve, programs, scratch, denied):
    server = serve(prefix=[*UNPRIVILEGED, programs / "deny", "perf_event_open,ptrace"] * denied)
    took = server.ask("requests 20") / 1e9
    server.ask("faults 3000")
    used = server.ask("burn 300") / 1e3
    metrics = server.metrics(lambda m: has_spans("touch", 1)(m) and m("samples_total") > 0
                             and m("program_cpu_seconds_total") >= 0.3)

    assert metrics("span_duration_seconds_count", span="request") == 20
    assert 0.059 <= metrics("span_duration_seconds_sum", span="request") <= took * 1.01
    assert metrics("span_duration_seconds_bucket", span="request", le="0.0025") == 0
    assert metrics("span_duration_seconds_bucket", span="request", le="100") == 20
    assert metrics("tracepoint_hits_total", tracepoint="net.rx") == 20
    assert 3000 <= metrics("span_events_total", span="touch", event="page-faults") < 3300
    assert metrics("span_event_seconds_total", span="touch", event="task-clock") > 0
    assert 3000 <= metrics("events_total", event="page-faults") < 9000
    assert metrics("event_seconds_total", event="task-clock") > used / 2
    assert metrics("lost_total", kind="traced_events") == 0
    assert (metrics("collecting"), metrics("sample_rate_hertz")) == (1, 99)
    assert metrics("process_cpu_seconds_total") >= metrics("collector_cpu_seconds_total") > 0
    assert not denied or metrics.labels("info", "engine") == {"timer"}

    server.ask("spin")
    top = profile_of_a_second(server)
    assert server.metrics()("collector_cpu_seconds_total") > metrics("collector_cpu_seconds_total")
    assert "Type: cpu" in top and share_of_hot_function(top) > 50
    assert server.exit(3) == 3
    assert not list(scratch.glob("ownperf.data*"))


def test_a_profile_is_served_as_go_serves_it(serve):
    server = serve()
    server.ask("spin")
    connection = server.connect()
    connection.request("GET", "/debug/pprof/profile?seconds=600&lines=1")
    first = server.get("/debug/pprof/profile?seconds=+1+")
    assert first.status == 200 and gzip.decompress(first.body)
    assert first.headers["Content-Type"] == "application/octet-stream"
    assert first.headers["Content-Disposition"] == 'attachment; filename="profile"'
    Path("first").write_bytes(first.body)
    assert re.search(r"Duration: (99\d[\d.]*ms|1000ms|[1-9][\d.]*s)", pprof_top("first"))

    # One that is under way when the program ends has what there is.
    samples = server.metrics()("samples_total")
    server.metrics(lambda m: m("samples_total") > samples + 20)
    assert server.exit() == 0
    Path("long").write_bytes(connection.getresponse().read())
    connection.close()
    assert re.search(r"hot_function .*service\.c:\d+", pprof_top("long", "-lines"))


def test_attaching_serves_a_running_process(start, ownperf, service):
    if not perf_allowed(ownperf):
        pytest.skip("perf events are denied")
    program = start(service).started()
    server = start(ownperf, "serve", "--listen", "0", "-p", program.pid, "--counters",
                   "Minor-Faults, task-clock", "--counters", "task-clock").listening()
    program.ask("faults 2000")
    assert 2000 <= server.metrics()("events_total", event="Minor-Faults") < 4000
    program.ask("spin")
    assert share_of_hot_function(profile_of_a_second(server)) > 50
    server.process.terminate()
    assert server.process.wait(PATIENCE) == 0
    assert program.ask("requests 1") > 0


class Prometheus:
    def __init__(self, start, target):
        Path("prometheus.yml").write_text(json.dumps({"scrape_configs": [{
            "job_name": "app", "scrape_interval": "2s", "static_configs": [{"targets": [target]}],
            "authorization": {"credentials_file": "token"}}]}))
        # Bound here but not listening, the port is ours alone, and Prometheus can still take it.
        with socket.socket() as reserved:
            reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            reserved.bind(("127.0.0.1", 0))
            self.port = reserved.getsockname()[1]
            start("prometheus", "--config.file=prometheus.yml", "--storage.tsdb.path=data",
                  f"--web.listen-address=127.0.0.1:{self.port}").hear("Server is ready")

    def query(self, expression, label):
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=PATIENCE)
        connection.request("GET", "/api/v1/query?" + urllib.parse.urlencode({"query": expression}))
        rows = json.load(connection.getresponse())["data"]["result"]
        connection.close()
        return {row["metric"].get(label): float(row["value"][1]) for row in rows}


def test_prometheus_scrapes_the_values_and_awkward_names_stay_text(serve, start, service):
    Path("token").write_text("s3cret\n")
    program = shutil.copy(service, 'a"b\\c\nd')
    server = serve("--token-file", "token", command=["./" + program],
                   env={"LD_LIBRARY_PATH": str(service.parents[2])})
    prometheus = Prometheus(start, f"127.0.0.1:{server.port}")
    server.ask("hostile")
    took = server.ask("requests 25") / 1e9

    counts = {"request": 25, **dict.fromkeys(HOSTILE_SPANS, 1)}
    wait_until(lambda: prometheus.query("ownperf_span_duration_seconds_count", "span") == counts,
               2 * PATIENCE)
    assert prometheus.query("ownperf_tracepoint_hits_total", "tracepoint") == {
        "net.rx": 25, "# TYPE up gauge\nup 7": 1, "bad\ufffd": 2}
    assert prometheus.query("ownperf_info", "program") == {program: 1}
    assert not prometheus.query("evil_total", "x")
    total = prometheus.query("ownperf_span_duration_seconds_sum", "span")["request"]
    assert 0.074 <= total <= took * 1.01
    median = "histogram_quantile(0.5, ownperf_span_duration_seconds_bucket)"
    assert prometheus.query(median, "span")["request"] > 0.0025
    Metrics(server.get("/metrics", Authorization="Bearer s3cret").body.decode(), check=True)


def test_the_library_gives_what_the_command_serves(serve, start, built, ownperf):
    if not perf_allowed(ownperf):
        pytest.skip("perf events are denied")
    server, program = serve(), start(built / "tests/serve/service-self").started()
    for each in (server, program):
        each.ask("hostile")
        each.ask("faults 10")
        each.ask("requests 2")

    def written():
        program.ask("metrics")
        return has_spans("request", 2)(Metrics(Path("metrics.txt").read_text()))

    def without_measurements(text):
        return re.sub(r"(?m)^(?!#|\w*(_count|_hits_total)\{)(.*) \S+$", r"\2", text)

    wait_until(written)
    server.metrics(has_spans("request", 2))
    assert (without_measurements(Path("metrics.txt").read_text()).replace("service-self", "service")
            == without_measurements(server.text))
    program.ask("profile 500")
    assert share_of_hot_function(pprof_top("profile.pprof")) > 50


def test_dropped_events_are_counted(serve):
    server = serve("--trace", "flood", "--trace-buffer", "4K", "-F", "0")
    server.ask("flood 1000000")
    server.ask("requests 1")
    metrics = server.metrics(lambda m: m("lost_total", kind="traced_events")
                             + (m("tracepoint_hits_total", tracepoint="flood") or 0) == 1000000)
    assert metrics("lost_total", kind="traced_events") > 0
    assert not metrics.labels("span_duration_seconds_count", "span")
    refusal = server.get("/debug/pprof/profile?seconds=1")
    assert refusal.status == 500 and b"does not sample" in refusal.body


def test_running_a_program_again_takes_no_more_shared_memory(serve, service):
    script = '''size() { wc -c <"$OWNPERF_TRACE_SESSION/sites"; }
        run() { echo requests 1 | "$0" >/dev/null; }
        run; size; for i in 1 2 3 4 5 6 7 8 9; do run; done; size; read -r _'''
    server = serve(command=["sh", "-c", script, service])
    first = server.pid  # its first line
    assert server.answer() == first > 0
    server.metrics(has_spans("request", 10))


def test_attaching_in_a_container_gives_spans_and_profiles(start, ownperf, service, programs):
    confined = [*UNPRIVILEGED, programs / "deny", "perf_event_open,ptrace"]
    program = start(*confined, "env", "OWNPERF_ATTACH=1", service).started()
    server = start(*confined, ownperf, "serve", "--listen", "0", "-p", program.pid).listening()
    program.ask("requests 3")
    server.metrics(has_spans("request", 3))
    program.ask("spin")
    assert share_of_hot_function(profile_of_a_second(server)) > 50
    assert program.exit() == 0 and server.process.wait(PATIENCE) == 0


def test_profiles_have_the_waits_under_wall(serve):
    server = serve("--wall")
    server.ask("requests 1")
    assert "[off-cpu]" in profile_of_a_second(server)


def test_a_program_keeps_its_own_tracepoints_if_none_are_served(serve, start, ownperf, service):
    itself = service.with_name("service-self")
    start(ownperf, "serve", "--listen", "0", "--", itself).hear(re.escape("--trace '!*'"))
    server = serve("--trace", "!*", command=[itself])
    assert server.ask("requests 2") > 0
    assert server.metrics()("collecting") == 1
