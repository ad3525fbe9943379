// The flame graph: a button for each frame that is wide enough to see, and one for each run of
// frames that are not.
"use strict";

/**
 * @typedef {object} Run some of a frame's children that lie side by side
 * @property {number} first
 * @property {number} end
 * @property {number} total
 *
 * @typedef {object} Box
 * @property {Frame} frame
 * @property {Run} [run] if the box is for these children of the frame, and so lies under it
 * @property {number} left in pixels
 * @property {number} width
 * @property {Run} [undrawn] children that are too narrow even together
 */

const FRAME_HEIGHT = 20;
const CHARACTER_WIDTH = 7.3;
/** More would make the page slow to answer, so the narrowest wait for a zoom. */
const BOXES_MAX = 1500;
/** In pixels. A narrower run would be hard to click. */
const RUN_WIDTH_MIN = 4;
/** A run ends at this share of the graph's width, so that a zoom to it always shows more. */
const RUN_SHARE = 1 / 8;
const WAIT_MARKERS = ["[off-cpu]", "[preempted]"];

const emptyFrame = new Frame({ unfold: () => [], holdsMatch: () => false }, 0);

const flame = {
  root: emptyFrame,
  zoomed: emptyFrame,
  /** If the zoom is to only these of its children. @type {Run | undefined} */
  run: undefined,
  /** Row by row, from the left. @type {Map<HTMLElement, Box>} */
  boxes: new Map(),
};

/** @param {Box} box @returns {number} */
function rowOf({ frame, run }) {
  return frame.depth + (run ? 1 : 0);
}

/** In a comparison. @param {Frame} frame @returns {[number, number]} */
function oldAndNew(frame) {
  return stacks.weights.shown === compared[0]
    ? [frame.total, frame.other]
    : [frame.other, frame.total];
}

/** The verdict on a frame's function. Inverted, the first row is self time, and the rows below only
 * divide it among the callers, so they have none.
 * @param {Frame} frame @returns {string | undefined} */
function verdictOn(frame) {
  const judgement = judgementOf(frame.id);
  if (!stacks.inverted) return judgement.verdict;
  return frame.depth <= 1 ? judgement.self.verdict : undefined;
}

/** @param {Frame} frame @returns {string} */
function describeFrame(frame) {
  const { module } = functions[frame.id];
  const name = frame.name + (module ? ` (${moduleOf(frame.id)})` : "");
  if (data.comparison) {
    const [before, after] = oldAndNew(frame);
    const verdict = verdictOn(frame);
    const { regression, isSpeed } = judgementOf(frame.id);
    const judged = verdict
      ? `the function: ${formatVerdict(verdict, regression, isSpeed)}`
      : "as a caller";
    return `${formatWeight(before)} → ${formatWeight(after)} ${formatChange(before, after)} (${judged}): ${name}`;
  }
  const own = frame.children.reduce((left, child) => left - child.total, frame.total);
  const self = stacks.inverted ? "" : `${formatShare(Math.max(own, 0), flame.root.total)} self, `;
  return `${formatShare(frame.total, flame.root.total)} total, ${self}${formatWeight(frame.total)}: ${name}`;
}

/** A colour for each module, varied a little by function.
 * @param {string} name @param {string} module @returns {number} */
function hue(name, module) {
  const base = module === "[kernel]" ? 0 : [28, 48, 95, 150, 185, 215][hash(module) % 6];
  return base + (hash(name) % 14) - 7;
}

/** Red or blue by its own change, if its function really changed that way.
 * @param {HTMLElement} box @param {Frame} frame @returns {void} */
function colourByChange(box, frame) {
  const [before, after] = oldAndNew(frame);
  const verdict = verdictOn(frame);
  const direction = after > before ? "slower" : "faster";
  box.classList.add(verdict === direction || verdict === "unclear" ? verdict : "same");
  if (verdict === "slower" && direction === "slower" && judgementOf(frame.id).regression)
    box.classList.add("regression");
  box.style.setProperty(
    "--strength",
    `${Math.min(100, (200 * Math.abs(after - before)) / Math.max(after, before))}%`,
  );
}

