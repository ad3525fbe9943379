"""Names that are too long for a terminal, or missing."""
import pytest
from support.composing import Composition

pytestmark = pytest.mark.quick

LONG = "x" * 100
SHOWN = {
    "Short<a<b<c> > >::run": "Short<a<b<c> > >::run",
    f"Pool<map<{LONG}, v<int> >, 4>::run": "Pool<map<...>, 4>::run",
    f"Set<{LONG}>::operator<": "Set<...>::operator<",
    f"operator<< <{LONG}>": "operator<< <...>",
    f"Ptr<{LONG}>::operator->": "Ptr<...>::operator->",
    f"<Vec<{LONG}> as Job<fn() -> u8>>::work": "<Vec<...> as Job<...>>::work",
    f"unpaired<{LONG}": f"unpaired<{LONG}",
    LONG * 20: LONG * 20,
}


def record(built, work):
    c = Composition()
    for index, (name, length) in enumerate(work.items()):
        c.work(100 * index, length, ["main", name])
    return c.write(built, "names")


def test_long_names_are_shortened_in_text_alone(tool, built):
    directory = record(built, dict.fromkeys(SHOWN, 10))
    text = tool("report", "--all", directory).stdout
    compared = tool("diff", directory, directory).stdout
    for shown in SHOWN.values():
        assert f"  {shown}  (app)\n" in text and f"  {shown}\n" in text
        assert f" {shown}\n" in compared
    assert {row["name"] for row in tool.report(directory)["functions"]} == {"main", *SHOWN}

    for name, shown in SHOWN.items():
        assert tool.report(directory, "-f", shown)["function"]["name"] == name
    assert tool.report(directory, "-f", "pool::run")["function"]["name"].startswith("Pool<")


@pytest.mark.parametrize("name, advice", [("[generated code]", "a perf map"),
                                          ("app+0x1230", "--symbols DIR")])
def test_much_nameless_code_comes_with_advice(tool, built, name, advice):
    text = tool("report", record(built, {name: 60, "named": 40})).stdout
    assert advice in text and "\n60 % is in" in text
    assert advice not in tool("report", record(built, {name: 10, "named": 90})).stdout
