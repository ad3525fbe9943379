"""Headless Chromium, with no GPU, opens a made-up page of a million samples and a million spans.
speedscope only reads the samples, and draws nothing. The other rows time the slowest key.

Each round has a new browser. ONLY=prepare just writes the files. speedscope is given up after
PATIENCE seconds, and then counts as that long."""
import os
import shutil
import subprocess
import time
from collections.abc import Callable
from functools import partial
from typing import Any

from harness import BUILD, interleave, ratio_row, row
from selenium.common.exceptions import TimeoutException
from selenium.webdriver.chrome.options import Options
from selenium.webdriver.chrome.service import Service
from selenium.webdriver.chrome.webdriver import WebDriver

from viewer.recording import write_recording

VIEWER = BUILD.parent / "viewer"
SPEEDSCOPE = VIEWER / "node_modules/speedscope/dist/release/index.html"
FOLDER = BUILD / "bench/viewer/files"
ROUNDS = int(os.environ.get("ROUNDS", 5))
PATIENCE = int(os.environ.get("PATIENCE", 120))

# Each script ends by calling `done`, with milliseconds.
PRELUDE = """
const done = arguments[arguments.length - 1];
const frame = () => new Promise((resolve) => requestAnimationFrame(() => setTimeout(resolve)));
const until = async (ready) => { while (!ready()) await frame(); await frame(); };
"""
WATCH_TASKS = """
window.longest = 0;
new PerformanceObserver((list) => {
  for (const task of list.getEntries()) longest = Math.max(longest, task.duration);
}).observe({ type: "longtask" });
addEventListener("change", () => (window.chosen = performance.now()), true);
"""
# speedscope sets the title when it has read a file, before it draws with WebGL. Without a GPU that
# drawing would take far longer than it should, so it is stopped there.
STOP_AT_TITLE = """
Object.defineProperty(document, "title", { set() {
  window.read = performance.now();
  throw new Error("stopped before drawing");
} });
"""
PRESS = """
(async () => {
  const times = [];
  for (const key of arguments[0]) {
    const start = performance.now();
    document.body.dispatchEvent(new KeyboardEvent("keydown", { key, bubbles: true }));
    await frame();
    times.push(performance.now() - start);
  }
  done(Math.max(...times));
})();
"""
TYPE = """
(async () => {
  const [id, text] = arguments;
  const field = document.getElementById(id);
  const times = [];
  for (let length = 1; length <= text.length; length++) {
    const start = performance.now();
    field.value = text.slice(0, length);
    field.dispatchEvent(new Event("input"));
    await frame();
    times.push(performance.now() - start);
  }
  done(Math.max(...times));
})();
"""
SEARCHES = {"searching a million distinct stacks, in the function table": "table",
            "the same in the flame graph": "graph"}
ACTIONS = {"zooming in 24 times, panning, and out again": "w" * 24 + "dd" + "s" * 24,
           "going to each of the ten slowest spans, and back to all": ["n"] * 10 + ["Escape"],
           "inverting, and the function table": "iiff"}


def prepare() -> None:
    if not SPEEDSCOPE.exists():
        subprocess.run(["npm", "--prefix", VIEWER, "ci", "--loglevel=error"], check=True)
    page = FOLDER / "report.html"
    if page.exists() and page.stat().st_mtime > (BUILD / "libownperf.so").stat().st_mtime:
        return
    FOLDER.mkdir(exist_ok=True)
    if not (FOLDER / "distinct").exists():
        write_recording(FOLDER / "distinct", distinct=True)
    subprocess.run([BUILD / "ownperf", "export", "distinct", "-o", "distinct.html"],
                   cwd=FOLDER, check=True, capture_output=True)
    if not (FOLDER / "data").exists():
        write_recording(FOLDER / "data")
    for extension in ["speedscope.json", "html"]:
        subprocess.run([BUILD / "ownperf", "export", "data", "-o", f"report.{extension}"],
                       cwd=FOLDER, check=True, capture_output=True)