/** @param {Run} run @returns {string} */
function nameRun({ first, end }) {
  return `${formatCount(end - first)} narrow frame${end - first === 1 ? "" : "s"}`;
}

/** @param {Box} box @returns {string} */
function describeBox({ frame, run }) {
  if (!run) return describeFrame(frame);
  const share = formatShare(run.total, flame.root.total);
  return `${share} total, ${formatWeight(run.total)}: ${nameRun(run)}. Click to see them.`;
}

/** The form of a frame's name that says most in a width. The end of a qualified name is what tells
 * it from others. @param {Frame} frame @param {number} width @returns {string} */
function fitName(frame, width) {
  const room = Math.floor((width - 6) / CHARACTER_WIDTH);
  if (!frame.parent || frame.name.length <= room) return frame.name;
  const { bareName } = functions[frame.id];
  const method = bareName.split("(")[0].lastIndexOf("::");
  if (bareName.length <= room || method < 0) return bareName;
  return `…${bareName.slice(Math.min(method + 2, bareName.length - room + 1))}`;
}

/** @param {Frame} frame @param {Run | undefined} run of its children
 * @returns {boolean} whether the search finds anything in them or under them */
function runHoldsMatch(frame, run) {
  const { search } = stacks;
  if (!run || !search) return false;
  return frame.children
    .slice(run.first, run.end)
    .some((child) => child.tree.holdsMatch(child, search));
}

/** @returns {void} */
function markMatches() {
  element("graph").classList.toggle("searching", stacks.search !== undefined);
  for (const [button, { frame, run, undrawn }] of flame.boxes) {
    button.classList.toggle("match", !run && stacks.search?.functions[frame.id] === 1);
    button.classList.toggle("holds-match", runHoldsMatch(frame, run ?? undrawn));
  }
}

/** @param {HTMLElement} button @param {Frame} frame @returns {void} */
function colourFrame(button, frame) {
  const { name, module, inlined } = functions[frame.id];
  button.style.setProperty("--hue", String(hue(name, module)));
  if (frame.depth < flame.zoomed.depth + (flame.run ? 1 : 0)) button.classList.add("outer");
  else if (data.comparison) colourByChange(button, frame);
  else if (!module || module === "[process]")
    button.classList.add(WAIT_MARKERS.includes(name) ? "waiting" : "marker");
  if (inlined) button.classList.add("inlined");
}

/** @param {Box} box @returns {HTMLElement} */
function drawBox(box) {
  const { frame, run, left, width } = box;
  const button = make("button", run ? "frame run" : "frame");
  button.style.cssText = `left:${left}px;width:${width}px;top:${rowOf(box) * FRAME_HEIGHT}px`;
  button.tabIndex = frame === flame.zoomed && !run ? 0 : -1;
  button.ariaLabel = run ? nameRun(run) : frame.name;
  if (width >= 24) button.textContent = run ? nameRun(run) : fitName(frame, width);
  if (!run) colourFrame(button, frame);
  flame.boxes.set(button, box);
  return button;
}

/** Some of a frame's children, as many as weigh `most` together.
 * @param {Frame} frame @param {number} first @param {number} limit the end of those to choose from
 * @param {number} [most] @returns {Run} */
function runOf({ children }, first, limit, most = Infinity) {
  const run = { first, end: first, total: 0 };
  while (run.end < limit && run.total < most) run.total += children[run.end++].total;
  return run;
}

/** The zoomed frame and what is below it, or nothing if too many are `least` wide.
 * @param {number} width @param {number} least @returns {Box[] | undefined} */
