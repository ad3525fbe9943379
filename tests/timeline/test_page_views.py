"""Searching, narrowing and returning to a view of the HTML report, in Chromium."""
import pytest
from support.composing import PID, Composition, three_faults
from support.pages import DOWN, ENTER, ESCAPE, Page
from support.profiler import wait_until


def test_fields_are_matched_whole_and_in_any_order(open_page, built):
    c = three_faults()
    c.span(1000, 9, tid=2, text="other")
    c.write(built)
    page = open_page()
    lines = ['id=7 path="/cart"', 'id=70 path="/cart/a b"', r'uid=7 path="x id=7 \"y\""']
    for search, expected in {
            "id=7": [0], "ID = 7": [0], "id=7*": [0, 1], "path=/cart": [0], 'path="/cart"': [0],
            "path=/cart id=7": [0], "id=7, path=/cart": [0], "id=70 path=/cart": [], "id=": [0, 1],
            "id=7 id=70": [0, 1], "path=/cart/a b": [1], "cart id=70": [1], 'path=*"y"*': [2],
            r'path="x id=7 \"y\""': [2], "(": []}.items():
        found = page.script("return arguments[1].map(fieldTest(arguments[0]))", search, lines)
        assert [i for i, passes in enumerate(found) if passes] == expected, search

    page["span-search"].send_keys("text=number 2")
    assert page.texts("#spans li") == ['4.00 mstext="number 2"']
    page.press(ESCAPE)
    assert len(page.texts("#spans li")) == 100
    page.press("n", "n")
    page["tracks"].send_keys(DOWN)
    assert page.texts("#spans li") == ['9.00 mstext="other"']
    page.press("n")
    assert page.texts("#breakdown h2") == ['request text="number 20"']


def test_long_names_are_told_apart_and_found(open_page, tool, built):
    table = "app::Table<" + ", ".join(["std::basic_string<char, std::allocator<char> >"] * 4) + ">"
    c = Composition()
    c.work(0, 90, "main;rest")
    c.work(90, 5, ["main", f"{table}::insert"])
    c.work(95, 5, ["main", f"{table}::lookup"])
    c.write(built)
    page = open_page()
    labels = [text for text in page.texts(".frame") if text.startswith("…")]
    assert sorted(label[-6:] for label in labels) == ["insert", "lookup"]
    page.frames()[labels[0]].click()
    whole = page["chosen-name"].text
    assert whole == f"{table}::{labels[0][-6:]}"

    page.press("f")
    short = next(text for text in page.texts("#table td.name") if text.endswith(whole[-6:]))
    assert "<...>" in short and short in tool("report").stdout
    for search in (whole, short, "Table::" + whole[-6:]):
        page.go_to(search=search)
        assert page["matches"].text == "5.0 % matched"


def test_every_frame_of_a_flat_profile_is_reached(open_page, built):
    c = Composition()
    c.sample(0, "main;hot", weight=2000)
    for i in range(3000):
        c.sample(i, f"main;cold{i}" if i < 2999 else "main;librare.so!needle", weight=1)
    c.write(built)
    page = open_page()
    page.press("i")
    assert "callers below" in page["detail"].text
    right_edges = page.script("""return [...document.querySelectorAll(".run")].map(
        (box) => (box.offsetLeft + box.offsetWidth) / box.parentNode.clientWidth)""")
    assert max(right_edges) == pytest.approx(1, abs=0.002)

    page.press("/", "librare", ENTER)
    assert "matched" in page["matches"].text and "needle" not in page.widths()
    (holder,) = page.frames(".holds-match").values()
    holder.click()
    assert page.script("return document.querySelector('.match').ariaLabel") == "needle"


def test_a_removed_function_is_found_in_a_comparison(open_page, tool, built):
    for directory, stacks in [("old", ["kept", "retired"]), ("new", ["kept"])]:
        c = Composition()
        for stack in stacks:
            c.work(0, 100, "main;" + stack)
        c.write(built, directory)
    tool("diff", "old", "new", "-o", "diff.html")
    page = open_page(path="diff.html")
    page.press("/", "retired", ENTER)
    assert page["matches"].text == "only in the old profile: 50.0 %"
    page.press("?")
    assert "invert" in page["keys"].text
    assert not any(word in page["keys"].text for word in ("timeline", "span", "filters"))


