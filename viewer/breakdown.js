// Where the selection's time went. For a span, this shows what src/analysis/slow*.c worked out. For
// any other selection, it adds up what the lanes hold.
"use strict";

/**
 * @typedef {object} Figure
 * @property {number | null} time null if it was not measured
 * @property {boolean} [estimated] from samples
 * @property {boolean} [grown] it is a good part of what made the span slow
 *
 * @typedef {object} Breakdown
 * @property {string | null} [why] of a slow span
 * @property {string[]} [chain] whom it waited for, and whom that thread did
 * @property {Figure} onCpu
 * @property {Figure} offCpu
 * @property {Figure} preempted
 * @property {Figure} [queued] of a span that was handed over
 * @property {Figure} inCalls
 * @property {(Figure & {name: string, typical?: number})[]} calls the longest
 *
 * @typedef {object} TypicalCounts
 * @property {number} spans how many the means are of
 * @property {number} duration
 * @property {{name: string, value: number}[]} counters
 * @property {boolean} inexactCounters
 *
 * @typedef {Omit<Breakdown, "calls"> & TypicalCounts} Typical
 */

const CALLS_SHOWN = 3;

/** @param {Kind} kind @returns {boolean} */
function isThinned(kind) {
  return timeline.thinned.some((thinning) => thinning.kind === kind);
}

/** The kept time by state, from switch records and from samples, and by system call.
 * @returns {{exact: number[], sampled: number[], calls: number[], longest: number}} and the longest
 *   time that is kept of any one thread */
function addUpSelection() {
  const timeMeasures = [timeline.sources.cpuMeasure, timeline.sources.waitMeasure];
  const [exact, sampled] = [
    [0, 0, 0, 0],
    [0, 0, 0, 0],
  ];
  const calls = timeline.callNames.map(() => 0);
  let longest = 0;
  visitKeptLanes((lane, stretches, range) => {
    if (
      lane.traced ||
      lane.kind === "wakeups" ||
      (lane.sampled && !timeMeasures.includes(lane.measure))
    )
      return;
    let kept = 0;
    for (let at = 0; at < stretches.length; at += 2) {
      const from = Math.max(stretches[at], range.from, timeline.from);
      const to = Math.min(stretches[at + 1], range.to, timeline.to + 1);
      if (from >= to) continue;
      kept += to - from;
      if (lane.kind !== "calls") (lane.sampled ? sampled : exact)[lane.state] += lane.sum(from, to);
      else
        for (let i = lane.firstAt(from); i < lane.count && lane.starts[i] < to; i++)
          calls[lane.what[i]] += lane.weightWithin(i, from, to);
    }
    longest = Math.max(longest, kept);
  });
  return { exact, sampled, calls, longest };
}

/** @returns {Breakdown} */
function selectionBreakdown() {
  const { exact, sampled, calls, longest } = addUpSelection();
  const { sources } = timeline;
  const estimated = !sources.switches || isThinned("states");
  const times = estimated ? sampled : exact;
  // Samples say nothing of a time that is too short to expect a few of them.
  const knowsCpu =
    !estimated || (sources.cpuMeasure !== undefined && longest >= 3 * sources.period);
  const knowsWaits = !estimated || sources.waitMeasure !== undefined;
  return {
    onCpu: { time: knowsCpu ? times[RUNNING] : null, estimated },
    offCpu: { time: knowsWaits ? times[PREEMPTED] + times[BLOCKED] : null, estimated },
    preempted: { time: knowsWaits ? times[PREEMPTED] : null, estimated },
    inCalls: { time: sources.calls === "none" ? null : sumOf(calls) },
    calls: calls
      .map((time, i) => ({ name: timeline.callNames[i], time }))
      .filter(({ time }) => time)
      .sort((a, b) => b.time - a.time)
      .slice(0, CALLS_SHOWN),
  };
}

/** @param {string} title @param {string[]} figures @param {string} [classes] @returns {HTMLElement} */
function breakdownRow(title, figures, classes = "") {
  const cells = figures.map((text) => make("td", "", text));
  return make("tr", classes, make("td", "name", title), ...cells);
}

/** @param {Breakdown} own @param {Typical | undefined} typical
 * @param {boolean} lacksCalls whether some system calls are missing from the figures
 * @returns {HTMLElement[]} */
function timeRows(own, typical, lacksCalls) {
  /** @param {string} title @param {Figure} figure @param {Figure | undefined} usual
   * @param {{isPart?: boolean, atLeast?: boolean}} [how] @returns {HTMLElement} */
  function row(title, figure, usual, { isPart, atLeast } = {}) {
    const texts = (usual ? [figure, usual] : [figure]).map(({ time, estimated }) =>
      time === null ? "?" : (atLeast ? "≥ " : "") + (estimated ? "~" : "") + formatTime(time),
    );
    return breakdownRow(title, texts, `${isPart ? "part" : ""} ${figure.grown ? "grown" : ""}`);
  }
  return [
    row("on a CPU", own.onCpu, typical?.onCpu),
    row("off the CPU", own.offCpu, typical?.offCpu),
    row("of which preempted", own.preempted, typical?.preempted, { isPart: true }),
    ...(own.queued
      ? [
          row("of which queued", own.queued, typical && (typical.queued ?? { time: 0 }), {
            isPart: true,
          }),
        ]
      : []),
    row("in system calls", own.inCalls, typical?.inCalls, { atLeast: lacksCalls }),
    ...own.calls.map((call) => {
      const usual = typical && { time: call.typical ?? null };
      return row(call.name, call, usual, { isPart: true, atLeast: lacksCalls });
    }),
  ];
}

