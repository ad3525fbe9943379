"""The HTML report in Firefox. Debian has no geckodriver, so this speaks Marionette, the protocol
that geckodriver itself uses: JSON messages, each after its length and a colon."""
import json
import os
import shutil
import signal
import socket
import subprocess
from pathlib import Path

import pytest
from support.composing import three_faults
from support.pages import ESCAPE, Page
from support.profiler import wait_until

pytestmark = pytest.mark.live
# It listens on a free port of the loopback interface, and reaches no other machine.
PREFERENCES = {"marionette.port": 0, "network.dns.disabled": True, "network.proxy.type": 0,
               "network.captive-portal-service.enabled": False,
               "network.connectivity-service.enabled": False, "fission.autostart": False,
               "dom.ipc.processPrelaunch.enabled": False}


class Firefox:
    def __init__(self, stream):
        self.stream = stream
        self.receive()
        self("NewSession", capabilities={})

    def receive(self):
        length = b""
        while (byte := self.stream.read(1)) != b":":
            assert byte, "Firefox has ended"
            length += byte
        return json.loads(self.stream.read(int(length)))

    def __call__(self, command, **parameters):
        message = json.dumps([0, 1, f"WebDriver:{command}", parameters]).encode()
        self.stream.write(b"%d:%s" % (len(message), message))
        self.stream.flush()
        _, _, error, result = self.receive()
        assert not error, error
        return result

    def execute_script(self, script, *arguments):
        return self("ExecuteScript", script=script, args=arguments)["value"]

    def press(self, keys):
        strokes = [{"type": kind, "value": key} for key in keys for kind in ("keyDown", "keyUp")]
        self("PerformActions", actions=[{"type": "key", "id": "keys", "actions": strokes}])


@pytest.fixture
def firefox(scratch):
    program = shutil.which("firefox-esr") or pytest.skip("Firefox is not installed")
    profile = Path("profile").resolve()
    profile.mkdir()
    (profile / "user.js").write_text("".join(
        f'user_pref("{name}", {json.dumps(value)});\n' for name, value in PREFERENCES.items()))
    port = profile / "MarionetteActivePort"
    with subprocess.Popen([program, "--headless", "--marionette", "--no-remote", "--profile",
                           profile], env={"HOME": str(profile), "PATH": os.environ["PATH"]},
                          stdin=subprocess.DEVNULL, start_new_session=True) as process:
        try:
            wait_until(lambda: port.exists() and port.read_text().strip(), 120)
            with socket.create_connection(("127.0.0.1", int(port.read_text())), 120) as connection:
                yield Firefox(connection.makefile("rwb"))
        finally:
            os.killpg(process.pid, signal.SIGKILL)


def test_opening_keys_reload_and_back(firefox, tool, built):
    def shown():
        return page.texts(".switch [aria-pressed=true]"), page.texts("#breakdown h2")

    def wait_for_address(part):
        wait_until(lambda: part in firefox("GetCurrentURL")["value"])

    three_faults().write(built)
    tool("export", "-o", "report.html")
    firefox("Navigate", url=Path("report.html").resolve().as_uri())
    page = Page(firefox)
    assert "main" in page.texts(".frame")
    assert not any("damaged" in text for text in page.texts("#warnings li"))

    firefox.press("n")
    wait_for_address("span=")
    with_span = shown()
    assert with_span[0] == ["Flame graph"] and with_span[1][0].startswith("request")
    firefox.press("f")
    wait_for_address("view=table")
    rows = page.rows("#table")
    assert len(rows) > 1

    firefox("Refresh")
    page = Page(firefox)
    assert shown() == (["Functions"], with_span[1]) and page.rows("#table") == rows
    firefox("Back")
    page = Page(firefox)
    wait_until(lambda: shown() == with_span)
    firefox.press(ESCAPE)
    assert shown() != with_span
