// The timeline's canvas: the axis, and the tracks that are scrolled into view.
"use strict";

/**
 * @typedef {object} Track
 * @property {number} thread
 * @property {number} top below the axis
 * @property {number} height
 * @property {{row: Row, top: number}[]} rows
 * @property {number} [pid] of the process whose values it shows
 * @property {string} [heading] in place of rows, above the threads of a process
 */

const GUTTER = 220;
const AXIS_HEIGHT = 22;
const HEADING_HEIGHT = 20;
const ROW_GAP = 2;
const TRACK_PADDING = 4;
const SHORTEST_VIEW = 100;

const canvas = /** @type {HTMLCanvasElement} */ (element("canvas"));
/** @type {Track[]} */
const tracks = [];
/** The time in view, and the range that is being dragged over.
 * @type {TimeRange & {dragged?: TimeRange, pending: boolean}} */
const view = { from: 0, to: 1, pending: false };

/** The threads that the search keeps, by process. Those with spans come first, then the busiest.
 * @returns {Map<number, number[]>} */
function threadsByProcess() {
  const wanted = control("thread-search").value.trim().toLowerCase();
  const all = new Set([...lanesOfThread.keys(), ...timeline.losses.map((loss) => loss.thread)]);
  const ranked = [...all].filter(Boolean).map((thread) => {
    const samples = sumOf(lanesOf(thread, "samples").map((lane) => lane.count));
    return {
      thread,
      traced: Math.min(1, lanesOf(thread, "spans").length),
      // Threads that are about as busy stay in the order of their starting.
      busy: Math.floor(Math.log2(samples + 1) / 3),
    };
  });
  ranked.sort((a, b) => b.traced - a.traced || b.busy - a.busy || a.thread - b.thread);

  /** @type {Map<number, number[]>} */
  const groups = new Map();
  for (const { thread } of ranked) {
    const { process } = timeline.threads[thread];
    const found = [timeline.threads[thread], timeline.processes[process]].some(
      ({ name, id }) => String(id) === wanted || name.toLowerCase().includes(wanted),
    );
    if (!groups.has(process)) groups.set(process, []);
    if (found) groups.get(process)?.push(thread);
  }
  return groups;
}

/** @returns {number} where the next track goes */
function tracksHeight() {
  const last = tracks.at(-1);
  return last ? last.top + last.height : 0;
}

/** @param {number} thread @param {Row[]} rows @param {number} [pid] @returns {void} */
function addTrack(thread, rows, pid) {
  if (!rows.length) return;
  let height = TRACK_PADDING;
  const placed = [];
  for (const row of rows) {
    placed.push({ row, top: height });
    height += row.height + ROW_GAP;
  }
  height += TRACK_PADDING - ROW_GAP;
  tracks.push({ thread, top: tracksHeight(), height, rows: placed, pid });
}

/** @returns {void} */
function layOutTracks() {
  const groups = threadsByProcess();
  tracks.length = 0;
  addTrack(0, rowsOf(0));
  const withValues = new Set(timeline.values.map(({ pid }) => pid));
  for (const [process, threads] of groups) {
    const rows = threads.map(rowsOf);
    if (groups.size > 1 && rows.some((each) => each.length)) {
      const { name, id } = timeline.processes[process];
      const heading = `${name} (process ${id})`;
      tracks.push({ thread: 0, top: tracksHeight(), height: HEADING_HEIGHT, rows: [], heading });
    }
    const pid = timeline.processes[process].id;
    if (threads.length && withValues.delete(pid)) addTrack(0, valueRows(pid), pid);
    threads.forEach((thread, i) => addTrack(thread, rows[i]));
  }
  if (!control("thread-search").value.trim())
    for (const pid of withValues) addTrack(0, valueRows(pid), pid);
  element("extent").style.height = `${AXIS_HEIGHT + tracksHeight()}px`;
  element("no-threads").hidden = tracks.length > 0;
  repaint();
}

/** @returns {number} the time that a pixel takes */
function timeStep() {
  return (view.to - view.from) / Math.max(1, canvas.clientWidth - GUTTER);
}

/** @param {number} x on the canvas @returns {number} */
function timeAt(x) {
  return clamp(view.from + (x - GUTTER) * timeStep(), view.from, view.to);
}

/** @param {number} y on the canvas @returns {{track?: Track, row?: Row}} */
function placeAt(y) {
  const below = y < AXIS_HEIGHT ? -1 : y - AXIS_HEIGHT + element("tracks").scrollTop;
  const track = tracks.find(({ top, height }) => below >= top && below < top + height);
  const inside = below - (track?.top ?? 0);
  return {
    track,
    row: track?.rows.find(({ row, top }) => inside >= top - 1 && inside <= top + row.height)?.row,
  };
}

/** @param {CanvasRenderingContext2D} context @param {string} text @param {number} room
 * @returns {string} */
function fitText(context, text, room) {
  let fitted = text.slice(0, 64);
  while (fitted.length > 1 && context.measureText(fitted).width > room)
    fitted = `${fitted.slice(0, -2)}…`;
  return fitted;
}

/** @param {Brush} brush with its origin at the track's top, on the gutter's edge
 * @param {Track} track @returns {void} */
