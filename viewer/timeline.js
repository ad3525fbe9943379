// Moving through the timeline and selecting in it, by pointer and by keyboard.
"use strict";

/** A pointer that moves less has clicked. */
const DRAG_PIXELS = 4;

/** @param {number} from @param {number} length @returns {void} */
function setView(from, length) {
  const whole = Math.max(timeline.to - timeline.from, SHORTEST_VIEW);
  const kept = clamp(length, SHORTEST_VIEW, whole);
  view.from = clamp(from + (length - kept) / 2, timeline.from, timeline.from + whole - kept);
  view.to = view.from + kept;
  repaint();
}

/** @param {number} factor above 1 zooms out @param {number} [fixed] the time that stays in place
 * @returns {void} */
function zoomView(factor, fixed = (view.from + view.to) / 2) {
  const length = view.to - view.from;
  if (length * factor >= SHORTEST_VIEW / 2)
    setView(fixed - (fixed - view.from) * factor, length * factor);
}

/** @param {number} share of the view @returns {void} */
function panView(share) {
  setView(view.from + share * (view.to - view.from), view.to - view.from);
}

/** @returns {void} */
function showAllTime() {
  setView(timeline.from, timeline.to - timeline.from);
}

/** @returns {void} */
function zoomToSelection() {
  if (!filters.range) return;
  const length = filters.range.to - filters.range.from;
  setView(filters.range.from - length / 4, 1.5 * length);
}

/** @param {number | undefined} thread @returns {void} */
function scrollToThread(thread) {
  const track = tracks.find((other) => other.thread === thread);
  const box = element("tracks");
  if (!track) return;
  const least = Math.min(track.top, track.top + track.height + AXIS_HEIGHT - box.clientHeight);
  box.scrollTop = clamp(box.scrollTop, least, track.top);
}

/** @param {number} by @returns {void} */
function stepThread(by) {
  const threads = [undefined, ...tracks.map((track) => track.thread).filter(Boolean)];
  const thread = threads[clamp(threads.indexOf(chosenThread()) + by, 0, threads.length - 1)];
  setFilters({ thread });
  scrollToThread(thread);
  showDetail(thread === undefined ? "all threads" : threadName(thread));
}

/** @param {MouseEvent} event @returns {TimeRange} what the pointer may mean */
function timeNear({ offsetX }) {
  return { from: timeAt(offsetX - 2), to: timeAt(offsetX + 2) };
}

/** @param {MouseEvent} event @returns {void} */
function hoverTimeline(event) {
  const { track, row } = placeAt(event.offsetY);
  const { from, to } = timeNear(event);
  const inGutter = event.offsetX < GUTTER;
  const onSpan = !inGutter && row?.spanAt?.(from, to);
  canvas.style.cursor = inGutter || onSpan ? "pointer" : "";
  if (inGutter) showDetail(track?.thread ? threadName(track.thread) : "");
  else
    showDetail(
      `${formatMoment(timeAt(event.offsetX), timeStep())}  ${row?.describe(from, to) ?? ""}`,
    );
}

/** @param {MouseEvent} event @returns {void} */
function clickTimeline(event) {
  const { track, row } = placeAt(event.offsetY);
  const { from, to } = timeNear(event);
  const span = row?.spanAt?.(from, to);
  if (event.offsetX < GUTTER)
    setFilters({
      thread: track?.thread === filters.thread ? undefined : track?.thread || undefined,
    });
  else if (span) selectSpan(span);
  else setFilters({ range: undefined });
}

/** Selects a range, or with Shift or the middle button pans. @param {PointerEvent} down @returns {void} */
function dragTimeline(down) {
  if (down.button > 1) return;
  const pans = down.shiftKey || down.button === 1;
  const { from, to } = view;
  const origin = down.offsetX;
  const drag = new AbortController();
  const { signal } = drag;
  let moved = false;
  canvas.setPointerCapture(down.pointerId);
  canvas.addEventListener(
    "pointermove",
    ({ offsetX }) => {
      if (!(moved ||= Math.abs(offsetX - origin) >= DRAG_PIXELS)) return;
      if (pans) return setView(from - (offsetX - origin) * timeStep(), to - from);
      view.dragged = {
        from: timeAt(Math.min(origin, offsetX)),
        to: timeAt(Math.max(origin, offsetX)),
      };
      showDetail(`${formatTime(view.dragged.to - view.dragged.from)} selected`);
      repaint();
    },
    { signal },
  );
  canvas.addEventListener(
    "pointerup",
    (up) => {
      const range = view.dragged;
      if (range && range.to > range.from) selectRange(range);
      else if (!moved && !pans) clickTimeline(up);
    },
    { signal },
  );
  canvas.addEventListener(
    "lostpointercapture",
    () => {
      drag.abort();
      view.dragged = undefined;
      repaint();
    },
    { signal },
  );
}

/** @param {WheelEvent} event @returns {void} */
function wheelTimeline(event) {
  if (event.ctrlKey || event.metaKey)
    zoomView(2 ** clamp(event.deltaY / 100, -1, 1), timeAt(event.offsetX));
  else if (event.shiftKey || Math.abs(event.deltaX) > Math.abs(event.deltaY))
    panView((event.deltaX || event.deltaY) / canvas.clientWidth);
  else return;
  event.preventDefault();
}

/** @returns {void} */
function showLegend() {
  const { switches } = timeline.sources;
  const has = (/** @type {Kind} */ kind) => lanes.some((lane) => lane.kind === kind);
  /** @type {[string, string, boolean][]} */
  const entries = [
    ["running", switches ? "running" : "sampled on a CPU", switches || has("samples")],
    ["preempted", "preempted", switches || has("waits")],
    ["waiting", switches ? "waiting" : "sampled waiting", switches || has("waits")],
    ["call", "system call", has("calls")],
    ["arrow", "waited for another thread", has("wakeups")],
    ["loss", "lost", timeline.losses.length > 0],
  ];
  for (const [colour, text] of entries.filter(([, , shown]) => shown)) {
    element("legend")
      .appendChild(make("span", "", text))
      .style.setProperty("--colour", `var(--${colour})`);
  }
}

/** @returns {boolean} */
function hasTimeline() {
  return !element("timeline").hidden;
}

/** @returns {void} */
function startTimeline() {
  if (lanes.every((lane) => lane.unplaced) && !timeline.losses.length && !timeline.values.length)
    return;
  element("timeline").hidden = false;
  element("thread-search").hidden = lanesOfThread.size < 2;
  element("thread-search").addEventListener("input", layOutTracks);
  element("measure").addEventListener("change", layOutTracks);
  showLegend();
  canvas.addEventListener("pointermove", hoverTimeline);
  canvas.addEventListener("pointerdown", dragTimeline);
  canvas.addEventListener("wheel", wheelTimeline, { passive: false });
  element("tracks").addEventListener("scroll", repaint);
  bindKeys(element("tracks"), {
    arrowup: () => stepThread(-1),
    arrowdown: () => stepThread(1),
    arrowleft: () => panView(-0.2),
    arrowright: () => panView(0.2),
    enter: () => selectRange(view),
  });
  element("zoom-in").addEventListener("click", () => zoomView(0.5));
  element("zoom-out").addEventListener("click", () => zoomView(2));
  element("zoom-selection").addEventListener("click", zoomToSelection);
  element("zoom-all").addEventListener("click", showAllTime);
  new ResizeObserver(repaint).observe(element("tracks"));
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", repaint);
  filterListeners.push(() => {
    control("zoom-selection").disabled = !filters.range;
    repaint();
  });
}
