// What passes between threads: the legs of spans that are handed over, and the waits that another
// thread ended, with an arrow from that thread.
"use strict";

/** By the state of a lane of wake-ups, which is an enum wake_cause. */
const WAKE_WORDS = ["woken by", "", "the lock was held by", "posted by", "handed over by"];
const WAKE_QUEUE = 4;
const LEG_ROWS_MAX = 4;
/** A wait that is narrower gets no arrow, or they would hide all else. */
const ARROW_PIXELS = 6;

/** @type {Map<number, Leg[]> | undefined} */
let legsOfThread;

/** @returns {Map<number, Leg[]>} those of the spans that have several, in order of time */
function gatherLegs() {
  /** @type {Map<number, Leg[]>} */
  const byThread = new Map();
  for (const lane of lanes.filter(({ hasLegs }) => hasLegs)) {
    for (let index = 0; index < lane.count; index++) {
      for (const leg of legsOf({ lane, index })) {
        if (leg.to - leg.from === lane.durations[index]) continue;
        if (!byThread.has(leg.thread)) byThread.set(leg.thread, []);
        byThread.get(leg.thread)?.push(leg);
      }
    }
  }
  for (const legs of byThread.values()) legs.sort((a, b) => a.from - b.from);
  return byThread;
}

/** @param {number} thread @param {Leg[]} legs that do not overlap @param {number} level
 * @returns {Row} */
function legRow(thread, legs, level) {
  const lane = new Lane({ kind: "states", thread, count: legs.length });
  legs.forEach(({ from, to, span }, i) => {
    lane.starts[i] = from;
    lane.durations[i] = to - from;
    lane.what[i] = span.lane.what[span.index];
  });
  /** @type {(item: Item) => string} */
  const labelOf = ({ index }) => spanLabel(legs[index].span);
  /** @type {(item: Item) => string} */
  const describe = ({ index }) =>
    `${formatTime(lane.durations[index])} here, of ${describeTraced(legs[index].span)}`;
  return {
    ...itemRow(lane, level ? "" : "works on", 15, spanColour, labelOf, describe),
    spanAt: (from, to) => legs[lane.heaviest(from, to)]?.span,
  };
}

/** @param {number} thread @returns {Row[]} */
function legRows(thread) {
  /** @type {Leg[][]} */
  const levels = [];
  for (const leg of (legsOfThread ??= gatherLegs()).get(thread) ?? []) {
    const free = levels.find((legs) => legs[legs.length - 1].to <= leg.from);
    if (free) free.push(leg);
    else if (levels.length < LEG_ROWS_MAX) levels.push([leg]);
  }
  return levels.map((legs, level) => legRow(thread, legs, level));
}

/** @param {Lane[]} wakeups of one thread @returns {Row} */
function wakeupRow(wakeups) {
  const height = 8;
  return {
    title: "waited for",
    height,
    wakeups,
    paint(brush) {
      brush.context.fillStyle = brush.colour("arrow");
      for (const lane of wakeups)
        paintItems(brush, lane, (_, left, width) =>
          brush.context.fillRect(left, height / 2 - 1, Math.max(1, width - 1), 2),
        );
    },
    describe(from, to) {
      const item = mainItem(wakeups, from, to);
      if (!item) return "";
      const { lane, index } = item;
      const what = lane.state === WAKE_QUEUE ? "a span was queued for" : "waited";
      return `${what} ${formatTime(lane.durations[index])}: ${WAKE_WORDS[lane.state]} ${threadName(lane.what[index])}`;
    },
  };
}

/** @param {CanvasRenderingContext2D} context @param {number} fromX @param {number} fromY
 * @param {number} x @param {number} y @returns {void} */
function paintArrow(context, fromX, fromY, x, y) {
  const angle = Math.atan2(y - fromY, x - fromX);
  context.beginPath();
  context.moveTo(fromX, fromY);
  context.lineTo(x, y);
  context.stroke();
  context.beginPath();
  context.moveTo(x, y);
  for (const turn of [-0.45, 0.45])
    context.lineTo(x - 7 * Math.cos(angle + turn), y - 7 * Math.sin(angle + turn));
  context.fill();
}

/** Paints over all the tracks. An arrow leaves a thread when it hands a span over, or else when it
 * ends the wait. @param {Brush} brush with its origin at the top of the first track
 * @returns {void} */
function paintArrows(brush) {
  const { context, from, step } = brush;
  const trackOf = new Map(tracks.map((track) => [track.thread, track]));
  const ownEnds = filters.span && legsOf(filters.span).map(({ to }) => to);
  context.save();
  context.beginPath();
  context.rect(0, 0, brush.width, tracksHeight());
  context.clip();
  context.strokeStyle = context.fillStyle = brush.colour("arrow");
  for (const track of tracks) {
    const placed = track.rows.find(({ row }) => row.wakeups);
    const y = track.top + (placed ? placed.top + placed.row.height / 2 : 0);
    for (const lane of placed?.row.wakeups ?? []) {
      paintItems(brush, lane, (i) => {
        const source = trackOf.get(lane.what[i]);
        if (!source || lane.durations[i] < ARROW_PIXELS * step) return;
        const left = lane.state === WAKE_QUEUE ? lane.starts[i] : lane.end(i);
        // Of the many spans in a queue, the selected one's arrow stands out.
        const isOther = ownEnds && lane.state === WAKE_QUEUE && !ownEnds.includes(left);
        context.globalAlpha = isOther ? 0.2 : 1;
        const fromY = source.top + TRACK_PADDING + source.rows[0].row.height / 2;
        paintArrow(context, (left - from) / step, fromY, (lane.end(i) - from) / step, y);
      });
    }
  }
  context.restore();
}
