// The rows of a thread's track. Each is painted by the pixel, not by the item, so the time that it
// takes does not grow with the number of items in view.
"use strict";

/**
 * @typedef {object} Brush
 * @property {CanvasRenderingContext2D} context whose origin is the row's top left corner
 * @property {number} width
 * @property {number} from the time at the left edge
 * @property {number} step the time that a pixel takes
 * @property {(name: string) => string} colour of that name in the style sheet
 *
 * @typedef {object} Row
 * @property {string} title
 * @property {number} height
 * @property {(brush: Brush) => void} paint
 * @property {(from: number, to: number) => string} describe what is in that short time
 * @property {(from: number, to: number) => Item | undefined} [spanAt] the one that a click selects
 * @property {Lane[]} [wakeups] whose arrows end in it
 */

/** By state. The style sheet has a colour of each name. */
const STATE_NAMES = ["", "running", "preempted", "waiting"];
const SPAN_ROWS_MAX = 16;

/** Stacks up, in each column of pixels, the share that each lane covers.
 * @param {Brush} brush @param {Lane[]} parts @param {number} height @returns {void} */
function paintShares({ context, width, from, step, colour }, parts, height) {
  const filled = new Float32Array(width);
  for (const lane of parts) {
    context.fillStyle = colour(STATE_NAMES[lane.state]);
    // Runs of equal columns are one rectangle.
    for (let x = 0, start = 0, top = 0, size = 0; x <= width; x++) {
      const share = x < width ? lane.sum(from + x * step, from + (x + 1) * step) / step : 0;
      const pixels =
        Math.min(share > 1e-6 ? Math.max(1, Math.round(share * height)) : 0, height - filled[x]) ||
        0;
      if (pixels !== size || filled[x] !== top) {
        if (size) context.fillRect(start, height - top - size, x - start, size);
        [start, top, size] = [x, filled[x], pixels];
      }
      filled[x] += pixels;
    }
  }
}

/** Calls `paint` for each item that is a pixel wide, and for one of those that share a pixel.
 * @param {Brush} brush @param {Lane} lane
 * @param {(index: number, left: number, width: number) => void} paint @returns {void} */
function paintItems({ width, from, step }, lane, paint) {
  for (let i = lane.firstAt(from); i < lane.count && lane.starts[i] < from + width * step;) {
    const left = Math.max(0, Math.floor((lane.starts[i] - from) / step));
    const right = clamp(Math.round((lane.end(i) - from) / step), left + 1, width);
    paint(i, left, right - left);
    i = Math.max(i + 1, lane.firstAt(from + right * step));
  }
}

/** @param {Brush} brush @param {string} text @param {number} left @param {number} width
 * @param {number} height @returns {void} */
function paintLabel({ context, colour }, text, left, width, height) {
  const room = Math.floor((width - 6) / context.measureText("m").width);
  if (room < 3) return;
  context.fillStyle = colour("ink");
  context.fillText(
    text.length > room ? `${text.slice(0, room - 1)}…` : text,
    left + 3,
    height / 2 + 0.5,
  );
}

/** @param {Item} item @returns {string} */
function describeTraced(item) {
  const { lane, index } = item;
  const shape = shapeOf(item);
  const length =
    lane.kind === "spans"
      ? `${formatTime(lane.durations[index])}${shape.unfinished ? ", unfinished" : ""}: `
      : "";
  const counters = shape.counters.map((name, i) => ` ${name}=${lane.value(index, i)}`);
  return `${length}${shape.name} ${textOf(item)}${counters.join("")}`;
}

/** @param {number} node @returns {string} */
function describeStack(node) {
  const names = [];
  for (; node && names.length < 12; node = nodes.parents[node])
    names.push(functions[nodes.functions[node]].bareName);
  return names.join(" < ");
}

/** @param {Lane[]} candidates @param {number} from @param {number} to
 * @returns {Item | undefined} the heaviest item of the lane that covers most */
function mainItem(candidates, from, to) {
  const lane = [...candidates].sort((a, b) => b.sum(from, to) - a.sum(from, to))[0];
  const index = lane ? lane.heaviest(from, to) : -1;
  return index < 0 ? undefined : { lane, index };
}