function paintGutter({ context, colour, width }, track) {
  context.fillStyle = colour(track.thread === chosenThread() ? "chosen" : "panel");
  context.fillRect(-GUTTER, 0, GUTTER, track.height);
  context.fillStyle = colour("rule");
  context.fillRect(-GUTTER, track.height - 1, GUTTER + width, 1);

  context.font = "11px system-ui, sans-serif";
  context.textAlign = "right";
  context.fillStyle = colour("faint");
  for (const { row, top } of track.rows)
    context.fillText(fitText(context, row.title, 90), -8, top + row.height / 2);
  context.textAlign = "left";
  const { name, id } = track.thread
    ? timeline.threads[track.thread]
    : { name: track.pid === undefined ? "any thread" : "process", id: track.pid ?? "" };
  const apart = track.height >= 34;
  if (apart) context.fillText(String(id), 12 - GUTTER, 26);
  context.font = "600 12px system-ui, sans-serif";
  context.fillStyle = colour("ink");
  context.fillText(
    fitText(context, apart ? name : `${name} ${id}`, GUTTER - 75),
    12 - GUTTER,
    Math.min(11, track.height / 2),
  );
}

/** @param {Brush} brush @param {string} heading @returns {void} */
function paintHeading({ context, colour, width }, heading) {
  context.fillStyle = colour("dim");
  context.fillRect(-GUTTER, 0, GUTTER + width, HEADING_HEIGHT);
  context.font = "600 12px system-ui, sans-serif";
  context.fillStyle = colour("ink");
  context.fillText(heading, 12 - GUTTER, HEADING_HEIGHT / 2);
}

/** @param {Brush} brush @param {Track} track @returns {void} */
function paintTrack(brush, track) {
  const { context } = brush;
  context.font = "11px ui-monospace, monospace";
  for (const { row, top } of track.rows) {
    context.translate(0, top);
    row.paint(brush);
    context.translate(0, -top);
  }
  fadeExcluded(brush, track);
  paintGutter(brush, track);
}

/** @param {Brush} brush @param {Track} track @returns {void} */
function fadeExcluded({ context, colour, width, from, step }, track) {
  const range = view.dragged ?? filters.range ?? { from: -Infinity, to: Infinity };
  const kept = view.dragged || track.pid !== undefined || keepsThread(track.thread);
  const [left, right] = [range.from, range.to].map((time) => clamp((time - from) / step, 0, width));
  context.fillStyle = colour("paper");
  // What other threads did meanwhile may be why this one waited, so it stays readable.
  context.globalAlpha = kept ? 0 : 0.25;
  context.fillRect(left, 0, right - left, track.height);
  context.globalAlpha = 0.55;
  context.fillRect(0, 0, left, track.height);
  context.fillRect(right, 0, width - right, track.height);
  context.globalAlpha = 1;
}

/** @param {Brush} brush @param {number} height of the canvas @returns {void} */
function paintAxis({ context, colour, width, from, step }, height) {
  context.fillStyle = colour("paper");
  context.fillRect(-GUTTER, 0, GUTTER + width, AXIS_HEIGHT);
  const range = view.dragged ?? filters.range;
  if (range && range.to >= from) {
    const [left, right] = [range.from, range.to].map((time) => Math.round((time - from) / step));
    context.fillStyle = colour("chosen");
    context.fillRect(Math.max(left, 0), 0, Math.min(right, width) - Math.max(left, 0), AXIS_HEIGHT);
    context.fillStyle = colour("accent");
    for (const x of [left, right]) if (x >= 0) context.fillRect(x, 0, 1, height);
  }

  const power = 10 ** Math.floor(Math.log10(110 * step));
  const tick = Math.max(
    1,
    [1, 2, 5, 10].map((factor) => factor * power).find((size) => size >= 110 * step) ?? power,
  );
  context.font = "11px system-ui, sans-serif";
  context.fillStyle = colour("faint");
  context.fillText(`${formatTime(width * step)} in view`, 12 - GUTTER, AXIS_HEIGHT / 2);
  for (let time = Math.ceil(from / tick) * tick; time < from + width * step; time += tick) {
    const x = Math.round((time - from) / step);
    context.fillRect(x, AXIS_HEIGHT - 7, 1, 6);
    const text = formatMoment(time, tick);
    if (x + 4 + context.measureText(text).width < width)
      context.fillText(text, x + 4, AXIS_HEIGHT / 2);
  }
  context.fillStyle = colour("rule");
  context.fillRect(-GUTTER, AXIS_HEIGHT - 1, GUTTER + width, 1);
  context.fillRect(-1, 0, 1, height);
}

/** @returns {void} */
function paintTimeline() {
  const { scrollTop, clientHeight } = element("tracks");
  const height = Math.min(clientHeight, element("extent").offsetHeight);
  canvas.style.height = `${height}px`;
  canvas.width = Math.round(canvas.clientWidth * devicePixelRatio);
  canvas.height = Math.round(height * devicePixelRatio);
  view.pending = false;

  const context = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
  const style = getComputedStyle(canvas);
  /** @type {Record<string, string>} */
  const colours = {};
  /** @type {Brush} */
  const brush = {
    context,
    width: Math.max(1, canvas.clientWidth - GUTTER),
    from: view.from,
    step: timeStep(),
    colour: (name) => (colours[name] ??= style.getPropertyValue(`--${name}`)),
  };
  /** @param {number} y @returns {void} */
  const moveTo = (y) =>
    context.setTransform(
      devicePixelRatio,
      0,
      0,
      devicePixelRatio,
      GUTTER * devicePixelRatio,
      Math.round(y * devicePixelRatio),
    );
  context.textBaseline = "middle";
  for (const track of tracks) {
    if (track.top + track.height < scrollTop || track.top > scrollTop + height) continue;
    moveTo(AXIS_HEIGHT + track.top - scrollTop);
    if (track.heading) paintHeading(brush, track.heading);
    else paintTrack(brush, track);
  }
  moveTo(AXIS_HEIGHT - scrollTop);
  paintArrows(brush);
  moveTo(0);
  paintAxis(brush, height);
}

/** Paints once, at the next frame. @returns {void} */
function repaint() {
  if (!view.pending) requestAnimationFrame(paintTimeline);
  view.pending = true;
}