function placeBoxes(width, least) {
  const { total } = flame.run ?? flame.zoomed;
  const scale = width / total;
  /** @type {Box[]} */
  const boxes = [{ frame: flame.zoomed, left: 0, width }];
  for (const box of boxes) {
    if (box.run) continue;
    const { frame } = box;
    const isTop = box === boxes[0];
    const { first, end } = (isTop && flame.run) || { first: 0, end: frame.children.length };
    let left = box.left;
    let next = first;
    for (; next < end && frame.children[next].total * scale >= least; next++) {
      boxes.push({ frame: frame.children[next], left, width: frame.children[next].total * scale });
      left += frame.children[next].total * scale;
    }
    while (next < end) {
      const run = runOf(frame, next, end, RUN_SHARE * total);
      // Nothing else leads to the zoomed frame's own children, so their runs are always drawn.
      if (isTop || run.total * scale >= Math.max(least, RUN_WIDTH_MIN))
        boxes.push({ frame, run, left, width: Math.max(run.total * scale, RUN_WIDTH_MIN) });
      else box.undrawn = run;
      left += run.total * scale;
      next = run.end;
    }
    if (boxes.length > BOXES_MAX && least < RUN_SHARE * width) return undefined;
  }
  return boxes;
}

/** @returns {void} */
function drawFlame() {
  const graph = element("graph");
  const width = Math.max(1, graph.clientWidth);
  flame.boxes.clear();
  if (!flame.root.total) {
    graph.style.height = "";
    graph.replaceChildren(make("p", "empty", whyNoSamples()));
    return;
  }
  let boxes;
  for (let least = 1; !boxes; least *= 2) boxes = placeBoxes(width, least);
  for (let frame = flame.zoomed.parent; frame; frame = frame.parent)
    boxes.unshift({ frame, left: 0, width });
  graph.style.height = `${(rowOf(boxes[boxes.length - 1]) + 1) * FRAME_HEIGHT}px`;
  graph.replaceChildren(...boxes.map(drawBox));
  markMatches();
}

/** @param {(box: Box) => boolean} test @returns {void} */
function focusBox(test) {
  const [button] = [...flame.boxes].find(([, box]) => test(box)) ?? [];
  button?.focus();
}

/** @returns {boolean} */
function isZoomed() {
  return flame.zoomed !== flame.root || flame.run !== undefined;
}

/** It also chooses the frame's function. @param {Frame} frame @param {Run} [run] @returns {void} */
function zoomFlame(frame, run) {
  flame.zoomed = frame;
  flame.run = run;
  stacks.chosen = frame.id;
  drawStacks();
  focusBox((box) => box.frame === frame && !box.run);
}

/** @param {Box} from @param {string} key @returns {void} */
function moveFocus(from, key) {
  const parentOf = (/** @type {Box} */ { frame, run }) => (run ? frame : frame.parent);
  if (key === "ArrowUp") return focusBox((box) => !box.run && box.frame === parentOf(from));
  if (key === "ArrowDown") return focusBox((box) => !from.run && parentOf(box) === from.frame);
  const row = [...flame.boxes.values()].filter((box) => rowOf(box) === rowOf(from));
  const next = row[row.indexOf(from) + (key === "ArrowRight" ? 1 : -1)];
  focusBox((box) => box === next);
}

/** @returns {void} */
function startFlame() {
  /** @param {string} type @param {(box: Box, event: Event) => void} handle @returns {void} */
  function onBoxes(type, handle) {
    element("graph").addEventListener(type, (event) => {
      const box = flame.boxes.get(/** @type {HTMLElement} */ (event.target));
      if (box) handle(box, event);
    });
  }
  onBoxes("click", ({ frame, run }) => zoomFlame(frame, run));
  onBoxes("mouseover", (box) => showDetail(describeBox(box)));
  onBoxes("focusin", (box) => showDetail(describeBox(box)));
  onBoxes("keydown", (box, event) => {
    const { key } = /** @type {KeyboardEvent} */ (event);
    if (!key.startsWith("Arrow")) return;
    event.preventDefault();
    moveFocus(box, key);
  });
  element("reset").addEventListener("click", () => zoomFlame(flame.root));
  window.addEventListener("resize", () => stacks.view === "graph" && drawFlame());
}
