// What a comparison adds: the verdicts, its columns of the function table, and the tables of totals
// and of spans.
"use strict";

/**
 * @typedef {object} Comparison
 * @property {string[]} conclusion
 * @property {boolean} isSpeed whether more of the measure is slower
 * @property {Record<string, TotalChange>} totals
 * @property {[string, number | null, string, number | null, boolean][]} judgements by function: the
 *   verdict and the noise of its self time, those of its total time, and whether it is a regression
 * @property {SpanChange[]} spans
 *
 * @typedef {{old: number, new: number, noise: number | null, verdict: string}} Change
 * @typedef {Change & {name: string, unit: string, change_percent: number, low_percent: number | null,
 *   high_percent: number | null, judged: boolean, regression: boolean}} TotalChange
 * @typedef {{count: number, median_ns: number, p99_ns: number} | null} SpanSide
 * @typedef {{name: string, verdict: string, old: SpanSide, new: SpanSide, median_ns: Change | null,
 *   cpu_ns: Change | null, regression: boolean}} SpanChange
 * @typedef {{verdict: string, noise: number | null}} Judged
 */

/** From the mildest to the gravest. */
const VERDICTS = ["same", "unclear", "faster", "slower"];

/** What a comparison says of a function, or with 0 of the whole. @param {number} id
 * @returns {{self: Judged, total: Judged, verdict: string, regression: boolean, isSpeed: boolean}} */
function judgementOf(id) {
  const { judgements, isSpeed } = /** @type {Comparison} */ (data.comparison);
  const [self, selfNoise, total, totalNoise, regression] = judgements[id];
  return {
    self: { verdict: self, noise: selfNoise },
    total: { verdict: total, noise: totalNoise },
    verdict: VERDICTS.indexOf(self) > VERDICTS.indexOf(total) ? self : total,
    regression,
    isSpeed,
  };
}

/** @param {string} verdict @param {boolean} regression
 * @param {boolean} isSpeed or else it is of an amount, such as bytes @returns {string} */
function formatVerdict(verdict, regression, isSpeed) {
  /** @type {Record<string, string>} */
  const words = { same: "within noise", ...(isSpeed ? {} : { slower: "more", faster: "less" }) };
  return (words[verdict] ?? verdict) + (regression ? " !" : "");
}

/** @param {string} verdict @param {boolean} regression @param {boolean} isSpeed
 * @returns {HTMLElement} */
function verdictCell(verdict, regression, isSpeed) {
  const cell = make("td", verdict, formatVerdict(verdict, regression, isSpeed));
  if (regression) cell.title = "A regression";
  return cell;
}

/** @param {number | null | undefined} noise @param {number | undefined} before
 * @returns {HTMLElement} */
function noiseCell(noise, before) {
  const known = typeof noise === "number" && before;
  return make("td", "", known ? `${((100 * noise) / before).toFixed(0)} %` : "");
}

/** @param {"self" | "total"} part @param {Float64Array} before @returns {Column} */
function noiseColumn(part, before) {
  return {
    title: `Noise of ${part}`,
    minor: true,
    value: (id) => judgementOf(id)[part].noise ?? 0,
    cell: (id) => noiseCell(judgementOf(id)[part].noise, before[id]),
  };
}

/** @param {string} title @param {Float64Array} before @param {Float64Array} after @returns {Column} */
function changeColumn(title, before, after) {
  return {
    title,
    value: (id) => Math.abs(after[id] - before[id]),
    cell: (id) => make("td", "", formatChange(before[id], after[id])),
  };
}

/** @returns {FunctionColumns} */
function comparisonColumns() {
  const [before, after] = compared.map(byFunction);
  /** @type {Column} */
  const verdict = {
    title: "Verdict",
    // Functions that changed come first, and then those whose own weight moved most.
    value: (id) =>
      (judgementOf(id).verdict === "same" ? 0 : 2 ** 50) +
      Math.abs(after.self[id] - before.self[id]),
    cell(id) {
      const { verdict, regression, isSpeed } = judgementOf(id);
      return verdictCell(verdict, regression, isSpeed);
    },
  };
  const columns = /** @type {const} */ (["self", "total"]).flatMap((part) => [
    weightColumn(`Old ${part}`, before[part]),
    weightColumn(`New ${part}`, after[part]),
    changeColumn(`Δ ${part}`, before[part], after[part]),
    noiseColumn(part, before[part]),
  ]);
  return { columns: [verdict, ...columns], has: (id) => before.total[id] + after.total[id] > 0 };
}

/** @param {number | undefined} before @param {number | undefined} after @returns {HTMLElement[]} */
function timeCells(before, after) {
  const times = [before, after].map((time) => (time === undefined ? "–" : formatTime(time)));
  const change = before === undefined || after === undefined ? "" : formatChange(before, after);
  return [...times, change].map((text) => make("td", "", text));
}

/** @param {string[]} titles the last is that of the names @param {HTMLElement[][]} rows
 * @returns {HTMLElement} */
function changesTable(titles, rows) {
  const headings = titles.map((title, i) =>
    make("th", i === titles.length - 1 ? "name" : "", title),
  );
  const body = make("tbody", "", ...rows.map((cells) => make("tr", "", ...cells)));
  return make("table", "", make("thead", "", make("tr", "", ...headings)), body);
}

/** @param {SpanChange[]} spans @returns {void} */
function showSpanChanges(spans) {
  const titles = ["median", "CPU"].flatMap((name) => [`Old ${name}`, `New ${name}`, "Δ", "Noise"]);
  const rows = spans.map((span) => [
    verdictCell(span.verdict, span.regression, true),
    ...timeCells(span.old?.median_ns, span.new?.median_ns),
    noiseCell(span.median_ns?.noise, span.median_ns?.old),
    ...timeCells(span.cpu_ns?.old, span.cpu_ns?.new),
    noiseCell(span.cpu_ns?.noise, span.cpu_ns?.old),
    ...timeCells(span.old?.p99_ns, span.new?.p99_ns),
    make("td", "name", span.name),
  ]);
  element("span-changes").append(
    changesTable(["Verdict", ...titles, "Old p99", "New p99", "Δ", "Span"], rows),
  );
  element("span-changes").hidden = !spans.length;
}

/** @param {number} percent @returns {string} */
function formatPercentChange(percent) {
  return `${percent < 0 ? "−" : "+"}${Math.abs(percent).toFixed(1)} %`;
}

/** @param {TotalChange} total @returns {HTMLElement[]} */
function totalCells(total) {
  const { unit, low_percent: low, high_percent: high } = total;
  const amounts = [total.old, total.new].map((amount) => formatAmount(amount, unit));
  return [
    verdictCell(total.verdict, total.regression, total.judged),
    ...[...amounts, formatPercentChange(total.change_percent)].map((text) => make("td", "", text)),
    low === null || high === null
      ? noiseCell(total.noise, total.old)
      : make("td", "", `${formatPercentChange(low)} to ${formatPercentChange(high)}`),
    make("td", "name", total.name),
  ];
}

/** The conclusion, the totals and the spans. @param {Comparison} comparison @returns {void} */
function showChanges(comparison) {
  const section = make("section", "", make("p", "", comparison.conclusion.join(" ")));
  section.id = "total-changes";
  section.ariaLabel = "Change in total";
  const totals = Object.values(comparison.totals);
  if (totals.length) {
    const error = totals[0].high_percent === null ? "Noise" : "99 % interval";
    section.append(
      changesTable(["Verdict", "Old", "New", "Δ", error, "Total"], totals.map(totalCells)),
    );
  }
  element("span-changes").before(section);
  showSpanChanges(comparison.spans);
}
