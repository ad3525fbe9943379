"""A report fails the run, even from a process of another user that the test pays no heed to."""
import os
import re
import sys
from pathlib import Path

from support import BUILD, run
from support.sanitizers import SANITIZERS

EXPECTED = {
    "address,undefined": {"overrun": "AddressSanitizer: heap-buffer-overflow",
                          "overflow": "UndefinedBehaviorSanitizer: signed-integer-overflow",
                          "leak": "LeakSanitizer: detected memory leaks"},
    "thread": {"race": "ThreadSanitizer: data race"},
}


def test_each_report_fails_the_run(built, scratch):
    said = run(sys.executable, "-m", "pytest", Path(__file__).with_name("careless.py"), status=1,
               env={**os.environ, "OWNPERF_BUILD": str(BUILD), "PYTEST_ADDOPTS": "",
                    "CANARY": str(built / "tests/sanitizers/canary")}, timeout=600).stdout
    assert set(re.findall(r"^FAILED \S+::(\S+)", said, re.MULTILINE)) == {
        "test_would_pass_a_second_time",
        *(f"test_ignores[{fault}]" for fault in EXPECTED[SANITIZERS])}, said
    assert all(report in said for report in EXPECTED[SANITIZERS].values()), said