def start_browser() -> Any:
    options: Any = Options()
    options.binary_location = shutil.which("chromium")
    for flag in ["headless", "window-size=1400,1000", "disable-gpu",
                 "disable-background-networking", "disable-component-update",
                 "host-resolver-rules=MAP * ~NOTFOUND", *["no-sandbox"] * (os.geteuid() == 0)]:
        options.add_argument("--" + flag)
    browser: Any = WebDriver(options=options, service=Service(str(shutil.which("chromedriver"))))
    browser.set_script_timeout(PATIENCE)
    return browser


def wait_for(browser: Any, condition: str, taken: str) -> dict[str, float]:
    times: dict[str, float] = browser.execute_async_script(f"""{PRELUDE}
        until(() => {condition}).then(() => done({{ open: {taken}, longest }}));
        """)
    return times


def open_ours(browser: Any) -> dict[str, float]:
    browser.get((FOLDER / "report.html").as_uri())
    times = wait_for(browser, 'document.body.ariaBusy === "false"', "performance.now()")
    assert browser.find_element("id", "kept").text.startswith("1,000,000 samples")
    assert "(1,000,000)" in browser.find_element("id", "span-name").text
    assert not browser.find_elements("class name", "warning")
    return times | {name: browser.execute_async_script(PRELUDE + PRESS, keys)
                    for name, keys in ACTIONS.items()}


def search_distinct(browser: Any) -> dict[str, float]:
    browser.get((FOLDER / "distinct.html").as_uri())
    wait_for(browser, 'document.body.ariaBusy === "false"', "0")
    times = {}
    for name, view in SEARCHES.items():
        browser.find_element("id", f"show-{view}").click()
        times[name] = browser.execute_async_script(PRELUDE + TYPE, "search", "function_123")
        assert browser.find_element("id", "matches").text.endswith("matched")
    return times


def open_speedscope(browser: Any) -> dict[str, float]:
    """From the choosing of the file, so without the time that its own page takes to load."""
    browser.get(SPEEDSCOPE.as_uri())
    wait_for(browser, 'document.getElementById("file")', "0")
    browser.execute_script(STOP_AT_TITLE)
    start = time.monotonic()
    try:
        browser.find_element("id", "file").send_keys(str(FOLDER / "report.speedscope.json"))
        return wait_for(browser, "window.read", "read - chosen")
    except TimeoutException:
        return {"open": 1000 * (time.monotonic() - start), "given up": 1}


def in_new_browser(measure: Callable[[Any], dict[str, float]]) -> dict[str, float]:
    browser = start_browser()
    try:
        browser.execute_cdp_cmd("Page.addScriptToEvaluateOnNewDocument", {"source": WATCH_TASKS})
        time.sleep(1)
        return measure(browser)
    finally:
        browser.quit()


def megabytes(extension: str) -> float:
    return (FOLDER / f"report.{extension}").stat().st_size / 1e6


def main() -> None:
    prepare()
    if os.environ.get("ONLY") == "prepare":
        return
    results = interleave(ROUNDS, {"ours": partial(in_new_browser, open_ours),
                                  "theirs": partial(in_new_browser, open_speedscope),
                                  "distinct": partial(in_new_browser, search_distinct)})

    def column(contender: str, measure: str) -> list[float]:
        return [times.get(measure, 0) for times in results[contender]]

    ours, theirs = column("ours", "open"), column("theirs", "open")
    given_up = sum(column("theirs", "given up"))
    ratio_row("opening, against speedscope" + f", given up {given_up:.0f} times" * (given_up > 0),
              ours, theirs, "ms", at_most=1,
              details=f"{megabytes('html'):.0f} and {megabytes('speedscope.json'):.0f} MB")
    row("longest pause while opening", "", column("ours", "longest"), " ms")
    for name in ACTIONS:
        row(name, "the slowest, from key to frame", column("ours", name), " ms", at_most=200)
    for name in SEARCHES:
        row(name, "the slowest, from key to frame", column("distinct", name), " ms", at_most=200)