/** @param {Lane[]} states @returns {Row} */
function stateRow(states) {
  return {
    title: "state",
    height: 14,
    paint: (brush) => paintShares(brush, states, 14),
    describe(from, to) {
      const item = mainItem(states, from, to);
      return item
        ? `${STATE_NAMES[item.lane.state]} for ${formatTime(item.lane.durations[item.index])}`
        : "state not known";
    },
  };
}

/** A sample on the CPU is a mark at its moment, and one off it is a thin bar.
 * @param {Lane[]} samples @param {Lane[]} waits @param {number} height @returns {Row} */
function sampleRow(samples, waits, height) {
  return {
    title: "samples",
    height,
    paint(brush) {
      const { context, from, step } = brush;
      context.translate(0, height / 2 - 2);
      paintShares(brush, waits, 4);
      context.translate(0, 2 - height / 2);
      context.fillStyle = brush.colour("running");
      const isTime = shownMeasure().unit === "nanoseconds";
      for (const lane of samples) {
        paintItems(brush, lane, (_, left) => {
          const share = isTime ? lane.sum(from + left * step, from + (left + 1) * step) / step : 1;
          const size = clamp(Math.round(share * height), 2, height);
          context.fillRect(left, height - size, 1, size);
        });
      }
    },
    describe(from, to) {
      const item = mainItem(samples, from, to) ?? mainItem(waits, from, to);
      if (!item) return "no sample";
      const labels = (timeline.labels[item.lane.labels[item.index]] ?? [])
        .map(([key, value]) => ` ${key}=${value}`)
        .join("");
      return `sample of ${formatWeight(item.lane.weights[item.index])}${labels}: ${describeStack(item.lane.what[item.index])}`;
    },
  };
}

/** @param {Lane} lane @param {string} title @param {number} height
 * @param {(brush: Brush, what: number) => string} colourOf
 * @param {(item: Item) => string} labelOf @param {(item: Item) => string} describe @returns {Row} */
function itemRow(lane, title, height, colourOf, labelOf, describe) {
  return {
    title,
    height,
    paint: (brush) =>
      paintItems(brush, lane, (index, left, width) => {
        brush.context.fillStyle = colourOf(brush, lane.what[index]);
        // There is no room for a gap, and many short items must not look like one long item.
        brush.context.globalAlpha = width > 2 || left % 2 ? 1 : 0.6;
        brush.context.fillRect(left, 0, width > 2 ? width - 1 : width, height);
        brush.context.globalAlpha = 1;
        if (width > 24) paintLabel(brush, labelOf({ lane, index }), left, width, height);
      }),
    describe(from, to) {
      const item = mainItem([lane], from, to);
      return item ? describe(item) : "";
    },
  };
}

/** @param {Brush} brush @param {number} shape @returns {string} */
function spanColour(brush, shape) {
  const rank = spanRanks.get(timeline.shapes[shape].name) ?? 0;
  return `hsl(${[215, 28, 175, 330, 55, 255, 95, 5][rank % 8]} ${brush.colour("fill")})`;
}

/** @param {Item} span @returns {string} */
function spanLabel(span) {
  return `${shapeOf(span).name} ${textOf(span)}`;
}

/** @param {Lane} lane @returns {Row} */
function spanRow(lane) {
  const title = lane.hasLegs ? "begun here" : "spans";
  return {
    ...itemRow(lane, lane.level ? "" : title, 15, spanColour, spanLabel, describeTraced),
    spanAt: (from, to) => mainItem([lane], from, to),
  };
}

/** @param {Lane[]} spans of one sort, by level @returns {Row[]} */
function spanRows(spans) {
  const [most, others] = spans[0]?.hasLegs ? [LEG_ROWS_MAX, "more"] : [SPAN_ROWS_MAX, "deeper"];
  const rows = spans.slice(0, most).map(spanRow);
  if (spans.length > most) rows[most - 1].title = `and ${spans.length - most} ${others}`;
  return rows;
}

/** @param {Lane} lane @returns {Row} */
function callRow(lane) {
  /** @type {(item: Item) => string} */
  const describe = (item) => `${formatTime(lane.durations[item.index])}: ${textOf(item)}`;
  return itemRow(
    lane,
    lane.level ? "" : "system calls",
    14,
    (brush) => brush.colour("call"),
    (item) => textOf(item),
    describe,
  );
}

/** A span tells how far a counter moved in it, and a tracepoint its total so far.
 * @param {Lane} lane @param {string} name @returns {CounterLane} */
