"""Scenarios that answer HTTP. An answer is whole or an error, and the next one is whole."""
import http.client
import re
import select

from faults.injection import HUNG, Scenario, names_cause

PATIENCE = 60


def await_port(process):
    """After any message but the choice of an engine, it may never serve."""
    said = b""
    while select.select([process.stderr], [], [],
                        0.5 if re.sub(rb".*the timer engine samples.*\n", b"", said)
                        else PATIENCE)[0]:
        said += (line := process.stderr.readline())
        port = re.search(rb"http://127\.0\.0\.1:(\d+)/metrics", line)
        if port or not line:
            return said, port and int(port[1])
    return said, None


def fetch(port, method, path):
    """The status and the body. A connection that was dropped has the status 0."""
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=PATIENCE)
    try:
        connection.request(method, path)
        answer = connection.getresponse()
        return answer.status, answer.read().decode()
    except (ConnectionError, http.client.IncompleteRead):
        return 0, ""
    finally:
        connection.close()


class Serving(Scenario):
    # HEAD takes a profile without waiting for its seconds.
    REQUESTS = [("GET", "/metrics", 200, 'event="task-clock"'),
                ("HEAD", "/debug/pprof/profile", 200, ""), ("GET", "/absent", 404, "No such page")]

    def judge(self, process, port):
        for method, path, wanted, part in self.REQUESTS:
            status, body = fetch(port, method, path)
            if status in (0, 500):
                status, body = fetch(port, method, path)
            if status != wanted or part not in body:
                yield f"{path} gave {status} {body[:200]!r}"
                return

    def accompany(self, process):
        said, port = await_port(process)
        return said, list(self.judge(process, port)) if port else ["it never served"]

    def inspect(self, built, home, outcome):
        """It may stop serving, or never begin, if it names the cause."""
        if names_cause(outcome.err, outcome.injected):
            outcome.wrong[:] = [each for each in outcome.wrong if each == HUNG]
        return []


class Leading(Serving):
    REQUESTS = [("GET", "/metrics", 200, 'cgroup="/"')]

    def accompany(self, process):
        result = super().accompany(process)
        process.terminate()
        return result
