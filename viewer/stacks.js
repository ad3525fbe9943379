// The panel of stacks: which samples it shows, in which of its views, and the search.
"use strict";

/** @type {Record<string, () => void>} Each has an element of its name, and a button. */
const STACK_VIEWS = { graph: drawFlame, table: drawTable, callers: drawCallers, code: drawCode };

const stacks = {
  view: "graph",
  inverted: false,
  /** @type {Weights} */
  weights: { shown: new Float64Array(), other: new Float64Array() },
  /** @type {Search | undefined} */
  search: undefined,
  /** The function whose whole name, callers and callees are shown, or 0. */
  chosen: 0,
  /** Searches. Only the stacks that have a match for each in `focus` are kept, and the matches of
   * those in `hide` are taken out of the stacks.
   * @type {{focus: string[], hide: string[]}} */
  patterns: { focus: [], hide: [] },
  /** Each function's names and module, in lower case, once there is a search.
   * @type {string[] | undefined} */
  searchable: undefined,
};

/** @returns {string} */
function whyNoSamples() {
  if (!data.timeline || !lanes.some(isMeasured)) return "There are no samples to show.";
  const { cpuMeasure, waitMeasure } = timeline.sources;
  const onlyCpu = waitMeasure === undefined && shownMeasure().id === cpuMeasure;
  if (!onlyCpu || filters.label || stacks.patterns.focus.length)
    return "No sample falls in the selection.";
  return "No sample falls in the selection. Samples were taken only on a CPU: record with --wall to see where threads wait.";
}

/** @returns {void} */
function showHint() {
  const order = stacks.inverted
    ? "The innermost functions are at the top, and their callers below"
    : "Callers are above and callees below";
  /** @type {Record<string, string>} */
  const hints = {
    graph: `Click a frame to zoom. ${order}; width is share of samples.`,
    table: "Click a name for its callers and callees, or a heading to sort.",
    callers: "Each figure is for the stacks that have that call. Click a name to go on from there.",
    code: "The hottest parts come first. A sample often falls just after the slow instruction.",
  };
  showDetail(flame.root.total ? hints[stacks.view] : whyNoSamples());
}

/** @param {string} pattern a part of a function's name or module, or a whole name in quotation marks
 * @returns {Uint8Array} by function, whether it matches */
function functionsMatching(pattern) {
  const whole = /^"(.+)"$/.exec(pattern)?.[1];
  const wanted = pattern.toLowerCase();
  const searchable = (stacks.searchable ??= functions.map(({ name, shortName, bareName, module }) =>
    [...new Set([name, shortName, bareName, module])].join("\n").toLowerCase(),
  ));
  return new Uint8Array(functions.length).map((_, id) =>
    Number(id > 0 && (whole ? functions[id].name === whole : searchable[id].includes(wanted))),
  );
}

/** @returns {void} */
function showChosenFunction() {
  element("chosen").hidden = !stacks.chosen;
  element("chosen-name").textContent = functions[stacks.chosen].name;
  element("chosen-module").textContent = moduleOf(stacks.chosen);
}

/** @returns {void} */
function drawStacks() {
  for (const view of Object.keys(STACK_VIEWS)) {
    element(view).hidden = view !== stacks.view;
    element(`show-${view}`).ariaPressed = String(view === stacks.view);
  }
  element("invert").ariaPressed = String(stacks.inverted);
  control("reset").disabled = !isZoomed();
  showChosenFunction();
  STACK_VIEWS[stacks.view]();
}

/** @param {Search} search @returns {string} */
function describeMatches({ atOrAbove }) {
  const [shown, other] = [stacks.weights.shown, stacks.weights.other].map((own) => {
    let weight = 0;
    for (let node = 1; node < data.nodes; node++) weight += atOrAbove[node] * own[node];
    return weight;
  });
  if (shown) return `${formatShare(shown, flame.root.total)} matched`;
  if (!other) return "no match";
  const side = control("widths").value === "new" ? "old" : "new";
  return `only in the ${side} profile: ${formatShare(other, flame.root.other)}`;
}

/** @returns {void} */
function findMatches() {
  const pattern = control("search").value.trim();
  stacks.search = undefined;
  if (pattern) {
    const matching = functionsMatching(pattern).map((match, id) => match & ~hiddenFunctions[id]);
    stacks.search = { functions: matching, atOrAbove: nodesAtOrUnder(matching) };
  }
  element("matches").textContent = stacks.search ? describeMatches(stacks.search) : "";
  element("search-actions").hidden = !pattern || Boolean(data.comparison);
}