function counterLane(lane, name) {
  const counter = new CounterLane(lane.thread, lane.count);
  const places = timeline.shapes.map((shape) => shape.counters.indexOf(name));
  for (let i = 0, time = 0, total = Infinity; i < lane.count; i++) {
    if (places[lane.what[i]] < 0) continue;
    const value = lane.value(i, places[lane.what[i]]);
    if (lane.kind === "spans") counter.add(lane.starts[i], lane.durations[i], value);
    else if (value >= total) counter.add(time, lane.starts[i] - time, value - total);
    time = lane.starts[i];
    total = value;
  }
  return counter;
}

/** Its rate, against the highest in view. @param {Lane} source @param {string} name @returns {Row} */
function counterRow(source, name) {
  const height = 12;
  /** @type {CounterLane | undefined} */
  let made;
  const lane = () => (made ??= counterLane(source, name));
  return {
    title: name,
    height,
    paint({ context, width, from, step, colour }) {
      const amounts = Array.from({ length: width }, (_, x) =>
        lane().sum(from + x * step, from + (x + 1) * step),
      );
      const most = isClock(name) ? step : Math.max(...amounts);
      context.fillStyle = colour("counter");
      amounts.forEach((amount, x) => {
        const size = clamp(Math.round((height * amount) / most), 1, height);
        if (amount) context.fillRect(x, height - size, 1, size);
      });
    },
    describe(from, to) {
      const index = lane().heaviest(from, to);
      if (index < 0) return `${name} was not read here`;
      return `${name}: ${formatCounter(name, lane().weight(index))} in ${formatTime(lane().durations[index])}`;
    },
  };
}

/** For each counter, from the outermost lane that has it. @param {Lane[]} traced @returns {Row[]} */
function counterRows(traced) {
  /** @type {Map<string, Row>} */
  const rows = new Map();
  for (const lane of traced.filter((other) => other.values.length)) {
    const seen = new Uint8Array(timeline.shapes.length);
    for (let i = 0; i < lane.count; i++) seen[lane.what[i]] = 1;
    for (const name of timeline.shapes.flatMap((shape, i) => (seen[i] ? shape.counters : []))) {
      if (!rows.has(name)) rows.set(name, counterRow(lane, name));
    }
  }
  return [...rows.values()];
}

/** @param {Loss[]} losses @returns {Row} */
function lossRow(losses) {
  return {
    title: "lost",
    height: 10,
    paint({ context, from, step, colour }) {
      context.fillStyle = colour("loss");
      for (const loss of losses)
        context.fillRect(Math.round((loss.time - from) / step) - 2, 0, 3, 10);
    },
    describe(from, to) {
      const near = losses.filter(
        (loss) => loss.time >= 2 * from - to && loss.time <= 2 * to - from,
      );
      const alike = near.filter((loss) => loss.cause === near[0].cause);
      const count = alike.reduce((sum, loss) => sum + loss.count, 0);
      return count
        ? `${formatCount(count)} ${near[0].what} lost before this, because ${near[0].cause}`
        : "";
    },
  };
}

/** @param {number} thread 0 for the losses of no one thread @returns {Row[]} */
function rowsOf(thread) {
  /** @type {Kind[]} */
  const kinds = ["states", "samples", "waits", "spans", "points", "calls", "wakeups"];
  const [states, samples, waits, spans, points, calls, wakeups] = kinds.map((kind) =>
    lanesOf(thread, kind).filter((lane) => !lane.unplaced && (!lane.sampled || isMeasured(lane))),
  );
  const losses = timeline.losses.filter((loss) => loss.thread === thread);
  return [
    ...(states.length ? [stateRow(states)] : []),
    ...(samples.length || waits.length ? [sampleRow(samples, waits, states.length ? 10 : 14)] : []),
    ...(wakeups.length ? [wakeupRow(wakeups)] : []),
    ...legRows(thread),
    ...spanRows(spans.filter((lane) => !lane.hasLegs)),
    ...spanRows(spans.filter((lane) => lane.hasLegs)),
    ...points.map((lane) =>
      itemRow(
        lane,
        "tracepoints",
        9,
        (brush) => brush.colour("faint"),
        () => "",
        describeTraced,
      ),
    ),
    ...calls.map(callRow),
    ...counterRows([...spans, ...points]),
    ...(losses.length ? [lossRow(losses)] : []),
  ];
}
