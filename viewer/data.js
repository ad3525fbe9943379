// What src/output/html*.c put in the page: a description in JSON, and three blocks that are deflated
// and in base64.
//
// "numbers" holds integers of seven bits to a byte, the lowest first. Each node of the call tree has
// its function and the distance back to its parent. In a comparison each node's old weight follows,
// then each one's new. In a timeline each lane's items follow: the distance from the previous start,
// the duration and `what`; a sample's or a wait's weight and labels; and these further numbers:
//
//   a borrowed stack   when it was taken, and the node of the same wait without it
//   a traced event     its counters, then the line of its breakdown if it has one
//   a span with legs   then their number, and each one's kind, thread, start in the span and duration
//
// "texts" holds a line for each span, tracepoint and system call, in the same order.
// "breakdowns" holds lines of JSON, which breakdown.js describes.
"use strict";

/**
 * @typedef {object} Data
 * @property {string} title
 * @property {string[]} summary sentences, with a "!" before each warning
 * @property {{label: string, value: number, unit: string, worrying: boolean}[]} [figures]
 * @property {Measure[]} measures
 * @property {number} measure the place of the one to show at first
 * @property {[string, string, boolean, string?, string?][]} functions as in `functions` below
 * @property {number} nodes
 * @property {TimelineData} [timeline]
 * @property {Comparison} [comparison]
 * @property {Code} [code]
 *
 * @typedef {object} Measure what the weights of samples mean
 * @property {string} name
 * @property {string} unit as formatAmount() takes it
 * @property {number} id by which lanes name it
 * @property {number[]} includes the measures whose samples count for it
 *
 * @typedef {object} TimelineData times are in nanoseconds from the recording's start
 * @property {number} from
 * @property {number} to
 * @property {{name: string, id: number}[]} processes
 * @property {Thread[]} threads
 * @property {LaneData[]} lanes
 * @property {Shape[]} shapes
 * @property {{name: string, count: number, typical?: Typical}[]} spanNames by total time
 * @property {string[]} callNames
 * @property {[string, string][][]} labels each set, as keys and values
 * @property {Loss[]} losses
 * @property {number} lossCount
 * @property {ValueTrack[]} values
 * @property {Thinning[]} thinned
 * @property {Sources} sources
 *
 * @typedef {object} Thread one that was renamed has an entry for each name
 * @property {string} name
 * @property {number} id
 * @property {number} process
 * @property {number} first its first entry
 *
 * @typedef {object} Sources what was recorded
 * @property {number} [cpuMeasure] the measure of the samples of CPU time
 * @property {number} [waitMeasure] that of the sampled waits
 * @property {number} period the CPU time that a sample stands for
 * @property {boolean} switches
 * @property {"none" | "some" | "all"} calls
 *
 * @typedef {object} Shape what spans or tracepoints of one sort have in common
 * @property {string} name
 * @property {string[]} counters
 * @property {boolean} inexact of the counters
 * @property {boolean} unfinished
 * @property {boolean} examined it has a breakdown
 *
 * @typedef {{kind: Kind | "flows", measure: number, seen: number, kept: number, threshold: number}} Thinning
 * @typedef {{time: number, thread: number, count: number, what: string, cause: string}} Loss
 * @typedef {{lane: Lane, index: number}} Item
 * @typedef {{span: Item, thread: number, from: number, to: number}} Leg a span's time on one thread
 */

/** @type {Data} */
const data = JSON.parse(element("data").textContent ?? "");
/** Only for the code that shows one. */
const timeline = /** @type {TimelineData} */ (data.timeline);

/** A short name is the terminal's, with `<...>` for deep template arguments. A bare name has none. */
const functions = data.functions.map(([name, module, inlined, shortName, bareName]) => ({
  name,
  module,
  inlined,
  shortName: shortName ?? name,
  bareName: bareName ?? name,
}));

