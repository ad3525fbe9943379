"""How often `compare` errs, and how often it finds a change, on seeded noise."""
import json
import math
import random

import pytest
from support import run

RUNS = 20000
SECONDS = 0.3


def normal(deviation):
    """`deviation` is that of the logarithm of a pair's ratio."""
    return lambda chance: (chance.gauss(0, deviation / math.sqrt(2)) for _ in range(RUNS))


def two_speeds(chance):
    """A neighbour on the same core comes and goes."""
    slow = False
    for _ in range(RUNS):
        slow ^= chance.random() < 0.25
        yield 0.4 * slow + chance.gauss(0, 0.03)


def stalls(chance):
    return (chance.gauss(0, 0.03) + (chance.random() < 0.1) * chance.expovariate(2)
            for _ in range(RUNS))


def drift_and_warm_caches(chance):
    """The second run of each pair is faster."""
    level = 0
    for i in range(RUNS):
        level = 0.8 * level + chance.gauss(0, 0.1)
        yield level - 0.05 * (i % 2)


@pytest.fixture
def simulate(built):
    def simulated(noise, *, more, threshold, pairs, trials, functions=0, together=False):
        chance = random.Random(1)
        times = [SECONDS * math.exp(value) for value in noise(chance)]
        lines = "".join(f"{cpu}\n" if together else f"{cpu} {cpu + chance.expovariate(200)}\n"
                        for cpu in times)
        return json.loads(run(built / "tests/gate/simulate", more, threshold, pairs, trials,
                              functions, input=lines).stdout)

    return simulated


NOISES = pytest.mark.parametrize("noise", [normal(0.2), two_speeds, stalls, drift_and_warm_caches],
                                 ids=["normal", "two speeds", "stalls", "drift"])


@NOISES
@pytest.mark.parametrize("pairs", [3, 6, 80])
def test_the_same_program_is_seldom_a_regression(simulate, noise, pairs):
    result = simulate(noise, more=0, threshold=2, pairs=pairs, trials=1000)
    assert result["regression"] <= 0.01 and result["covered"] >= 0.985


@NOISES
def test_a_rise_at_the_threshold_seldom_passes(simulate, noise):
    assert simulate(noise, more=5, threshold=5, pairs=50, trials=1000)["pass"] <= 0.01


@pytest.mark.parametrize("noise", [normal(0.12), normal(0.23), two_speeds],
                         ids=["12 %", "23 %", "two speeds"])
def test_a_tenth_more_work_is_found_in_a_minute(simulate, noise):
    result = simulate(noise, more=10, threshold=5, pairs=85, trials=200, functions=50)
    assert result["pass"] == 0 and result["regression"] >= 0.8
    assert result["named_first"] >= 0.95 and result["falsely_marked"] <= 0.01


def test_pairs_that_run_together_find_a_small_change(simulate):
    settings = dict(noise=normal(0.019), threshold=2, pairs=35, trials=200, functions=50,
                    together=True)
    slower, same = simulate(more=4, **settings), simulate(more=0, **settings)
    assert slower["regression"] >= 0.95 and slower["named_first"] >= 0.95
    assert same["pass"] >= 0.95 and same["falsely_marked"] <= 0.01


@pytest.mark.parametrize("more, outcome", [(100, "regression"), (-50, "pass")])
def test_a_clear_case_stops_at_the_first_look(simulate, more, outcome):
    result = simulate(normal(0.02), more=more, threshold=5, pairs=1000, trials=50)
    assert (result[outcome], result["pairs"]) == (1, 12)


def test_many_short_runs_are_judged_as_surely(simulate):
    result = simulate(normal(0.3), more=2, threshold=2, pairs=300, trials=300)
    assert result["pass"] <= 0.01 and result["covered"] >= 0.98


def test_a_program_that_is_now_and_then_far_slower_does_not_pass(simulate):
    """The slow runs fall on either side here, so some trials have more on the new one."""
    def rarely_tenfold(chance):
        return (chance.gauss(0, 0.005) + 2.3 * (chance.random() < 0.05) for _ in range(RUNS))

    result = simulate(rarely_tenfold, more=0, threshold=2, pairs=32, trials=200)
    assert result["regression"] == 0 and 0.1 < result["unclear"] < 0.6
