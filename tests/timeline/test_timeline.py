"""The HTML report's timeline, span list and filters, in Chromium."""
from pathlib import Path

import pytest
from support import run
from support.composing import MS, PID, Composition, three_faults
from support.pages import DOWN, ENTER, ESCAPE, TAB, UP, Page
from support.profiler import wait_until


def test_the_span_list_leads_to_each_fault_by_keyboard(open_page, built):
    three_faults().write(built)
    page = open_page()
    assert page.texts("#spans li")[:4] == [
        f'{4 + extra}.0 mstext="number {i}"'
        for i, extra in [(40, 70), (30, 60), (20, 50), (10, 40)]]
    page["span-all"].send_keys(TAB)

    page.press(DOWN)
    assert page.breakdown()["of which preempted"] == ["70.0 ms", "0"]
    assert page.view()[0] < 4010 and 4084 < page.view()[1] < 4200
    page.press(DOWN)
    assert page.breakdown()["fsync"] == ["60.0 ms", "0"] and page.widths()["save"] == 93.8
    page.press("n")
    assert page.widths()["pthread_mutex_lock"] == 92.6
    assert page.texts(".grown .name") == ["off the CPU", "in system calls", "futex"]
    page.press("n")
    assert page.breakdown()["on a CPU"] == page.breakdown()["task-clock"] == ["44.0 ms", "4.00 ms"]
    assert page.widths()["resize"] == 90.9 and "sweep" not in page.widths()
    page.press("f")
    assert page.texts("#table td.name")[:2] == ["memcpy", "parse"]
    page.press(UP, "p", ESCAPE)
    assert not page.texts(".chip") and page["kept"].text == "642 samples, 750 ms"


def test_ranges_threads_spans_and_labels_filter_the_stacks(open_page, built):
    three_faults().write(built)
    page = open_page()
    page.drag(960, 1360, "samples")
    assert page["kept"].text == "256 samples, 256 ms"
    page.click(None, "samples", thread=2)
    assert page["kept"].text == "200 samples, 200 ms" and page.widths()["sweep"] == 100
    page.press(ESCAPE)

    page.click(3040, "spans")
    assert page.texts("#breakdown h2") == ['request text="number 30"']
    assert page.texts("#spans [aria-selected=true]") == ['64.0 mstext="number 30"']
    page.choose_measure("off_cpu")
    assert page["kept"].text == "1 sample, 60.0 ms"
    page.choose_measure("wall")
    page["span-search"].send_keys("NUMBER 2")
    assert len(page.texts("#spans li")) == 11
    page["span-all"].click()
    assert page["kept"].text == "45 samples, 94.0 ms"
    page.frames(".chip")["every request with NUMBER 2"].click()

    page["label"].send_keys(" Tenant = south")
    assert page["kept"].text == "100 samples, 100 ms" and page.widths()["parse"] == 100


def test_the_timeline_by_keyboard_and_wheel(open_page, built):
    three_faults().write(built)
    page = open_page()
    length = page.view()[1]
    page["tracks"].send_keys("w")
    assert page.view() == pytest.approx([length / 4, 3 * length / 4])
    page.press("a", "a", "a", ENTER, DOWN, DOWN)
    assert page.view() == pytest.approx([0, length / 2])
    assert page.texts(".chip")[1] == "t2 (2)" and page["kept"].text == "200 samples, 200 ms"
    page.press("0")
    page.mouse("mouseWheel", 2000, "state", deltaX=0, deltaY=-100, modifiers=2)
    wait_until(lambda: page.view()[0] > 0)
    assert page.view() == pytest.approx([1000, 1000 + length / 2], abs=30)


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_tracks_show_what_was_recorded(open_page, browser, built, scheme):
    c = three_faults()
    c.add(3000, "lost", "the buffer was full", 17, 3, PID, 1)
    c.write(built)
    browser.execute_cdp_cmd("Emulation.setEmulatedMedia", {
        "features": [{"name": "prefers-color-scheme", "value": scheme}]})
    page = open_page("--from", "0.9", "--to", "4.2")
    paper = page.script("return getComputedStyle(document.body).backgroundColor")
    assert (paper == "rgb(255, 255, 255)") == (scheme == "light")
    for time, row, colour, said in [
            (1030, "state", "running", "running for 46.0 ms"),
            (2040, "state", "waiting", "waiting for 50.0 ms"),
            (4050, "state", "preempted", "preempted for 70.0 ms"),
            (1030, "samples", "running", "memcpy < resize < serve < main"),
            (3040, "system calls", "call", "60.0 ms: fsync(fd=3) = 0"),
            (1030, "task-clock", "counter", "task-clock: 44.0 ms in 44.0 ms"),
            (3000, "lost", "loss", "17 traced events lost before this, because the buffer was")]:
        assert page.is_painted(time, row, colour)
        assert page.is_painted(1075, row, colour) == (colour == "waiting")
        page.hover(time, row)
        wait_until(lambda: said in page["detail"].text)


