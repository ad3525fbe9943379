"""The HTML report's flame graph and function table, in Chromium."""
from support.composing import PID, Composition
from support.pages import DOWN, ENTER, ESCAPE, RIGHT, UP
from support.profiler import AWKWARD, compile_awkward


def test_zoom_and_search(open_page, built):
    c = Composition()
    c.work(0, 60, "main;sixty")
    c.work(60, 30, "main;thirty")
    c.work(90, 10, "main;ten")
    c.write(built)
    page = open_page()
    assert page.widths() == {"all": 100, "main": 100, "sixty": 60, "thirty": 30, "ten": 10}
    assert "Hz achieved" in page["summary"].text and page["title"].text == "app"

    page.frames()["thirty"].click()
    assert page.widths()["thirty"] == page.widths()["main"] == 100
    assert "sixty" not in page.widths() and "thirty (app)" in page["detail"].text
    page["reset"].click()

    page.press("/", " SIXT")
    assert page.texts(".match") == ["sixty"]
    assert float(page["matches"].text.split()[0]) == 60
    page.press("(")
    assert page["matches"].text == "no match"


def test_inverting_the_table_and_the_keyboard(open_page, built):
    c = Composition()
    c.work(0, 50, "main;walk;walk;copy")
    c.work(50, 30, "main;load;copy")
    c.work(80, 20, "main;walk")
    c.write(built)
    page = open_page()
    page.frames()["all"].send_keys(DOWN)
    page.press(DOWN, RIGHT, ENTER)
    assert page.widths() == {"all": 100, "main": 100, "load": 100, "copy": 100}
    page.press(UP, ENTER)
    assert page.widths()["walk"] == 70

    page.press(ESCAPE, "i")
    assert page.widths() == {"all": 100, "copy": 80, "walk": 20, "load": 30, "main": 20}
    page.frames()["copy"].click()
    assert (page.widths()["walk"], page.widths()["load"]) == (62.5, 37.5)

    page.press("f")
    assert page.rows("#table tbody") == [
        ["80.0 %", "80.0 ms", "80.0 %", "80.0 ms", "copy", "app"],
        ["20.0 %", "20.0 ms", "70.0 %", "70.0 ms", "walk", "app"],
        ["0.0 %", "0", "100.0 %", "100 ms", "main", "app"],
        ["0.0 %", "0", "30.0 %", "30.0 ms", "load", "app"]]
    page.frames("#table th button")["Total"].send_keys(ENTER)
    assert page.texts("#table td.name") == ["main", "copy", "walk", "load"]
    page.press("/", "WA")
    assert page.texts("#table td.name") == ["walk"] and page["matches"].text.startswith("70.0")


def test_a_program_s_names_stay_text(open_page, auto):
    auto.shallow().record(compile_awkward(), 600)
    page = open_page()
    assert set(AWKWARD) <= set(page.widths())
    assert "<b>" in page.browser.title and not page.texts("img, b")


def test_each_of_several_programs_is_a_root(open_page, built):
    c = Composition()
    c.define("fork", PID + 1, PID)
    c.define("exec", PID + 1, "helper")
    c.number("thread", 2, lambda _: c.define("thread", PID + 1, 2, "t2"))
    c.work(0, 70, "main;serve")
    c.work(0, 30, "start;sweep", tid=2)
    c.write(built)
    assert open_page().widths() == {"all": 100, "app": 70, "main": 70, "serve": 70,
                                    "helper": 30, "start": 30, "sweep": 30}


def test_a_page_without_samples_says_so(open_page, auto):
    auto.record("true", flags=["-F", "0"])
    assert "no samples" in open_page()["detail"].text
