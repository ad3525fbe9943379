// The filters, and the samples that they keep.
"use strict";

/**
 * @typedef {{from: number, to: number}} TimeRange
 * @typedef {{title: string, has: (lane: Lane, index: number) => boolean}} SpanSet
 *
 * @typedef {object} Filters a span sets the range and the thread as well
 * @property {TimeRange} [range]
 * @property {number} [thread]
 * @property {Item} [span]
 * @property {SpanSet} [spans]
 * @property {string} [label]
 */

/** @type {Filters} */
const filters = {};

/** Each is called when the filters change. @type {(() => void)[]} */
const filterListeners = [];

/** @param {Filters} changes @returns {void} */
function setFilters(changes) {
  if ("range" in changes || "thread" in changes) filters.span = undefined;
  Object.assign(filters, changes);
  for (const listener of filterListeners) listener();
}

/** @param {Item} span @returns {TimeRange} */
function rangeOf({ lane, index }) {
  return { from: lane.starts[index], to: lane.end(index) };
}

/** @param {Item} span @returns {void} */
function selectSpan(span) {
  setFilters({ span, range: rangeOf(span), thread: span.lane.thread, spans: undefined });
}

/** @returns {void} */
function clearFilters() {
  control("label").value = "";
  setFilters({ range: undefined, thread: undefined, spans: undefined, label: undefined });
}

/** The sets that have this label or, if none does, one that holds this text.
 * @param {string} label @returns {boolean[]} */
function labelSets(label) {
  const wanted = label.toLowerCase().replace(/\s*=\s*/, "=");
  const exact = timeline.labels.map((set) => set.some((text) => text.toLowerCase() === wanted));
  if (exact.includes(true)) return exact;
  return timeline.labels.map((set) => set.some((text) => text.toLowerCase().includes(wanted)));
}

/** Calls `visit` for each stretch of a thread's time that the filters keep. No two overlap.
 * @param {number} thread @param {(from: number, to: number) => void} visit @returns {void} */
function visitKeptTime(thread, visit) {
  const { from, to } = filters.range ?? { from: 0, to: Infinity };
  const { spans } = filters;
  if (filters.thread !== undefined && filters.thread !== thread) return;
  if (!spans) return visit(from, to);

  /** The lanes above the one in hand that have any of the spans. @type {Lane[]} */
  const outer = [];
  for (const lane of lanesOf(thread, "spans")) {
    let any = false;
    for (let i = lane.firstAt(from); i < lane.count && lane.starts[i] < to; i++) {
      if (!spans.has(lane, i)) continue;
      const start = lane.starts[i];
      const nested = outer.some((above) => {
        const around = above.firstAt(start);
        return above.starts[around] <= start && spans.has(above, around);
      });
      if (!nested) visit(Math.max(from, start), Math.min(to, lane.end(i)));
      any = true;
    }
    if (any) outer.push(lane);
  }
}

/** @param {string} states "all", "cpu" or "waiting"
 * @returns {{weights: Float64Array, count: number}} of each node's own samples, and their number */
function keptSamples(states) {
  const weights = new Float64Array(data.nodes);
  const sets = filters.label ? labelSets(filters.label) : undefined;
  const inSpans = filters.spans || filters.span;
  let count = 0;
  for (const thread of lanesOfThread.keys()) {
    const sampled = [
      ...(states === "waiting" ? [] : lanesOf(thread, "samples")),
      ...(states === "cpu" ? [] : lanesOf(thread, "waits")),
    ].filter((lane) => !(inSpans && lane.isUnplaced()));
    const running = lanesOf(thread, "samples").filter((lane) => lane.level === RUNNING);
    visitKeptTime(thread, (from, to) => {
      for (const lane of sampled) {
        for (let i = lane.firstAt(from); i < lane.count && lane.starts[i] < to; i++) {
          if (sets && !sets[lane.more[i]]) continue;
          // Preemption borrows the stack of the latest sample, which may be from before the span.
          const borrowed =
            inSpans &&
            lane.level === PREEMPTED &&
            !running.some((each) => each.firstFrom(from) < each.firstFrom(lane.end(i)));
          weights[borrowed ? 0 : lane.what[i]] += lane.weightWithin(i, from, to);
          if (lane.kind === "waits" || !lane.isUnplaced()) count++;
        }
      }
    });
  }
  return { weights, count };
}

/** @returns {void} */
function showChips() {
  /** @type {[string, Filters][]} */
  const chips = [];
  const { range, thread, span, spans, label } = filters;
  if (range) {
    const length = range.to - range.from;
    const name = span ? `${timeline.shapes[span.lane.what[span.index]].name}: ` : "";
    const text = `${name}${formatTime(length)} at ${formatMoment(range.from, length / 10)}`;
    chips.push([text, span ? { range: undefined, thread: undefined } : { range: undefined }]);
  }
  if (thread !== undefined) chips.push([threadName(thread), { thread: undefined }]);
  if (spans) chips.push([spans.title, { spans: undefined }]);
  if (label) chips.push([label, { label: undefined }]);

  const buttons = chips.map(([text, changes]) => {
    const button = make("button", "chip", text);
    button.title = `Remove the filter: ${text}`;
    button.addEventListener("click", () => {
      if ("label" in changes) control("label").value = "";
      setFilters(changes);
      element("tracks").focus();
    });
    return button;
  });
  element("chips").replaceChildren(
    ...(chips.length ? buttons : ["Drag over a range, or click a span or a thread."]),
  );
}

/** @returns {void} */
function startFilters() {
  const SUGGESTED = 1000;
  const labels = new Set();
  for (const set of timeline.labels)
    for (const text of set) if (labels.size < SUGGESTED) labels.add(text);
  element("labels").append(...[...labels].sort().map((text) => new Option(text, text)));
  element("label").hidden = !labels.size;
  element("label").addEventListener("input", () =>
    setFilters({ label: control("label").value.trim() }),
  );
  filterListeners.push(showChips);
}