def test_callers_callees_focus_and_hide(open_page, tool, built):
    c = Composition()
    c.work(0, 50, "main;walk;walk;libc.so.6!copy")
    c.work(50, 30, "main;load;walk;scan")
    c.work(80, 20, "main;load;libc.so.6!copy")
    c.write(built)
    page = open_page()
    page.press("f")
    page.frames("#table .link")["walk"].click()
    expected = tool.report("-f", "walk")["function"]
    for place, key in [(1, "callers"), (3, "callees")]:
        rows = page.rows(f"#callers table:nth-child({place}) tbody")
        assert {row[2]: row[0] for row in rows} == {
            row["name"]: f"{row['total_percent']:.1f} %" for row in expected[key]}

    page["focus-chosen"].click()
    assert page["kept"].text == "80 samples, 80.0 ms"
    page["hide-chosen"].click()
    page["show-graph"].click()
    assert page.widths() == {"all": 100, "main": 100, "copy": 62.5, "load": 37.5, "scan": 37.5}
    page.press(ESCAPE, "/", "libc")
    page["hide-matches"].click()
    page["invert"].click()
    assert page.texts("#patterns .chip") == ["hide libc"]
    assert {name: own / 1e6 for name, (own, _) in page.functions().items()} == {
        "main": 0, "walk": 50, "scan": 30, "load": 20}
    assert page.widths()["walk"] == 50 and "copy" not in page.widths()


def test_threads_are_grouped_by_process_and_searched(open_page, built):
    c = Composition()
    c.define("fork", 200, PID)
    c.define("exec", 200, "helper")
    c.thread(1)
    c.number("thread", 7, lambda _: c.define("thread", 200, 7, "writer"))
    for tid in (1, 7, 2):
        c.work(0, 10, "main", tid=tid)
    c.add(5, "lost", "the ring was full", 3)
    c.write(built)
    page = open_page()

    def tracks():
        return page.script("return tracks.filter((track) => track.heading || track.thread)"
                           ".map((track) => track.heading ?? threadName(track.thread))")

    helper = ["helper (process 200)", "writer (7)"]
    assert tracks() == ["app (process 100)", "t1 (1)", "t2 (2)", *helper]
    for search in ("WRIT", "7", "helper", "200"):
        page["thread-search"].send_keys(search)
        assert tracks() == helper
        page.press(ESCAPE)

    assert page.texts("#figures .worrying") == ["3 lost "]
    assert "the ring was full" in page["summary"].text and "engine" not in page["summary"].text
    page["figures"].click()
    assert "perf engine" in page["summary"].text


def test_reloading_and_going_back_restore_the_view(open_page, browser, built):
    three_faults().write(built)
    page = open_page()

    def shown():
        return (page.texts(".chip, #kept, #matches, #chosen-name, #breakdown, [aria-pressed=true]"),
                page.widths(), pytest.approx(page.view(), abs=1e-5))

    first = shown()
    page.press("n")
    page.wait_for_address("span=")
    page.press("n", "i", "/", "save", ENTER)
    page.frames()["fsync"].click()
    page.wait_for_address("zoom=")
    last = shown()
    browser.refresh()
    page = Page(browser)
    assert shown()[:2] == last[:2] and page.view() == last[2]

    while "#" in (address := browser.current_url):
        browser.back()
        wait_until(lambda: browser.current_url != address)
    page = Page(browser)
    wait_until(lambda: shown()[:2] == first[:2])

    page.go_to(span="99-1", thread=99, zoom="7-7", run="0-99", function=999, measure="none",
               view="constructor", range="9-1", time="x")
    assert shown()[:2] == first[:2]


@pytest.fixture
def resize(browser):
    yield lambda width, height: browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", {
        "width": width, "height": height, "deviceScaleFactor": 1, "mobile": False})
    browser.execute_cdp_cmd("Emulation.clearDeviceMetricsOverride", {})


def test_small_windows_show_the_cause_and_the_names(open_page, resize, built):
    three_faults().write(built)
    page = open_page()
    page.press("n", "n", "f")

    def edge(selector, side):
        return page.script("return document.querySelector(arguments[0])"
                           ".getBoundingClientRect()[arguments[1]]", selector, side)

    for size in [(800, 600), (1366, 657)]:
        resize(*size)
        bottom = edge("#breakdown", "bottom")
        assert edge("#breakdown tr:nth-child(7)", "bottom") <= bottom < size[1]
    resize(390, 800)
    assert edge("#table td.name", "width") > 150 and edge("#table td.name", "right") <= 390
