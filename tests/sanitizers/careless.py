"""Tests that test_canaries.py runs in a pytest of their own, to see which of them fail."""
import os

import pytest
from support import UNPRIVILEGED, run


@pytest.mark.parametrize("fault", ["none", "overrun", "overflow", "leak", "race"])
def test_ignores(fault):
    run(*UNPRIVILEGED, os.environ["CANARY"], fault, status=None, env={"PATH": os.environ["PATH"]})


def test_would_pass_a_second_time():
    has_run = os.path.exists("ran")
    open("ran", "w").close()
    assert has_run


@pytest.mark.timing
def test_is_left_out():
    pytest.fail("a test of timing ran under a sanitizer")
