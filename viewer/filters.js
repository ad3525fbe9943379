// The filters by time, thread, span and label, and the samples that they keep.
"use strict";

/**
 * @typedef {{from: number, to: number}} TimeRange
 *
 * @typedef {object} SpanSet the spans that have a name and pass a search of their fields
 * @property {string} name as the menu of names has it
 * @property {string} search
 * @property {string} title
 * @property {(lane: Lane, index: number) => boolean} has
 *
 * @typedef {object} Filters
 * @property {TimeRange} [range]
 * @property {number} [thread]
 * @property {Item} [span] keeps its own time on its own threads, and sets the range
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
  if (filters.span) filters.range = rangeOf(filters.span);
  for (const listener of filterListeners) listener();
}

/** @param {Item} span @returns {TimeRange} */
function rangeOf({ lane, index }) {
  return { from: lane.starts[index], to: lane.end(index) };
}

/** @param {TimeRange} range @returns {void} */
function selectRange({ from, to }) {
  setFilters({ range: { from: Math.floor(from), to: Math.ceil(to) } });
}

/** @param {Item} span @returns {void} */
function selectSpan(span) {
  const thread = filters.thread === span.lane.thread ? filters.thread : undefined;
  setFilters({ span, thread, spans: undefined });
}

/** @returns {void} */
function clearFilters() {
  control("label").value = "";
  setFilters({ range: undefined, thread: undefined, spans: undefined, label: undefined });
}

/** @returns {number | undefined} */
function chosenThread() {
  return filters.span?.lane.thread ?? filters.thread;
}

/** A span goes on when its thread is renamed. @param {number} thread @returns {boolean} */
function keepsThread(thread) {
  const { threads } = timeline;
  if (filters.span)
    return legsOf(filters.span).some((leg) => threads[leg.thread].first === threads[thread].first);
  return filters.thread === undefined || filters.thread === thread;
}

/** Stretches of time are lists of starts and ends in turn, in order. No two in a list overlap.
 * @param {number[]} a @param {number[]} b @returns {number[]} the time that is in either */
function uniteStretches(a, b) {
  if (!a.length || !b.length) return a.length ? a : b;
  /** @type {number[]} */
  const united = [];
  for (let i = 0, j = 0; i < a.length || j < b.length;) {
    const fromA = j === b.length || (i < a.length && a[i] <= b[j]);
    const start = fromA ? a[i++] : b[j++];
    const end = fromA ? a[i++] : b[j++];
    const last = united.length - 1;
    if (start < united[last]) united[last] = Math.max(united[last], end);
    else united.push(start, end);
  }
  return united;
}

/** @param {Leg[]} legs @param {Map<number, number[]>} [byThread] to add them to
 * @returns {Map<number, number[]>} the stretches that they cover, by the first entry of their thread */
function stretchesOfLegs(legs, byThread = new Map()) {
  /** @type {Map<number, number[]>} */
  const added = new Map();
  for (const { thread, from, to } of legs.sort((a, b) => a.from - b.from)) {
    const { first } = timeline.threads[thread];
    const own = added.get(first) ?? [];
    added.set(first, own);
    if (from < own[own.length - 1]) own[own.length - 1] = Math.max(own[own.length - 1], to);
    else own.push(from, to);
  }
  for (const [first, own] of added)
    byThread.set(first, uniteStretches(byThread.get(first) ?? [], own));
  return byThread;
}

/** The stretches that a set's spans cover, by the first entry of their thread.
 * @param {SpanSet} spans @param {TimeRange} range which they must reach into
 * @returns {Map<number, number[]>} */
function stretchesOfSpans(spans, { from, to }) {
  const byThread = new Map();
  /** @type {Leg[]} */
  const legs = [];
  for (const lane of lanes.filter(({ kind }) => kind === "spans")) {
    const own = [];
    for (let i = lane.firstAt(from); i < lane.count && lane.starts[i] < to; i++) {
      if (!spans.has(lane, i)) continue;
      if (lane.hasLegs) for (const leg of legsOf({ lane, index: i })) legs.push(leg);
      else own.push(lane.starts[i], lane.end(i));
    }
    const { first } = timeline.threads[lane.thread];
    byThread.set(first, uniteStretches(byThread.get(first) ?? [], own));
  }
  return stretchesOfLegs(legs, byThread);
}

