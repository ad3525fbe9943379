// What src/output/html.c and html_diff.c put in the page: a description in JSON, and two blocks
// that are deflated and in base64.
//
// "numbers" holds integers of seven bits to a byte, the lowest first. Each node of the call tree has
// its function and the distance back to its parent. In a comparison each node's old weight follows,
// then each one's new. In a timeline each lane's items follow: the distance from the previous start,
// the duration and `what`; then a sample's labels, or a traced event's counters. A wait has its
// weight in place of the duration, which comes last.
//
// "texts" holds a line for each span, tracepoint and system call, in the same order.
"use strict";

/**
 * @typedef {object} Data
 * @property {string} title
 * @property {string[]} summary
 * @property {string} unit
 * @property {[string, string, boolean][]} functions name, module, and whether it is only inlined
 * @property {number} nodes
 * @property {TimelineData} [timeline]
 * @property {Comparison} [comparison]
 *
 * @typedef {object} TimelineData times are in nanoseconds from the recording's start
 * @property {number} from
 * @property {number} to
 * @property {[string, number][]} threads name and ID
 * @property {[Kind, number, number, number][]} lanes kind, thread, level and count
 * @property {Shape[]} shapes
 * @property {[string, number, number][]} spanNames with their count and median
 * @property {string[]} callNames
 * @property {string[][]} labels each set, as "key=value"
 * @property {Loss[]} losses
 * @property {number} lossCount
 * @property {Partial<Record<Kind, {seen: number, kept: number, threshold: number}>>} thinned
 * @property {{period: number, switches: boolean, wall: boolean, calls: string}} sources
 *
 * @typedef {{name: string, counters: string[], inexact: boolean, unfinished: boolean}} Shape
 * @typedef {{time: number, thread: number, count: number, what: string, cause: string}} Loss
 * @typedef {{lane: Lane, index: number}} Item
 */

/** @type {Data} */
const data = JSON.parse(element("data").textContent ?? "");
/** Only for the code that shows one. */
const timeline = /** @type {TimelineData} */ (data.timeline);
const isTime = data.unit === "nanoseconds";

/** Each node comes after its parent, and node 0 is the root. */
const nodes = { functions: new Uint32Array(data.nodes), parents: new Uint32Array(data.nodes) };
/** In a comparison, the old and the new weight of each node's own samples. @type {Float64Array[]} */
const compared = [];
/** @type {Lane[]} */
const lanes = [];
/** @type {Map<number, Lane[]>} */
const lanesOfThread = new Map();

/** @param {number} weight @returns {string} */
function formatWeight(weight) {
  return isTime ? formatTime(weight) : `${formatCount(weight)} ${data.unit}`;
}

/** @param {number} thread @returns {string} */
function threadName(thread) {
  return `${timeline.threads[thread][0]} (${timeline.threads[thread][1]})`;
}

/** @param {number} thread @param {Kind} kind @returns {Lane[]} by level */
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
  for (let next; !(next = await reader.read()).done; await breathe()) parts.push(next.value);
  const bytes = new Uint8Array(parts.reduce((size, part) => size + part.length, 0));
  parts.reduce((offset, part) => (bytes.set(part, offset), offset + part.length), 0);
  return bytes;
}

let lastBreath = 0;

/** Lets the browser draw and take input, if it has waited long. @returns {Promise<void>} */
async function breathe() {
  if (performance.now() - lastBreath < 50) return;
  // Timers are throttled in a tab that is not in front, and messages are not.
  const channel = new MessageChannel();
  await new Promise((resolve) => {
    channel.port1.onmessage = resolve;
    channel.port2.postMessage(null);
  });
  lastBreath = performance.now();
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
  const labelled = lane.kind === "samples" || lane.kind === "waits";
  const traced = lane.kind === "spans" || lane.kind === "points";
  for (let i = 0, start = 0; i < lane.count; i++) {
    lane.starts[i] = start += numbers.next();
    lane.durations[i] = numbers.next();
    lane.what[i] = numbers.next();
    if (labelled) lane.more[i] = numbers.next();
    if (lane.kind === "waits") {
      lane.weights[i] = lane.durations[i];
      lane.durations[i] = numbers.next();
    }
    if (!traced) continue;
    lane.more[i] = lane.values.length;
    for (let left = timeline.shapes[lane.what[i]].counters.length; left; left--) {
      lane.values.push(numbers.next());
    }
  }
  if (labelled) lane.leastWeight = timeline.thinned[lane.kind]?.threshold ?? 0;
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
  for (const [kind, thread, level, count] of data.timeline?.lanes ?? []) {
    const lane = new Lane(kind, thread, level, count);
    readLane(numbers, lane);
    lane.firstLine = line;
    if (kind === "spans" || kind === "points" || kind === "calls") line += count;
    lanes.push(lane);
    lanesOfThread.set(thread, [...(lanesOfThread.get(thread) ?? []), lane]);
    await breathe();
  }
}

/** The fields of traced events and the arguments of system calls. */
const texts = {
  /** @type {Uint8Array} */
  bytes: new Uint8Array(),
  /** Where each line starts, and where the last one ends. */
  starts: new Uint32Array(1),
  decoder: new TextDecoder(),

  /** @returns {Promise<void>} */
  async load() {
    const bytes = (this.bytes = await unpack("texts"));
    const last = lanes.at(-1);
    const starts = (this.starts = new Uint32Array(last ? last.firstLine + last.count + 1 : 1));
    for (let at = 0, line = 1; at < bytes.length; at++)
      if (bytes[at] === 10) starts[line++] = at + 1;
  },

  /** @param {Item} item @returns {string} */
  of({ lane, index }) {
    const line = lane.firstLine + index;
    return this.decoder.decode(this.bytes.subarray(this.starts[line], this.starts[line + 1] - 1));
  },

  /** Which lines hold the text, in any case of its ASCII letters.
   * @param {string} text @returns {Uint8Array} */
  search(text) {
    const folded = Uint8Array.from({ length: 256 }, (_, c) => (c >= 65 && c <= 90 ? c + 32 : c));
    const wanted = new TextEncoder().encode(text).map((c) => folded[c]);
    const { bytes } = this;
    const found = new Uint8Array(this.starts.length);
    for (let at = 0, line = 0; at < bytes.length; at++) {
      let same = 0;
      while (same < wanted.length && folded[bytes[at + same]] === wanted[same]) same++;
      if (same === wanted.length) found[line] = 1;
      if (bytes[at] === 10) line++;
    }
    return found;
  },
};