/** @returns {void} */
function applySearch() {
  findMatches();
  if (stacks.view === "graph") markMatches();
  if (stacks.view === "table") drawTable();
}

/** @returns {void} */
function rebuildFrames() {
  flame.root = flame.zoomed = (stacks.inverted ? invertedTree : callTree)(stacks.weights);
  flame.run = undefined;
  findMatches();
  drawStacks();
}

/** @returns {void} */
function showPatternChips() {
  const chips = /** @type {const} */ (["focus", "hide"]).flatMap((kind) =>
    stacks.patterns[kind].map((pattern, i) =>
      makeChip(`${kind} ${pattern}`, () => {
        stacks.patterns[kind].splice(i, 1);
        reweigh();
      }),
    ),
  );
  element("patterns").replaceChildren(...chips);
}

/** @returns {void} */
function weighProfile() {
  const { weights, counts } = keptSamples();

  for (const pattern of stacks.patterns.focus) {
    const kept = nodesAtOrUnder(functionsMatching(pattern));
    for (let node = 0; node < data.nodes; node++) if (!kept[node]) weights[node] = counts[node] = 0;
  }
  hiddenFunctions.fill(0);
  for (const pattern of stacks.patterns.hide)
    functionsMatching(pattern).forEach((match, id) => (hiddenFunctions[id] |= match));
  if (stacks.patterns.hide.length) liftHidden(weights);
  if (hiddenFunctions[stacks.chosen]) stacks.chosen = 0;
  showPatternChips();

  const count = sumOf(counts);
  stacks.weights = { shown: weights, other: weights };
  element("kept").textContent =
    `${formatCount(count)} sample${count === 1 ? "" : "s"}, ${formatWeight(sumOf(weights))}`;
}

/** @returns {void} */
function weighComparison() {
  const shown = Number(control("widths").value === "new");
  stacks.weights = { shown: compared[shown], other: compared[1 - shown] };
  element("kept").textContent = "Red grew, blue shrank, yellow is unclear, grey is noise.";
}

/** Adds the samples up again. @returns {void} */
function reweigh() {
  if (data.comparison) weighComparison();
  else weighProfile();
  rebuildFrames();
}

/** @param {"focus" | "hide"} kind @param {string} pattern @returns {void} */
function addPattern(kind, pattern) {
  if (!stacks.patterns[kind].includes(pattern)) stacks.patterns[kind].push(pattern);
  reweigh();
}

/** @param {string} view @returns {void} */
function showView(view) {
  stacks.view = view;
  drawStacks();
  element("stacks").scrollTop = 0;
  showHint();
}

/** @param {number} id of a function @returns {void} */
function showCallers(id) {
  stacks.chosen = id;
  showView("callers");
  element("show-callers").focus();
}

/** @returns {void} */
function invert() {
  stacks.inverted = !stacks.inverted;
  stacks.view = "graph";
  rebuildFrames();
  showHint();
}

/** @returns {void} */
function startStacks() {
  linkNodes();
  startFlame();
  for (const { name } of data.measures) element("measure").append(new Option(name, name));
  element("measure").hidden = data.measures.length < 2;
  element("show-code").hidden = element("code-keys").hidden = !data.code;
  element("widths").hidden = !data.comparison;
  // A comparison's verdicts are on whole functions, and would not hold for a part of their stacks.
  element("chosen-actions").hidden = Boolean(data.comparison);

  for (const menu of ["measure", "widths"]) element(menu).addEventListener("change", reweigh);
  for (const view of Object.keys(STACK_VIEWS))
    element(`show-${view}`).addEventListener("click", () => showView(view));
  for (const kind of /** @type {const} */ (["focus", "hide"])) {
    element(`${kind}-chosen`).addEventListener("click", () =>
      addPattern(kind, `"${functions[stacks.chosen].name}"`),
    );
    element(`${kind}-matches`).addEventListener("click", () => {
      const pattern = control("search").value.trim();
      control("search").value = "";
      addPattern(kind, pattern);
    });
  }
  element("search").addEventListener("input", applySearch);
  element("invert").addEventListener("click", invert);
  filterListeners.push(reweigh);
}
