"""Running a program on a pseudo-terminal, and reading its screen as a user would."""
import contextlib
import fcntl
import os
import re
import select
import signal
import subprocess
import termios
import time

import pytest

# An rxvt's, since pyte knows all that its description uses.
UP, DOWN, END, ENTER, ESCAPE = "\x1b[A", "\x1b[B", "\x1b[8~", "\r", "\x1b"
TAKES_SCREEN, GIVES_SCREEN_BACK = b"\x1b[?47h", b"\x1b[?47l"


class Terminal:
    def __init__(self, *command, lines=24, columns=80, **variables):
        pyte = pytest.importorskip("pyte", reason="pyte is not installed")
        self.screen = pyte.Screen(columns, lines)
        self.stream, self.written = pyte.ByteStream(self.screen), b""
        self.master, self.slave = os.openpty()
        self.resize(lines, columns)
        self.modes = termios.tcgetattr(self.slave)
        environment = {**os.environ, "TERM": "rxvt", "LC_ALL": "C.UTF-8", "NO_COLOR": ""}
        self.process = subprocess.Popen(
            ["setsid", "--ctty", *map(str, command)], stdin=self.slave, stdout=self.slave,
            stderr=self.slave, env={**environment, **variables})

    def resize(self, lines, columns):
        self.screen.resize(lines, columns)
        size = lines.to_bytes(2, "little") + columns.to_bytes(2, "little") + bytes(4)
        fcntl.ioctl(self.master, termios.TIOCSWINSZ, size)

    def read(self, seconds):
        """Returns whether there was anything."""
        if not select.select([self.master], [], [], seconds)[0]:
            return False
        data = os.read(self.master, 1 << 16)
        self.written += data
        self.stream.feed(data)
        return True

    def text(self):
        return "\n".join(line.rstrip() for line in self.screen.display)

    def until(self, condition):
        deadline = time.monotonic() + 30
        while not (result := condition()):
            assert time.monotonic() < deadline, f"timed out, with the screen:\n{self.text()}"
            self.read(0.02)
        return result

    def see(self, pattern):
        """Waits until the screen matches. ^ and $ are the ends of a line."""
        return self.until(lambda: re.search(pattern, self.text(), re.M))

    def press(self, keys, then=None):
        os.write(self.master, keys.encode())
        return then and self.see(then)

    def end(self):
        """Waits for the program, reads all that it wrote, and returns its status."""
        self.until(lambda: self.process.poll() is not None)
        # This comes after all that it wrote, however long the kernel takes to pass that on.
        os.write(self.slave, b"\0")
        self.until(lambda: self.written.endswith(b"\0"))
        return self.process.returncode

    def is_restored(self):
        return (termios.tcgetattr(self.slave) == self.modes and not self.screen.cursor.hidden
                and self.written.rfind(GIVES_SCREEN_BACK) > self.written.rfind(TAKES_SCREEN) >= 0)

    def close(self):
        if self.process.poll() is None:
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()
        for descriptor in (self.master, self.slave):
            with contextlib.suppress(OSError):
                os.close(descriptor)