/** Calls `visit` for each lane that the filters keep, with the range and the stretches of spans in
 * which they keep it. Without a filter of spans, one stretch covers all time.
 * @param {(lane: Lane, stretches: number[], range: TimeRange) => void} visit @returns {void} */
function visitKeptLanes(visit) {
  const range = filters.range ?? { from: 0, to: Infinity };
  const ofSpans = filters.span
    ? stretchesOfLegs(legsOf(filters.span))
    : filters.spans && stretchesOfSpans(filters.spans, range);
  for (const lane of lanes) {
    if (!keepsThread(lane.thread) || (lane.unplaced && ofSpans)) continue;
    const { first } = timeline.threads[lane.thread];
    visit(lane, ofSpans ? (ofSpans.get(first) ?? []) : [0, Infinity], range);
  }
}

/** @param {string} search @returns {boolean[]} for each set of labels, whether it passes */
function labelSets(search) {
  const test = fieldTest(search);
  return timeline.labels.map((set) =>
    test(set.map(([key, value]) => `${key}=${JSON.stringify(value)}`).join(" ")),
  );
}

/** The weight and the number of each node's own samples, of the shown measure.
 * @returns {{weights: Float64Array, counts: Uint32Array}} */
function keptSamples() {
  const weights = new Float64Array(data.nodes);
  const counts = new Uint32Array(data.nodes);
  const sets = filters.label ? labelSets(filters.label) : undefined;
  visitKeptLanes((lane, stretches, range) => {
    if (!isMeasured(lane)) return;
    // The rows for CPU time that no sample covers have a weight, but are no samples.
    const countsAsSample = lane.kind === "waits" || !lane.unplaced;
    // A wait may reach into several stretches, and is still one sample.
    let counted = -1;
    for (let at = 0; at < stretches.length; at += 2) {
      const start = stretches[at];
      const end = stretches[at + 1];
      const from = Math.max(start, range.from);
      const to = Math.min(end, range.to);
      for (let i = lane.firstAt(from); from < to && i < lane.count && lane.starts[i] < to; i++) {
        if (sets && !sets[lane.labels[i]]) continue;
        // A stack that was borrowed from outside a span says nothing of the span.
        const foreign = lane.borrowsStacks && (lane.value(i, 0) < start || lane.value(i, 0) >= end);
        const node = foreign ? lane.value(i, 1) : lane.what[i];
        weights[node] += lane.weightWithin(i, from, to);
        if (countsAsSample && i > counted) counts[node]++;
        counted = i;
      }
    }
  });
  return { weights, counts };
}

/** @returns {void} */
function showChips() {
  /** @type {[string, Filters][]} */
  const chips = [];
  const { range, thread, span, spans, label } = filters;
  if (range) {
    const length = range.to - range.from;
    const when = `${formatTime(length)} at ${formatMoment(range.from, length / 10)}`;
    const text = span ? `${shapeOf(span).name}: ${when} in ${threadName(span.lane.thread)}` : when;
    chips.push([text, { range: undefined }]);
  }
  if (thread !== undefined) chips.push([threadName(thread), { thread: undefined, span }]);
  if (spans) chips.push([spans.title, { spans: undefined }]);
  if (label) chips.push([label, { label: undefined }]);

  const buttons = chips.map(([text, changes]) =>
    makeChip(text, () => {
      if ("label" in changes) control("label").value = "";
      setFilters(changes);
      element("tracks").focus();
    }),
  );
  element("chips").replaceChildren(
    ...(chips.length ? buttons : ["Drag over a range, or click a span or a thread."]),
  );
}

/** @returns {void} */
function startFilters() {
  const SUGGESTED = 1000;
  /** What each label looks like, and how it is typed. @type {Map<string, string>} */
  const labels = new Map();
  for (const [key, value] of timeline.labels.flat()) {
    if (labels.size === SUGGESTED) break;
    labels.set(`${key}=${value}`, `${key}=${value.includes("=") ? JSON.stringify(value) : value}`);
  }
  element("labels").append(...[...labels].sort().map(([text, typed]) => new Option(text, typed)));
  element("label").hidden = !labels.size;
  element("label").addEventListener("input", () =>
    setFilters({ label: control("label").value.trim() }),
  );
  filterListeners.push(showChips);
}