/** Each node comes after its parent, and node 0 is the root. */
const nodes = { functions: new Uint32Array(data.nodes), parents: new Uint32Array(data.nodes) };
/** In a comparison, the old and the new weight of each node's own samples. @type {Float64Array[]} */
const compared = [];
/** @type {Lane[]} */
const lanes = [];
/** @type {Map<number, Lane[]>} */
const lanesOfThread = new Map();

/** The measure that the menu has chosen. @returns {Measure} */
function shownMeasure() {
  const { value } = control("measure");
  return data.measures.find(({ name }) => name === value) ?? data.measures[data.measure];
}

/** @param {Lane} lane @returns {boolean} whether it has samples or waits of the shown measure */
function isMeasured(lane) {
  return shownMeasure().includes.includes(lane.measure);
}

/** @param {number} weight @returns {string} */
function formatWeight(weight) {
  return formatAmount(weight, shownMeasure().unit);
}

/** @param {number} thread @returns {string} */
function threadName(thread) {
  return `${timeline.threads[thread].name} (${timeline.threads[thread].id})`;
}

/** @param {Item} item a span or a tracepoint @returns {Shape} */
function shapeOf({ lane, index }) {
  return timeline.shapes[lane.what[index]];
}

const LEG_NUMBERS = 4;
const LEG_ON_THREAD = 0;

/** Most spans have one, which is all of them. @param {Item} span @returns {Leg[]} */
function legsOf(span) {
  const { lane, index } = span;
  const start = lane.starts[index];
  if (!lane.hasLegs) return [{ span, thread: lane.thread, from: start, to: lane.end(index) }];
  const legs = [];
  let at = lane.firstValues[index] + Number(shapeOf(span).examined);
  for (let left = lane.values[at++]; left; left--, at += LEG_NUMBERS) {
    const [kind, thread, offset, duration] = lane.values.slice(at, at + LEG_NUMBERS);
    if (kind === LEG_ON_THREAD)
      legs.push({ span, thread, from: start + offset, to: start + offset + duration });
  }
  return legs;
}

/** @param {number} thread @param {Kind} kind @returns {Lane[]} */
function lanesOf(thread, kind) {
  return (lanesOfThread.get(thread) ?? []).filter((lane) => lane.kind === kind);
}

/** @param {string} text @returns {Uint8Array<ArrayBuffer>} */
function fromBase64(text) {
  if ("fromBase64" in Uint8Array) return /** @type {any} */ (Uint8Array).fromBase64(text);
  const binary = atob(text);
  const bytes = new Uint8Array(binary.length);
  for (let i = 0; i < bytes.length; i++) bytes[i] = binary.charCodeAt(i);
  return bytes;
}

/** @param {string} id @returns {Promise<Uint8Array>} */
async function unpack(id) {
  const packed = fromBase64(element(id).textContent ?? "");
  element(id).remove();
  // In pieces, between which the page can answer.
  const piece = 1 << 19;
  let at = 0;
  const source = new ReadableStream({
    pull: (stream) =>
      at < packed.length ? stream.enqueue(packed.subarray(at, (at += piece))) : stream.close(),
  });
  const parts = [];
  const reader = source.pipeThrough(new DecompressionStream("deflate")).getReader();
  for (let next; !(next = await reader.read()).done; await yieldToBrowser()) parts.push(next.value);
  const bytes = new Uint8Array(parts.reduce((size, part) => size + part.length, 0));
  parts.reduce((offset, part) => (bytes.set(part, offset), offset + part.length), 0);
  return bytes;
}

let lastYield = 0;

/** Lets the browser draw and take input, if it has waited long. @returns {Promise<void>} */
async function yieldToBrowser() {
  if (performance.now() - lastYield < 50) return;
  // Timers are throttled in a tab that is not in front, and messages are not.
  const channel = new MessageChannel();
  await new Promise((resolve) => {
    channel.port1.onmessage = resolve;
    channel.port2.postMessage(null);
  });
  lastYield = performance.now();
}

class NumberReader {
  /** @param {Uint8Array} bytes */
  constructor(bytes) {
    this.bytes = bytes;
    this.at = 0;
  }

