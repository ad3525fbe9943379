"""The call tree and the tables that go with it, against sums over random stacks."""
import random
from collections import Counter

import pytest
from support.composing import MS, Composition


def random_profile(seed):
    """Returns it, and its weights by stack. A few names make recursion common."""
    choice = random.Random(seed)
    c, weights = Composition(wall=True), Counter()
    for step in range(300):
        stack = ("main", *choice.choices("abcd", weights=[8, 4, 2, 1], k=choice.randrange(7)))
        weight, tid = choice.randrange(1, 4), choice.randrange(1, 4)
        if choice.random() < 0.1:
            c.wait(4 * step, weight, ";".join(stack), tid=tid)
            stack += ("[off-cpu]",)
        else:
            c.sample(4 * step, stack, tid=tid, weight=weight)
        weights[stack] += weight * MS
    return c, weights


def tree_by_path(rows):
    path, tree = [], {}
    for row in rows:
        path[row["depth"]:] = [row["name"]]
        tree[tuple(path)] = row
    assert len(tree) == len(rows)
    return tree


@pytest.mark.parametrize("seed", range(4))
def test_every_figure_is_a_sum_over_the_stacks(tool, built, seed):
    c, weights = random_profile(seed)
    c.write(built)

    def total(keeps):
        return sum(weight for stack, weight in weights.items() if keeps(stack))

    totals = Counter()
    for stack, weight in weights.items():
        totals.update({stack[:depth + 1]: weight for depth in range(len(stack))})
    for percent in (0, 2):
        tree = tree_by_path(tool.report("--tree", "--min-percent", percent)["tree"])
        assert {path: (row["self"], row["total"]) for path, row in tree.items()} == {
            path: (weights[path], weight) for path, weight in totals.items()
            if 100 * weight >= percent * totals["main",]}
        for parent in tree:
            siblings = [row["total"] for path, row in tree.items() if path[:-1] == parent]
            assert siblings == sorted(siblings, reverse=True)

    for row in tool.report()["functions"]:
        name = row["name"]
        assert row["self"] == total(lambda stack: stack[-1] == name)
        assert row["total"] == total(lambda stack: name in stack)
        assert row["off_cpu"] == total(lambda stack: name in stack and stack[-1] == "[off-cpu]")

    focus = tool.report("-f", "b")["function"]
    assert focus["total"] == total(lambda stack: "b" in stack)
    for table, order in (("callers", 1), ("callees", -1)):
        pairs = {name: (name, "b")[::order] for name in ("main", *"abcd", "[off-cpu]")}
        expected = {name: (total(lambda stack: stack[-2:] == pair),
                           total(lambda stack: pair in zip(stack, stack[1:])))
                    for name, pair in pairs.items()}
        assert {row["name"]: (row["self"], row["total"]) for row in focus[table]} == {
            name: figures for name, figures in expected.items() if figures[1]}