/** @param {Item} span @param {Typical | undefined} typical @returns {HTMLElement[]} */
function counterRowsOf(span, typical) {
  const { counters, inexact } = shapeOf(span);
  return counters.map((name, i) => {
    const figures = [(inexact ? "~" : "") + formatCounter(name, span.lane.value(span.index, i))];
    const usual = typical?.counters.find((counter) => counter.name === name);
    if (usual)
      figures.push((typical?.inexactCounters ? "~" : "") + formatCounter(name, usual.value));
    else if (typical) figures.push("?");
    return breakdownRow(name, figures);
  });
}

/** @returns {HTMLElement[]} */
function selectionRows() {
  const lacksCalls = timeline.sources.calls === "some" || isThinned("calls");
  return timeRows(selectionBreakdown(), undefined, lacksCalls);
}

/** @param {Item} span one that has a breakdown @returns {HTMLElement[]} */
function examinedSpanParts(span) {
  const { lane, index } = span;
  const { name, unfinished, counters } = shapeOf(span);
  /** @type {Breakdown} */
  const own = JSON.parse(breakdowns.text(lane.value(index, counters.length)));
  const typical = /** @type {Typical} */ (timeline.spanNames[spanRanks.get(name) ?? 0].typical);
  const headings = [
    make("th", "name"),
    make("th", "", unfinished ? "so far" : "this one"),
    make("th", "", "typical"),
  ];
  headings[2].title = `The mean of the ${typical.spans} nearest the median`;
  const rows = [
    make("tr", "", ...headings),
    breakdownRow("duration", [lane.durations[index], typical.duration].map(formatTime)),
    ...timeRows(own, typical, timeline.sources.calls === "some"),
    ...counterRowsOf(span, typical),
  ];
  return [
    ...(own.why ? [make("p", "why", `why: ${own.why}`)] : []),
    ...(own.chain ?? []).map((link) => make("p", "chain", link)),
    make("table", "", ...rows),
  ];
}

/** @param {Item} span one that has none @returns {HTMLElement[]} */
function unexaminedSpanParts(span) {
  const { name, unfinished } = shapeOf(span);
  const duration = formatTime(span.lane.durations[span.index]);
  const rows = [
    breakdownRow(unfinished ? "duration so far" : "duration", [duration]),
    ...selectionRows(),
    ...counterRowsOf(span, undefined),
  ];
  const reason = timeline.spanNames[spanRanks.get(name) ?? -1]?.typical
    ? "Of so many spans only the slowest are compared with typical ones. Export a part with --from and --to for this one."
    : "No span of this name ended, so there is no typical one.";
  return [make("table", "", ...rows), make("p", "", reason)];
}

/** @param {string} shown the table's text @returns {string} */
function breakdownNotes(shown) {
  const { switches, calls } = timeline.sources;
  const range = filters.span && rangeOf(filters.span);
  const isCut = range && (range.from < timeline.from || range.to > timeline.to);
  const notes = [
    isCut ? "A part of this span is outside the exported range of time." : "",
    shown.includes("~") ? "~ is an estimate." : "",
    shown.includes("?") ? "? was not measured." : "",
    switches ? "" : "Exact states take the perf engine, with --trace or --wall.",
    calls === "none" ? "System calls take --syscalls, as root." : "",
    filters.label ? "Labels filter only the stacks." : "",
  ];
  return notes.filter(Boolean).join(" ");
}

/** @returns {void} */
function showBreakdown() {
  const { span, spans, range, thread } = filters;
  const panel = element("breakdown");
  if (span) {
    const parts = shapeOf(span).examined ? examinedSpanParts(span) : unexaminedSpanParts(span);
    panel.replaceChildren(make("h2", "", spanLabel(span)), ...parts);
  } else {
    const whole = !range && !spans && thread === undefined;
    const title = whole ? "All threads' time" : "Threads' time in the selection";
    panel.replaceChildren(make("h2", "", title), make("table", "", ...selectionRows()));
  }
  panel.append(make("p", "", breakdownNotes(panel.querySelector("table")?.textContent ?? "")));
}

/** @returns {void} */
function startBreakdown() {
  // Without spans, waits, switches or system calls it would only repeat the flame graph's total.
  element("side").hidden = lanes.every(({ kind }) => kind === "samples" || kind === "points");
  if (!element("side").hidden) filterListeners.push(showBreakdown);
}
