// The table of functions, and a comparison's tables of totals and of spans.
"use strict";

/**
 * @typedef {object} Column
 * @property {string} title
 * @property {(id: number) => number} value to sort by, largest first
 * @property {(id: number) => HTMLElement} cell
 *
 * @typedef {object} Comparison
 * @property {string[]} conclusion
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
const TABLE_ROWS = 100;
const table = { sortedBy: "", rows: TABLE_ROWS };

/** @param {string} title @param {Float64Array} weights @returns {Column} */
function weightColumn(title, weights) {
  return {
    title,
    value: (id) => weights[id],
    cell: (id) => make("td", "", formatWeight(weights[id])),
  };
}

/** @param {string} title @param {Float64Array} weights @returns {Column} */
function shareColumn(title, weights) {
  return {
    ...weightColumn(title, weights),
    cell(id) {
      const cell = make("td", "share", formatShare(weights[id], flame.root.total));
      cell.style.setProperty("--share", `${(100 * weights[id]) / flame.root.total}%`);
      return cell;
    },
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

/** What a comparison says of a function, or with 0 of the whole. @param {number} id
 * @returns {{self: Judged, total: Judged, verdict: string, regression: boolean}} */
function judgementOf(id) {
  const { judgements } = /** @type {Comparison} */ (data.comparison);
  const [self, selfNoise, total, totalNoise, regression] = judgements[id];
  return {
    self: { verdict: self, noise: selfNoise },
    total: { verdict: total, noise: totalNoise },
    verdict: VERDICTS.indexOf(self) > VERDICTS.indexOf(total) ? self : total,
    regression,
  };
}

/** @param {string} verdict @param {boolean} regression @returns {string} */
function formatVerdict(verdict, regression) {
  return (verdict === "same" ? "within noise" : verdict) + (regression ? " !" : "");
}

/** @param {string} verdict @param {boolean} regression @returns {HTMLElement} */
function verdictCell(verdict, regression) {
  const cell = make("td", verdict, formatVerdict(verdict, regression));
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
    value: (id) => judgementOf(id)[part].noise ?? 0,
    cell: (id) => noiseCell(judgementOf(id)[part].noise, before[id]),
  };
}

/** @returns {{columns: Column[], has: (id: number) => boolean}} the first column is the default order */
function functionColumns() {
  if (!data.comparison) {
    const { self, total } = byFunction(stacks.weights.shown);
    return {
      columns: [
        shareColumn("Self %", self),
        weightColumn("Self", self),
        shareColumn("Total %", total),
        weightColumn("Total", total),
      ],
      has: (id) => total[id] > 0,
    };
  }
  const [before, after] = compared.map(byFunction);
  /** @type {Column} */
  const verdict = {
    title: "Verdict",
    value: (id) =>
      (judgementOf(id).verdict === "same" ? 0 : 2 ** 50) +
      Math.abs(after.self[id] - before.self[id]),
    cell: (id) => verdictCell(judgementOf(id).verdict, judgementOf(id).regression),
  };
  const columns = /** @type {const} */ (["self", "total"]).flatMap((part) => [
    weightColumn(`Old ${part}`, before[part]),
    weightColumn(`New ${part}`, after[part]),
    changeColumn(`Δ ${part}`, before[part], after[part]),
    noiseColumn(part, before[part]),
  ]);
  return { columns: [verdict, ...columns], has: (id) => before.total[id] + after.total[id] > 0 };
}

/** @param {Column} column @param {boolean} sorted @returns {HTMLElement} */
function columnHeading(column, sorted) {
  const button = make("button", "", column.title);
  const heading = make("th", "", button);
  if (sorted) heading.ariaSort = "descending";
  button.addEventListener("click", () => {
    table.sortedBy = column.title;
    drawTable();
    /** @type {HTMLElement} */ (document.querySelector("[aria-sort] button")).focus();
  });
  return heading;
}

/** @param {Column[]} columns @param {number} id @returns {HTMLElement} */
function functionRow(columns, id) {
  const [name, module, inlined] = data.functions[id];
  const cell = make("td", "name", name, make("small", "", (inlined ? "inlined, " : "") + module));
  cell.title = name;
  return make("tr", "", ...columns.map((column) => column.cell(id)), cell);
}

/** @returns {void} */
function drawTable() {
  if (element("table").hidden) return;
  const { columns, has } = functionColumns();
  const order = columns.find((column) => column.title === table.sortedBy) ?? columns[0];
  const last = columns[columns.length - 1];
  const ids = [...data.functions.keys()]
    .filter((id) => has(id) && (!flame.matching.length || flame.matching[id]))
    .sort((a, b) => order.value(b) - order.value(a) || last.value(b) - last.value(a));

  const headings = columns.map((column) => columnHeading(column, column === order));
  const head = make("thead", "", make("tr", "", ...headings, make("th", "name", "Function")));
  const body = make("tbody", "", ...ids.slice(0, table.rows).map((id) => functionRow(columns, id)));
  const more = make("button", "", `Show more of the ${formatCount(ids.length)}`);
  more.hidden = ids.length <= table.rows;
  more.addEventListener("click", () => {
    table.rows *= 2;
    drawTable();
    /** @type {HTMLElement} */ (element("table").lastChild).focus({ preventScroll: true });
  });
  element("table").replaceChildren(make("table", "", head, body), more);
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
    verdictCell(span.verdict, span.regression),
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
  const amounts = [total.old, total.new].map((amount) => {
    if (unit === "bytes") return `${(amount / 2 ** 20).toFixed(1)} MiB`;
    return unit === "count" ? formatCount(amount) : formatTime(amount);
  });
  const direction = total.verdict === "slower" ? "more" : "less";
  return [
    verdictCell(
      total.judged || total.verdict === "same" ? total.verdict : direction,
      total.regression,
    ),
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
