"""Paths and process helpers that every test uses."""
import os
import subprocess
from pathlib import Path

import pytest

# So that a failed assertion in these shows its values.
pytest.register_assert_rewrite("support.profiler", "support.serving", "support.traces")

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("OWNPERF_BUILD", ROOT / "build")).resolve()
IS_ROOT = os.geteuid() == 0

# The kernel counts locked memory by user, so tests that run side by side have one each.
NOBODY = (int(os.environ.get("OWNPERF_TEST_UID", 65000))
          + int(os.environ.get("PYTEST_XDIST_WORKER", "gw0")[2:]))

# Put before a command to run it without privilege.
UNPRIVILEGED = (["setpriv", "--reuid", str(NOBODY), "--regid", str(NOBODY), "--clear-groups"]
                if IS_ROOT else [])


def run(*command, status=0, timeout=120, **options):
    """Runs a command to its end and checks its exit status, unless that is None."""
    if "input" not in options:
        options.setdefault("stdin", subprocess.DEVNULL)
    result = subprocess.run([str(word) for word in command], capture_output=True, text=True,
                            errors="replace", timeout=timeout, **options)
    assert status is None or result.returncode == status, (
        f"{command} exited with {result.returncode}\n{result.stdout[-4000:]}{result.stderr}")
    return result
