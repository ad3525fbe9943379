"""A program gives up root, survives, and leaves none of the library's threads with more."""
import pytest
from support.profiler import needs_root

pytestmark = needs_root

# Between them these have every thread that the library starts in a program that measures itself.
MEASURING = ["profile=perf+wall+continuous callback", "profile=timer+wall", "start", "start=perf"]


@pytest.mark.parametrize("drop", [
    "setuid alike", "setuid-in-thread alike", "keepcaps await-alike", "capset await-alike",
    "capset denied-setuid", "bare-setuid await-alike", "bare-setuid denied-setuid alike",
    "securebits await-alike", "keepcaps-in-thread await-alike"])
@pytest.mark.parametrize("measuring", MEASURING)
def test_every_thread_follows(steps, measuring, drop):
    steps(f"{measuring} {drop}")


def test_the_environments_thread_follows(steps, traced, tool):
    steps("keepcaps await-alike", env=traced)
    assert tool.report()["events"] == 20


def test_a_profile_goes_on(steps, engine):
    output = steps(f"profile={engine} keepcaps work stop-profile")
    assert "profile: ok" in output and int(output.split("work: ")[1]) > 80


def test_it_needs_no_proc(steps):
    steps("profile=timer+wall+continuous chroot keepcaps denied-setuid")
