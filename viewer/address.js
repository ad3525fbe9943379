// The state of the view in the URL's fragment, so that reloading, Back and a link restore it.
// Whatever in a fragment does not fit this page is ignored.
"use strict";

/** A change is saved once there has been no other for so many milliseconds. Browsers refuse to
 * change the address often. */
const SAVE_DELAY = 200;

/** The fields and menus, each saved under its ID. */
const SAVED_CONTROLS = ["measure", "widths", "span-name"];
const SAVED_TEXTS = ["search", "label", "span-search", "thread-search"];
/** These change with each key or turn of the wheel, so Back does not stop at each of their values. */
const GRADUAL_KEYS = [...SAVED_TEXTS, "time"];

/** The state as last saved or restored, and the fragment that the address had then. */
const address = { saved: new URLSearchParams(), fragment: "", timer: 0 };

/** @param {string} id of a field or a menu @returns {string} */
function defaultValue(id) {
  if (id === "measure") return data.measures[data.measure].name;
  return element(id).querySelector("option")?.value ?? "";
}

/** @param {TimeRange} range @returns {string} */
function formatRange({ from, to }) {
  return `${Math.round(from)}-${Math.round(to)}`;
}

/** @param {string | null} text @returns {number[]} the whole numbers in it */
function parseNumbers(text) {
  return text?.match(/\d{1,16}/g)?.map(Number) ?? [];
}

/** @param {string | null} text @returns {TimeRange | undefined} */
function parseRange(text) {
  const [from, to] = parseNumbers(text);
  return from < to ? { from, to } : undefined;
}

/** Only what differs from how the page opens. @returns {URLSearchParams} */
function currentState() {
  const state = new URLSearchParams();
  const { range, thread, span, spans } = filters;
  for (const id of [...SAVED_CONTROLS, ...SAVED_TEXTS])
    if (control(id).value !== defaultValue(id)) state.set(id, control(id).value);

  if (span) state.set("span", `${lanes.indexOf(span.lane)}-${span.index}`);
  else if (range) state.set("range", formatRange(range));
  if (thread !== undefined) state.set("thread", String(thread));
  if (spans) state.set("spans", spans.name);
  if (spans?.search) state.set("spans-with", spans.search);
  if (hasTimeline() && (view.from > timeline.from || view.to < timeline.to))
    state.set("time", formatRange(view));

  if (stacks.view !== "graph") state.set("view", stacks.view);
  if (stacks.inverted) state.set("inverted", "1");
  if (table.sortedBy) state.set("sort", table.sortedBy);
  if (stacks.chosen) state.set("function", String(stacks.chosen));
  for (const pattern of stacks.patterns.focus) state.append("focus", pattern);
  for (const pattern of stacks.patterns.hide) state.append("hide", pattern);
  const path = [];
  for (let frame = flame.zoomed; frame.parent; frame = frame.parent) path.unshift(frame.id);
  if (path.length) state.set("zoom", path.join("-"));
  if (flame.run) state.set("run", `${flame.run.first}-${flame.run.end}`);
  return state;
}

/** @returns {void} */
function saveState() {
  // The user has just gone to another address, which is about to be shown.
  if (location.hash !== address.fragment) return;
  const state = currentState();
  if (String(state) === String(address.saved)) return;
  const [before, after] = [address.saved, state].map((each) =>
    JSON.stringify([...each].filter(([key]) => !GRADUAL_KEYS.includes(key))),
  );
  history[before === after ? "replaceState" : "pushState"](null, "", `#${state}`);
  address.saved = state;
  address.fragment = location.hash;
}

/** @param {URLSearchParams} state @returns {Filters} */
function parseFilters(state) {
  const [thread] = parseNumbers(state.get("thread"));
  const [laneNumber, index] = parseNumbers(state.get("span"));
  const lane = lanes[laneNumber];
  const span = lane?.kind === "spans" && index < lane.count ? { lane, index } : undefined;
  const spans = data.timeline && !span ? state.get("spans") : null;
  return {
    range: parseRange(state.get("range")),
    thread: lanesOfThread.has(thread) ? thread : undefined,
    span,
    spans: spans === null ? undefined : spanSet(spans, state.get("spans-with") ?? ""),
    label: control("label").value.trim(),
  };
}

/** @param {URLSearchParams} state @returns {void} */
function restoreZoom(state) {
  for (const id of parseNumbers(state.get("zoom"))) {
    const child = flame.zoomed.children.find((frame) => frame.id === id);
    if (!child) return;
    flame.zoomed = child;
  }
  const [first, end] = parseNumbers(state.get("run"));
  if (first < end && end <= flame.zoomed.children.length)
    flame.run = runOf(flame.zoomed, first, end);
}

/** Shows what the address says. This is also how the page is first drawn. @returns {void} */
function restoreState() {
  clearTimeout(address.timer);
  const state = new URLSearchParams(location.hash.slice(1));
  for (const id of [...SAVED_CONTROLS, ...SAVED_TEXTS]) {
    control(id).value = state.get(id) ?? defaultValue(id);
    // A menu has no value after being given one that it does not offer.
    control(id).value ||= defaultValue(id);
  }
  const [chosen] = parseNumbers(state.get("function"));
  stacks.chosen = chosen < functions.length ? chosen : 0;
  stacks.view = Object.keys(STACK_VIEWS).find((name) => name === state.get("view")) ?? "graph";
  stacks.inverted = state.has("inverted");
  stacks.patterns = { focus: state.getAll("focus"), hide: state.getAll("hide") };
  table.sortedBy = state.get("sort") ?? "";

  if (hasTimeline()) {
    const { from, to } = parseRange(state.get("time")) ?? timeline;
    layOutTracks();
    setView(from, to - from);
  }
  if (!element("span-panel").hidden) chooseSpans();
  setFilters(parseFilters(state));
  restoreZoom(state);
  if (isZoomed()) drawStacks();
  scrollToThread(chosenThread());
  showHint();
  address.saved = currentState();
  address.fragment = location.hash;
}

/** @returns {void} */
function startAddress() {
  function saveSoon() {
    clearTimeout(address.timer);
    address.timer = setTimeout(saveState, SAVE_DELAY);
  }
  for (const type of ["click", "keydown", "input", "change", "pointerup", "wheel"])
    window.addEventListener(type, saveSoon, { capture: true, passive: true });
  window.addEventListener("beforeunload", () => clearTimeout(address.timer));
  window.addEventListener("hashchange", restoreState);
  restoreState();
}
