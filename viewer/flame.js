// The flame graph: a button for each frame that is wide enough to see.
"use strict";

/** @typedef {{frame: Frame, left: number, width: number}} Placed in pixels */

const FRAME_HEIGHT = 20;
/** More would make the page slow to answer, so the narrowest wait for a zoom. */
const BOXES_MAX = 1500;
const WAIT_MARKERS = ["[off-cpu]", "[preempted]"];

const flame = {
  root: new Frame(0, undefined),
  zoomed: new Frame(0, undefined),
  /** By function, while there is a search. @type {boolean[]} */
  matching: [],
  /** @type {Map<Frame, HTMLElement>} */
  boxes: new Map(),
  /** @type {WeakMap<EventTarget, Frame>} */
  frames: new WeakMap(),
};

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
  const [, module, inlined] = data.functions[frame.id];
  const name = frame.name + (module ? ` (${inlined ? "inlined, " : ""}${module})` : "");
  if (data.comparison) {
    const [before, after] = oldAndNew(frame);
    const verdict = verdictOn(frame);
    const judged = verdict
      ? `the function: ${formatVerdict(verdict, judgementOf(frame.id).regression)}`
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

/** @param {Placed} placed @returns {HTMLElement} */
function makeBox({ frame, left, width }) {
  const [name, module, inlined] = data.functions[frame.id];
  const box = make("button", "frame");
  box.style.cssText = `left:${left}px;width:${width}px;top:${frame.depth * FRAME_HEIGHT}px;--hue:${hue(name, module)}`;
  box.tabIndex = frame === flame.zoomed ? 0 : -1;
  if (frame.depth < flame.zoomed.depth) box.classList.add("outer");
  else if (data.comparison) colourByChange(box, frame);
  else if (!module || module === "[process]")
    box.classList.add(WAIT_MARKERS.includes(name) ? "waiting" : "marker");
  if (inlined) box.classList.add("inlined");
  if (frame.parent && flame.matching[frame.id]) box.classList.add("match");
  if (width >= 24) box.textContent = frame.name;
  else box.ariaLabel = frame.name;
  flame.boxes.set(frame, box);
  flame.frames.set(box, frame);
  return box;
}

/** The zoomed frame and what is below it, or nothing if too many are `least` wide.
 * @param {number} width @param {number} least @returns {Placed[] | undefined} */
function placeFrames(width, least) {
  const scale = width / flame.zoomed.total;
  const placed = [{ frame: flame.zoomed, left: 0, width }];
  for (const { frame, left } of placed) {
    let next = left;
    for (const child of frame.children) {
      if (child.total * scale < least) break;
      placed.push({ frame: child, left: next, width: child.total * scale });
      next += child.total * scale;
    }
    if (placed.length > BOXES_MAX && least < width / 8) return undefined;
  }
  return placed;
}

/** @returns {void} */
function drawFlame() {
  const graph = element("graph");
  const width = graph.clientWidth;
  flame.boxes.clear();
  control("reset").disabled = flame.zoomed === flame.root;
  if (graph.hidden) return;
  if (!flame.root.total) {
    graph.style.height = "";
    graph.replaceChildren(make("p", "", whyNoSamples()));
    return;
  }
  let placed;
  for (let least = 1; !placed; least *= 2) placed = placeFrames(width, least);
  graph.style.height = `${(placed[placed.length - 1].frame.depth + 1) * FRAME_HEIGHT}px`;

  const boxes = document.createDocumentFragment();
  for (let frame = flame.zoomed.parent; frame; frame = frame.parent)
    boxes.prepend(makeBox({ frame, left: 0, width }));
  for (const place of placed) boxes.append(makeBox(place));
  graph.replaceChildren(boxes);
}

/** @param {Frame} frame @returns {void} */
function zoomFlame(frame) {
  flame.zoomed = frame;
  drawFlame();
  flame.boxes.get(frame)?.focus();
}

/** @param {Frame} frame @param {string} key @returns {Frame | undefined} */
function neighbourOf(frame, key) {
  if (key === "ArrowUp") return frame.parent;
  if (key === "ArrowDown") return frame.children[0];
  const row = [...flame.boxes.keys()].filter((other) => other.depth === frame.depth);
  return row[row.indexOf(frame) + (key === "ArrowRight" ? 1 : -1)];
}

/** @returns {void} */
function startFlame() {
  const graph = element("graph");
  /** @param {string} type @param {(frame: Frame, event: Event) => void} handle @returns {void} */
  function onFrames(type, handle) {
    graph.addEventListener(type, (event) => {
      const frame = event.target && flame.frames.get(event.target);
      if (frame) handle(frame, event);
    });
  }
  onFrames("click", zoomFlame);
  onFrames("mouseover", (frame) => tell(describeFrame(frame)));
  onFrames("focusin", (frame) => tell(describeFrame(frame)));
  onFrames("keydown", (frame, event) => {
    const { key } = /** @type {KeyboardEvent} */ (event);
    if (!key.startsWith("Arrow")) return;
    event.preventDefault();
    flame.boxes.get(neighbourOf(frame, key) ?? frame)?.focus();
  });
  element("reset").addEventListener("click", () => zoomFlame(flame.root));
  window.addEventListener("resize", drawFlame);
}
