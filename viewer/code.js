// The view of a hot function's source lines and instructions. src/output/annotate.c has worked them
// out for the whole export, so the page's filters do not change them.
"use strict";

/**
 * @typedef {object} Code
 * @property {boolean} hasSource the export asked for source text
 * @property {Annotation[]} functions
 *
 * @typedef {object} Annotation
 * @property {number} id of its function
 * @property {string[]} notes sentences on what is missing, or not to be trusted
 * @property {CodeRow[]} rows the first is for the whole function
 *
 * @typedef {[kind: string, self: number, total: number, label: string, arrows: string,
 *   text: string]} CodeRow as in src/analysis/annotation.h
 */

/** @param {CodeRow} row @param {number} whole the function's total @returns {HTMLElement} */
function makeCodeRow([kind, self, total, label, arrows, text], whole) {
  if (kind === "heading")
    return make("tr", kind, ...["Self", "Total", "", text].map((title) => make("th", "", title)));
  const shares = [self, total].map((weight) => {
    const cell = make("td", "share", weight ? formatShare(weight, whole) : "");
    cell.style.setProperty("--share", `${(100 * weight) / whole}%`);
    return cell;
  });
  const indent = kind === "instruction" ? "     " : " ";
  const lead = arrows ? arrows + indent : "";
  return make("tr", kind, ...shares, make("td", "label", label), make("td", "text", lead, text));
}

/** @param {Annotation} annotation @param {boolean} hasSource @returns {HTMLElement[]} */
function makeAnnotation({ id, notes, rows: [[, , whole], ...rows] }, hasSource) {
  const measure = data.measures[data.measure];
  const name = `${functions[id].name} (${functions[id].module})`;
  const sentences = [
    `Shares of the ${formatAmount(whole, measure.unit)} of ${measure.name} that ${name} has in ` +
      "the whole export. This page's filters do not change them.",
    ...notes,
    ...(hasSource ? [] : ["For source text, export with --source."]),
  ];
  const listing = make("table", "");
  for (const row of rows) listing.append(makeCodeRow(row, whole));
  return [...sentences.map((sentence) => make("p", "", sentence)), listing];
}

/** @param {Annotation[]} annotations @returns {HTMLElement} */
function makeCodeMenu(annotations) {
  const hottestFirst = [...annotations].sort((a, b) => b.rows[0][1] - a.rows[0][1]);
  const items = hottestFirst.map(({ id }) => {
    const link = makeButton("link", functions[id].shortName, () => {
      stacks.chosen = id;
      showView("code");
      element("show-code").focus();
    });
    return make("li", "", link, ` (${moduleOf(id)})`);
  });
  return make("ul", "", ...items);
}

/** @returns {void} */
function drawCode() {
  const { hasSource, functions: annotations } = data.code ?? { hasSource: false, functions: [] };
  const chosen = annotations.find(({ id }) => id === stacks.chosen);
  const offer = annotations.length ? "This page has the code of these:" : "This page has no code.";
  element("code").replaceChildren(
    ...(chosen ? makeAnnotation(chosen, hasSource) : []),
    make("p", "", offer),
    makeCodeMenu(annotations),
    make("p", "", "For any other function, run: ownperf annotate FUNCTION"),
  );
}
