"""The pytest plugin for a build with sanitizers. It chooses the tests to run. A report from any
process fails the test that started it, even if the test ignores that process's status and output.
"""
import json
import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest
from support import BUILD, ROOT


def sanitizers_of(build):
    path = build / "meson-info/intro-buildoptions.json"
    options = json.loads(path.read_text()) if path.exists() else []
    return next((option["value"] for option in options if option["name"] == "b_sanitize"), "none")


SANITIZERS = sanitizers_of(BUILD)
SANITIZED = SANITIZERS != "none"

OPTIONS = {
    # GCC 12's runtime guesses the bounds of a loaded library's TLS, and now and then crashes.
    "ASAN_OPTIONS": "detect_leaks=1:allocator_may_return_null=1:intercept_tls_get_addr=0",
    # GCC's UBSan beside ASan writes only its summary to the file, and the rest to standard error.
    "UBSAN_OPTIONS": "halt_on_error=1:print_summary=1:report_error_type=1:print_stacktrace=1",
    "TSAN_OPTIONS": "allocator_may_return_null=1:atexit_sleep_ms=0",
}
# Lines that tell of no fault. Anything else that a runtime writes is a report.
REMARKS = re.compile(r"^.*(ASan doesn't fully support makecontext|Sanitizer failed to allocate 0x"
                     r"|was not suspended\. False leaks are possible).*\n", re.MULTILINE)


def listed(name, test):
    lines = (ROOT / "tests/sanitizers" / name).read_text().splitlines()
    return any(re.search(line, test) for line in lines if line and not line.startswith("#"))


def is_wanted(item):
    """Instrumented code is many times slower, so a test of timing proves nothing about it."""
    if item.get_closest_marker("timing") or listed("left-out.txt", item.nodeid):
        return False
    if "browser" in item.fixturenames:  # what they test is the page's script
        return False
    if SANITIZERS != "thread":
        return True
    return listed("threaded.txt", item.nodeid) and not listed("left-out-of-tsan.txt", item.nodeid)


class Sanitized:
    def __init__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="ownperf-reports-"))
        self.folder.chmod(0o777)
        self.patches = pytest.MonkeyPatch()
        self.give_to_every_process({
            name: f"{options}:log_path={self.folder}/report:log_exe_name=1"
            for name, options in OPTIONS.items()})

    def give_to_every_process(self, variables):
        """Even to those for which a test makes an environment of its own."""
        start = subprocess.Popen.__init__

        def start_with_variables(process, *arguments, env=None, **options):
            env = {**(os.environ if env is None else env), **variables}
            start(process, *arguments, env=env, **options)

        self.patches.setattr(subprocess.Popen, "__init__", start_with_variables)

    def take_reports(self):
        reports = ""
        for path in sorted(self.folder.iterdir()):
            # A file that holds only remarks stays, for its process may have more to say.
            if text := REMARKS.sub("", path.read_text(errors="replace")):
                reports += f"{path.name}:\n{text}\n"
                path.unlink()
        return reports

    def pytest_ignore_collect(self, collection_path):
        """The fuzzers are found by their programs, which the TSan build lacks."""
        return SANITIZERS == "thread" and collection_path.name == "fuzz" or None

    def pytest_collection_modifyitems(self, config, items):
        config.hook.pytest_deselected(items=[item for item in items if not is_wanted(item)])
        items[:] = [item for item in items if is_wanted(item)]

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_makereport(self):
        result = (yield).get_result()
        if reports := self.take_reports():
            result.longrepr = f"a sanitizer reported:\n{reports}{result.longreprtext}"
            result.outcome = "failed"

    def pytest_unconfigure(self):
        self.patches.undo()
        shutil.rmtree(self.folder)
