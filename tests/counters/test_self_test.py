"""`ownperf doctor --test`."""
import os
import re

from support import IS_ROOT, run


def outcomes(*command, status=0):
    printed = run(*command, "doctor", "--test", env={**os.environ, "TMPDIR": os.getcwd()},
                  status=status).stdout
    assert os.uname().release in printed.splitlines()[0] and not os.listdir()
    return {name: outcome
            for outcome, name in re.findall(r"^(pass|skip|FAIL) +(.+?)  ", printed, re.MULTILINE)}


def test_all_that_the_machine_has_passes(ownperf, scratch):
    found = outcomes(ownperf)
    assert len(found) == 9 and found["page faults"] == "pass" and "FAIL" not in found.values()
    assert found["CPU time"] == "pass" or not IS_ROOT


def test_what_is_denied_is_skipped(ownperf, programs, scratch):
    found = outcomes(programs / "deny", "perf_event_open", ownperf)
    assert found["page faults"] == "pass"
    assert {found[name] for name in ("CPU time", "shared CPU time", "a known loop", "system calls")
            } == {"skip"}