def test_what_was_not_recorded_is_not_shown(open_page, built):
    three_faults(switches=False, wall=False, calls=False, counter=False).write(built)
    page = open_page()
    assert page.texts("#legend span") == ["sampled on a CPU"]
    page.press("n")
    assert page.breakdown()["off the CPU"] == ["~70.0 ms", "~0"]
    figures = page.breakdown()
    assert figures["of which preempted"] == figures["in system calls"] == ["?", "?"]
    assert "not measured" in page["breakdown"].text and "--syscalls" in page["breakdown"].text


def test_hostile_names_and_labels_stay_text(open_page, tool, built):
    def hostile(place):
        return f"{place}</script><img src=x onerror=\"document.title='run'\"><!--\\\n'&amp;"

    def shown(place):
        return hostile(place).replace("\n", " ")

    for directory, length in [("old", 100), ("ownperf.data", 400)]:
        c = Composition(command=hostile("command"))
        c.thread(1, hostile("thread"))
        c.work(0, length, [hostile("function")], labels=f"<b>key={shown('value')}")
        c.span(0, length, hostile("span"), text=hostile("field"))
        c.add(50, "lost", hostile("cause"), 1)
        c.write(built, directory)
    page = open_page("--arguments")
    page.press("n")
    page["label"].send_keys("value</script>")
    page["show-table"].click()
    assert page["kept"].text.startswith("400 samples")
    for place, selector in [("command", "#title"), ("thread", ".chip"), ("span", "#breakdown h2"),
                            ("function", "#table"), ("value", "#labels"), ("cause", "#summary")]:
        assert shown(place) in "".join(page.texts(selector))
    assert "field</script><img src=x" in page.texts("#spans li")[0]
    assert page.browser.title != "run" and not page.texts("img, b")
    assert len(page.texts("script")) == 2

    tool("diff", "old", "ownperf.data", "-o", "diff.html")
    page = open_page(path="diff.html")
    assert shown("function") in page.widths() and shown("span") in page.texts("td.name")
    assert not page.texts("img")


def test_thinning_is_said_and_keeps_the_total(open_page, built):
    """Samples of weight 1 would show any bias in the chance of keeping one."""
    c = Composition(trigger="page-faults")
    c.sample(0, "main;rare", weight=0)
    c.stack("main;often")
    script = f"""BEGIN {{ for (i = 0; i < 2100000; i++)
        printf "%.0f\\tsample\\t1\\t%d\\t1\\n", i * {MS}, i % 4 ? 3 : 2 }}"""
    Path("head").write_text("".join("\t".join(map(str, line)) + "\n" for line in c.definitions))
    run("sh", "-c", '{ cat head; awk "$1"; } | "$0" ownperf.data',
        built / "tests/timeline/compose", script)
    page = open_page()
    assert "of 2,100,000 samples" in page.texts(".warning")[0]
    assert page.widths()["rare"] == pytest.approx(25, abs=0.3)
    assert page["kept"].text.endswith(" page-faults")
    assert page.functions()["main"][1] == pytest.approx(2_100_000, rel=0.005)


def test_a_damaged_page_says_so(browser, tool, built):
    three_faults().write(built)
    tool("export", "-o", "whole.html")
    marker = '<script id="numbers" type="text/plain">'
    Path("damaged.html").write_text(Path("whole.html").read_text().replace(marker, marker + "AAAA"))
    browser.get(Path("damaged.html").resolve().as_uri())
    assert "damaged" in Page(browser).texts(".warning")[0]
