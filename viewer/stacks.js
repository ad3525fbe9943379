// The panel of the flame graph and the function table: which samples they show, and the search.
"use strict";

const stacks = {
  inverted: false,
  /** @type {Weights} */
  weights: { shown: new Float64Array(), other: new Float64Array() },
};

/** @returns {string} */
function whyNoSamples() {
  if (!lanes.some((lane) => lane.kind === "samples" || lane.kind === "waits"))
    return "There are no samples to show.";
  if (timeline.sources.wall || filters.label) return "No sample falls in the selection.";
  return "No sample falls in the selection. Samples were taken only on a CPU: record with --wall to see where threads wait.";
}

/** @returns {void} */
function applySearch() {
  const text = control("search").value.trim().toLowerCase();
  flame.matching = text ? data.functions.map(([name]) => name.toLowerCase().includes(text)) : [];
  element("graph").classList.toggle("searching", text !== "");
  const weight = text ? matchedWeight(stacks.weights.shown, flame.matching) : 0;
  element("matches").textContent = !text
    ? ""
    : weight
      ? `${formatShare(weight, flame.root.total)} matched`
      : "no match";
  drawFlame();
  drawTable();
}

/** @returns {void} */
function rebuildFrames() {
  flame.root = flame.zoomed = (stacks.inverted ? invertedTree : callTree)(stacks.weights);
  applySearch();
}

/** @returns {void} */
function reweigh() {
  if (data.comparison) {
    const shown = Number(control("widths").value === "new");
    stacks.weights = { shown: compared[shown], other: compared[1 - shown] };
    element("kept").textContent = "Red grew, blue shrank, yellow is unclear, grey is noise.";
  } else {
    const { weights, count } = keptSamples(control("states").value);
    const total = weights.reduce((sum, weight) => sum + weight, 0);
    stacks.weights = { shown: weights, other: weights };
    element("kept").textContent =
      `${formatCount(count)} sample${count === 1 ? "" : "s"}, ${formatWeight(total)}`;
  }
  rebuildFrames();
}

/** @param {boolean} wanted or else the flame graph @returns {void} */
function showTable(wanted) {
  element("table").hidden = !wanted;
  element("graph").hidden = wanted;
  element("show-table").ariaPressed = String(wanted);
  element("show-graph").ariaPressed = String(!wanted);
  element("stacks").scrollTop = 0;
  drawFlame();
  drawTable();
}

/** @returns {void} */
function invert() {
  stacks.inverted = !stacks.inverted;
  element("invert").ariaPressed = String(stacks.inverted);
  rebuildFrames();
  if (element("graph").hidden) showTable(false);
}

/** @returns {void} */
function startStacks() {
  linkNodes();
  startFlame();
  element("widths").hidden = !data.comparison;
  element("states").hidden = !data.timeline?.sources.wall;
  element("widths").addEventListener("change", reweigh);
  element("states").addEventListener("change", reweigh);
  element("search").addEventListener("input", applySearch);
  element("invert").addEventListener("click", invert);
  element("show-table").addEventListener("click", () => showTable(true));
  element("show-graph").addEventListener("click", () => showTable(false));
  filterListeners.push(reweigh);
}
