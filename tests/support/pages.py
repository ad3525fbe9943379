"""Using the HTML report in a browser, as a person does."""
from urllib.parse import urlencode

from support.profiler import wait_until

ESCAPE, ENTER, TAB, UP, DOWN, RIGHT = "\ue00c", "\ue007", "\ue004", "\ue013", "\ue015", "\ue014"


class Page:
    def __init__(self, browser):
        self.browser = browser
        wait_until(lambda: self.script("return document.body.ariaBusy") == "false", 120)

    def __getitem__(self, name):
        return self.browser.find_element("id", name)

    def script(self, *arguments):
        return self.browser.execute_script(*arguments)

    def texts(self, selector):
        return self.script("return [...document.querySelectorAll(arguments[0])]"
                           ".map((found) => found.textContent)", selector)

    def rows(self, selector):
        return self.script("return [...document.querySelectorAll(arguments[0] + ' tr')]"
                           ".map((row) => [...row.cells].map((cell) => cell.textContent))",
                           selector)

    def breakdown(self):
        return {row[0]: row[1:] for row in self.rows("#breakdown")}

    def measures(self):
        """The names in the menu of measures. A page with one measure shows no menu."""
        return self.texts("#measure option")

    def choose_measure(self, name):
        """Returns what the page then says it holds, such as "3 samples, 6.00 KiB"."""
        self.browser.find_element("css selector", f"#measure option[value='{name}']").click()
        return self["kept"].text

    def functions(self):
        """The self and the total weight behind each row of the function table, by name."""
        return self.script("""
            const { self, total } = byFunction(stacks.weights.shown);
            return Object.fromEntries([...functions.keys()].filter((id) => total[id]).map(
                (id) => [functions[id].name, [self[id], total[id]]]));""")

    def go_to(self, **state):
        """Follows a link to the same page with this fragment."""
        self.browser.execute_async_script("""
            const [fragment, done] = arguments;
            if (location.hash.slice(1) === fragment) return done();
            addEventListener("hashchange", () => done(), { once: true });
            location.hash = fragment;""", urlencode(state))

    def wait_for_address(self, part):
        wait_until(lambda: part in self.browser.current_url)

    def frames(self, selector=".frame"):
        return dict(zip(self.texts(selector), self.browser.find_elements("css selector", selector)))

    def widths(self):
        """Percentages, by the frames' names."""
        return self.script("""
            const whole = document.getElementById("graph").clientWidth;
            return Object.fromEntries([...document.querySelectorAll(".frame")].reverse().map(
                (box) => [box.ariaLabel,
                          Math.round(1000 * box.getBoundingClientRect().width / whole) / 10]));""")

    def press(self, *keys):
        for key in keys:
            self.browser.switch_to.active_element.send_keys(key)

    def view(self):
        """The milliseconds in view."""
        return self.script("return [view.from / 1e6, view.to / 1e6]")

    def place(self, time, row, thread):
        """Where a millisecond of a thread's row is on the canvas, once that is painted."""
        wait_until(lambda: not self.script("return view.pending"))
        return self.script("""
            const [time, title, id] = arguments;
            const track = tracks.find(({ thread }) => timeline.threads[thread].id === id);
            const { row, top } = track.rows.find(({ row }) => row.title === title);
            return [time === null ? 20 : GUTTER + (time * 1e6 - view.from) / timeStep(),
                    AXIS_HEIGHT + track.top + top + row.height - 2];""", time, row, thread)

    def mouse(self, kind, time, row, thread=1, **options):
        x, y = self.place(time, row, thread)
        box = self["canvas"].rect
        self.browser.execute_cdp_cmd("Input.dispatchMouseEvent", {
            "type": kind, "x": box["x"] + x, "y": box["y"] + y, **options})

    def drag(self, start, end, row, thread=1):
        left = {"button": "left", "clickCount": 1}
        self.mouse("mousePressed", start, row, thread, buttons=1, **left)
        self.mouse("mouseMoved", end, row, thread, buttons=1, **left)
        self.mouse("mouseReleased", end, row, thread, **left)

    def click(self, time, row, thread=1):
        self.drag(time, time, row, thread)

    def hover(self, time, row, thread=1):
        self.mouse("mouseMoved", time, row, thread)
        return self["detail"].get_property("textContent")

    def is_painted(self, time, row, colour, thread=1):
        """Whether that place has the style sheet's colour of this name."""
        return self.script("""
            const [[x, y], name] = arguments;
            const probe = new OffscreenCanvas(1, 1).getContext("2d", { willReadFrequently: true });
            probe.fillStyle = getComputedStyle(canvas).getPropertyValue("--" + name);
            probe.fillRect(0, 0, 1, 1);
            const wanted = probe.getImageData(0, 0, 1, 1).data.join();
            probe.clearRect(0, 0, 1, 1);
            probe.drawImage(canvas, -Math.floor(x), -Math.floor(y));
            return probe.getImageData(0, 0, 1, 1).data.join() === wanted;""",
                           self.place(time, row, thread), colour)
