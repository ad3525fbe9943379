// A lane holds items of one thread and one kind, in order of time. No two of them overlap: those
// that would are in lanes of different levels.
"use strict";

/**
 * @typedef {"samples" | "waits" | "states" | "spans" | "points" | "calls" | "wakeups"} Kind
 *
 * @typedef {object} LaneData
 * @property {Kind} kind
 * @property {number} thread
 * @property {number} count
 * @property {number} [level] for spans, the depth
 * @property {number} [state] of samples, waits and states; of wake-ups, their cause
 * @property {boolean} [hasLegs] its spans were begun on its thread, and may have gone on to others
 * @property {number} [measure] of samples and waits
 * @property {boolean} [unplaced] its samples are of time that was spent at some moment before
 *   theirs, and so belong to no span
 * @property {boolean} [borrowsStacks] its waits have the stacks of earlier samples
 * @property {number} [leastWeight] a lighter sample stands for this much, since others like it were
 *   thinned out
 */

/** The states of a thread. */
const RUNNING = 1;
const PREEMPTED = 2;
const BLOCKED = 3;

class Lane {
  /** @param {LaneData} lane */
  constructor(lane) {
    const { kind, count } = lane;
    this.kind = kind;
    this.thread = lane.thread;
    this.count = count;
    this.level = lane.level ?? 0;
    this.state = lane.state ?? 0;
    this.measure = lane.measure ?? -1;
    this.unplaced = lane.unplaced ?? false;
    this.borrowsStacks = lane.borrowsStacks ?? false;
    this.hasLegs = lane.hasLegs ?? false;
    this.leastWeight = lane.leastWeight ?? 0;
    this.sampled = kind === "samples" || kind === "waits";
    this.traced = kind === "spans" || kind === "points";

    this.starts = new Float64Array(count);
    this.durations = new Float64Array(count);
    /** A short wait weighs more than it lasts, since it stands for those that no tick saw. */
    this.weights = this.sampled ? new Float64Array(count) : this.durations;
    /** A node of the call tree, a shape, a system call's name or the thread that ended a wait. */
    this.what = new Uint32Array(count);
    /** A sample's set of labels. */
    this.labels = new Uint32Array(this.sampled ? count : 0);
    /** The further numbers that some items have, and where those of each item begin.
     * @type {number[]} */
    this.values = [];
    this.firstValues = new Uint32Array(this.traced || this.borrowsStacks ? count : 0);
    /** Of its first item, among the texts. */
    this.firstLine = 0;
    /** @type {Float64Array | undefined} the weight of all the items before each */
    this.sums = undefined;
  }

  /** @param {number} i @returns {number} */
  end(i) {
    return this.starts[i] + this.durations[i];
  }

  /** @param {number} i @returns {number} */
  weight(i) {
    return Math.max(this.weights[i], this.leastWeight);
  }

  /** @param {number} i @param {number} which of its further numbers @returns {number} */
  value(i, which) {
    return this.values[this.firstValues[i] + which];
  }

  /** The first item that starts at `time` or later. @param {number} time @returns {number} */
  firstFrom(time) {
    let low = 0;
    for (let high = this.count; low < high;) {
      const middle = (low + high) >>> 1;
      if (this.starts[middle] < time) low = middle + 1;
      else high = middle;
    }
    return low;
  }

  /** The same, or the one that `time` is in. @param {number} time @returns {number} */
  firstAt(time) {
    const i = this.firstFrom(time);
    return i && this.end(i - 1) > time ? i - 1 : i;
  }

  /** The part of an item's weight that lies in a range which it meets.
   * @param {number} i @param {number} from @param {number} to @returns {number} */
  weightWithin(i, from, to) {
    const length = this.durations[i];
    if (!length) return this.weight(i);
    return (this.weight(i) * (Math.min(to, this.end(i)) - Math.max(from, this.starts[i]))) / length;
  }

  /** The weight of all that lies in a range, in logarithmic time.
   * @param {number} from @param {number} to @returns {number} */
  sum(from, to) {
    if (!this.sums) {
      this.sums = new Float64Array(this.count + 1);
      for (let i = 0; i < this.count; i++) this.sums[i + 1] = this.sums[i] + this.weight(i);
    }
    const first = this.firstAt(from);
    const last = this.firstFrom(to) - 1;
    if (last < first) return 0;
    const head = this.weightWithin(first, from, to);
    if (last === first) return head;
    return head + this.sums[last] - this.sums[first + 1] + this.weightWithin(last, from, to);
  }

  /** The heaviest item in a range, or -1. But for samples, that is the longest.
   * @param {number} from @param {number} to @returns {number} */
  heaviest(from, to) {
    let best = -1;
    for (let i = this.firstAt(from); i < this.count && this.starts[i] < to; i++) {
      if (best < 0 || this.weights[i] > this.weights[best]) best = i;
    }
    return best;
  }
}

/** How far a counter moved in stretches of time, as a lane whose weights are those amounts. */
class CounterLane extends Lane {
  /** @param {number} thread @param {number} room */
  constructor(thread, room) {
    super({ kind: "states", thread, count: room });
    this.count = 0;
    this.weights = new Float64Array(room);
  }

  /** @param {number} start @param {number} duration @param {number} amount @returns {void} */
  add(start, duration, amount) {
    this.starts[this.count] = start;
    this.durations[this.count] = duration;
    this.weights[this.count++] = amount;
  }
}