  /** @returns {number} */
  next() {
    let value = 0;
    for (let scale = 1; ; scale *= 128) {
      const byte = this.bytes[this.at++];
      value += (byte & 127) * scale;
      if (!(byte & 128)) return value;
    }
  }
}

/** @param {NumberReader} numbers @param {Lane} lane @returns {void} */
function readLane(numbers, lane) {
  for (let i = 0, start = 0; i < lane.count; i++) {
    lane.starts[i] = start += numbers.next();
    lane.durations[i] = numbers.next();
    lane.what[i] = numbers.next();
    if (lane.sampled) {
      lane.weights[i] = numbers.next();
      lane.labels[i] = numbers.next();
    }
    if (!lane.traced && !lane.borrowsStacks) continue;
    const shape = timeline.shapes[lane.what[i]];
    const count = lane.traced ? shape.counters.length + Number(shape.examined) : 2;
    lane.firstValues[i] = lane.values.length;
    for (let left = count; left; left--) lane.values.push(numbers.next());
    if (!lane.hasLegs) continue;
    const legs = numbers.next();
    lane.values.push(legs);
    for (let left = legs * LEG_NUMBERS; left; left--) lane.values.push(numbers.next());
  }
}

/** @returns {Promise<void>} */
async function loadNumbers() {
  const numbers = new NumberReader(await unpack("numbers"));
  for (let node = 0; node < data.nodes; node++) {
    nodes.functions[node] = numbers.next();
    nodes.parents[node] = node - numbers.next();
  }
  while (data.comparison && compared.length < 2) {
    compared.push(new Float64Array(data.nodes).map(() => numbers.next()));
  }
  let line = 0;
  for (const described of data.timeline?.lanes ?? []) {
    const lane = new Lane(described);
    readLane(numbers, lane);
    lane.firstLine = line;
    if (lane.traced || lane.kind === "calls") line += lane.count;
    lanes.push(lane);
    lanesOfThread.set(lane.thread, [...(lanesOfThread.get(lane.thread) ?? []), lane]);
    await yieldToBrowser();
  }
}

/** A block of text, of which only the lines that are asked for are decoded. */
class Lines {
  constructor() {
    /** @type {Uint8Array} */
    this.bytes = new Uint8Array();
    /** Where each line starts, and where the last one ends. */
    this.starts = new Uint32Array(1);
    this.decoder = new TextDecoder();
  }

  /** @param {string} id @returns {Promise<void>} */
  async load(id) {
    const bytes = (this.bytes = await unpack(id));
    const NEWLINE = 10;
    let count = 0;
    for (let at = 0; at < bytes.length; at++) if (bytes[at] === NEWLINE) count++;
    const starts = (this.starts = new Uint32Array(count + 1));
    for (let at = 0, line = 1; at < bytes.length; at++)
      if (bytes[at] === NEWLINE) starts[line++] = at + 1;
  }

  /** @param {number} first @param {number} [end] @returns {string} without the last line's end */
  text(first, end = first + 1) {
    return this.decoder.decode(this.bytes.subarray(this.starts[first], this.starts[end] - 1));
  }

  /** Which of some lines pass a test.
   * @param {number} first @param {number} count @param {(line: string) => boolean} test
   * @returns {Uint8Array} */
  search(first, count, test) {
    // Decoding line by line is slow, and all at once may not fit in a string.
    const AT_ONCE = 4096;
    const found = new Uint8Array(count);
    for (let done = 0; done < count; done += AT_ONCE) {
      const lines = this.text(first + done, first + Math.min(done + AT_ONCE, count)).split("\n");
      for (let i = 0; i < lines.length; i++) if (test(lines[i])) found[done + i] = 1;
    }
    return found;
  }
}

const texts = new Lines();
const breakdowns = new Lines();

/** A traced event's fields, or a system call with its arguments.
 * @param {Item} item @returns {string} */
function textOf({ lane, index }) {
  return texts.text(lane.firstLine + index);
}
