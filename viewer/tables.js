// The table of functions, and those of one function's callers and callees.
"use strict";

/**
 * @typedef {object} Column
 * @property {string} title
 * @property {(id: number) => number} value to sort by, largest first
 * @property {(id: number) => HTMLElement} cell
 * @property {boolean} [minor] a narrow screen has no room for it
 *
 * @typedef {object} FunctionColumns
 * @property {Column[]} columns the first gives the default order
 * @property {(id: number) => boolean} has whether a function gets a row
 */

const TABLE_ROWS = 100;

const table = {
  sortedBy: "",
  rows: TABLE_ROWS,
  /** Adding up and sorting take too long to repeat for each key of a search.
   * @type {{weights: Weights, order: Column, columns: Column[], ids: number[]} | undefined} */
  sorted: undefined,
};

/** @param {string} title @param {Float64Array} weights @returns {Column} */
function weightColumn(title, weights) {
  return {
    title,
    minor: true,
    value: (id) => weights[id],
    cell: (id) => make("td", "", formatWeight(weights[id])),
  };
}

/** @param {string} title @param {Float64Array} weights @returns {Column} */
function shareColumn(title, weights) {
  return {
    title,
    value: (id) => weights[id],
    cell(id) {
      const cell = make("td", "share", formatShare(weights[id], flame.root.total));
      cell.style.setProperty("--share", `${(100 * weights[id]) / flame.root.total}%`);
      return cell;
    },
  };
}

/** @returns {FunctionColumns} */
function profileColumns() {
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

/** @param {FunctionColumns} what @param {Column} order @returns {number[]} */
function sortedFunctions({ columns, has }, order) {
  const last = columns[columns.length - 1];
  return [...functions.keys()]
    .filter(has)
    .sort((a, b) => order.value(b) - order.value(a) || last.value(b) - last.value(a));
}

/** @param {number} id @returns {string} */
function moduleOf(id) {
  return (functions[id].inlined ? "inlined, " : "") + functions[id].module;
}

/** @param {Column[]} columns @param {number} id @returns {HTMLElement} */
function functionRow(columns, id) {
  const name = makeButton("link", functions[id].shortName, () => showCallers(id));
  name.title = functions[id].name;
  const cells = columns.map((column) => column.cell(id));
  cells.forEach((cell, i) => cell.classList.toggle("minor", columns[i].minor === true));
  return make("tr", "", ...cells, make("td", "name", name), make("td", "module", moduleOf(id)));
}

/** @param {Column[]} columns @param {HTMLElement[]} headings one for each column
 * @param {string} title of the names @param {number[]} ids @returns {HTMLElement} */
function functionTable(columns, headings, title, ids) {
  headings.forEach((heading, i) => heading.classList.toggle("minor", columns[i].minor === true));
  const names = [make("th", "name", title), make("th", "module", "Module")];
  const head = make("thead", "", make("tr", "", ...headings, ...names));
  const body = make("tbody", "", ...ids.map((id) => functionRow(columns, id)));
  return make("table", "functions", head, body);
}

/** @param {Column} column @param {boolean} sorted @returns {HTMLElement} */
function sortingHeading(column, sorted) {
  const button = makeButton("", column.title, () => {
    table.sortedBy = column.title;
    table.sorted = undefined;
    drawTable();
    /** @type {HTMLElement} */ (document.querySelector("[aria-sort] button")).focus();
  });
  const heading = make("th", "", button);
  if (sorted) heading.ariaSort = "descending";
  return heading;
}

/** @param {HTMLElement} panel @param {number} count of all its rows @returns {HTMLElement} */
function moreButton(panel, count) {
  const more = makeButton("more", `Show more of the ${formatCount(count)}`, () => {
    table.rows *= 2;
    drawStacks();
    /** @type {HTMLElement} */ (panel.lastChild).focus({ preventScroll: true });
  });
  more.hidden = count <= table.rows;
  return more;
}

/** @returns {void} */
function drawTable() {
  if (table.sorted?.weights !== stacks.weights) {
    const what = data.comparison ? comparisonColumns() : profileColumns();
    const { columns } = what;
    const order = columns.find((column) => column.title === table.sortedBy) ?? columns[0];
    table.sorted = { weights: stacks.weights, order, columns, ids: sortedFunctions(what, order) };
  }
  const { order, columns, ids } = table.sorted;
  const { search } = stacks;
  const found = search ? ids.filter((id) => search.functions[id]) : ids;
  const headings = columns.map((column) => sortingHeading(column, column === order));
  element("table").replaceChildren(
    functionTable(columns, headings, "Function", found.slice(0, table.rows)),
    moreButton(element("table"), found.length),
  );
}

/** @param {(own: Float64Array) => Float64Array} weigh gives the weight of each function
 * @returns {FunctionColumns} */
function neighbourColumns(weigh) {
  if (!data.comparison) {
    const weights = weigh(stacks.weights.shown);
    const columns = [shareColumn("Total %", weights), weightColumn("Total", weights)];
    return { columns, has: (id) => weights[id] > 0 };
  }
  const [before, after] = compared.map(weigh);
  return {
    columns: [
      changeColumn("Δ", before, after),
      weightColumn("Old", before),
      weightColumn("New", after),
    ],
    has: (id) => before[id] + after[id] > 0,
  };
}

/** The chosen function between its callers and its callees. @returns {void} */
function drawCallers() {
  const { chosen } = stacks;
  if (!chosen) {
    const advice = "Choose a function in the flame graph or in the table of functions.";
    return element("callers").replaceChildren(make("p", "empty", advice));
  }
  /** @type {[string, (own: Float64Array) => Float64Array][]} */
  const sections = [
    ["Called from", (own) => callersOf(chosen, own)],
    ["Function", (own) => byFunction(own).total.map((total, id) => (id === chosen ? total : 0))],
    ["Calls", (own) => calleesOf(chosen, own)],
  ];
  let longest = 0;
  const tables = sections.map(([title, weigh]) => {
    const what = neighbourColumns(weigh);
    const ids = sortedFunctions(what, what.columns[0]);
    const headings = what.columns.map((column) => make("th", "", column.title));
    const heading = ids.length ? title : `${title}: none in these samples`;
    longest = Math.max(longest, ids.length);
    return functionTable(what.columns, headings, heading, ids.slice(0, table.rows));
  });
  element("callers").replaceChildren(...tables, moreButton(element("callers"), longest));
}
