// One thread's items of one kind and level, in order of time. No two overlap.
"use strict";

/** @typedef {"samples" | "waits" | "states" | "spans" | "points" | "calls"} Kind */

/** The levels of states and of waits. */
const UNPLACED = 0; // samples of time that was spent at some moment before theirs
const RUNNING = 1;
const PREEMPTED = 2;
const BLOCKED = 3;

class Lane {
  /** @param {Kind} kind @param {number} thread @param {number} level @param {number} count */
  constructor(kind, thread, level, count) {
    this.kind = kind;
    this.thread = thread;
    this.level = level;
    this.count = count;
    this.starts = new Float64Array(count);
    /** A sample's is its weight, and it takes no time. */
    this.durations = new Float64Array(count);
    /** A short wait weighs more than it lasts, since it stands for those that no tick saw. */
    this.weights = kind === "waits" ? new Float64Array(count) : this.durations;
    /** A node, a shape or a call's name. */
    this.what = new Uint32Array(count);
    /** A set of labels, or where in `values` the item's counters are. */
    this.more = new Uint32Array(kind === "states" || kind === "calls" ? 0 : count);
    /** @type {number[]} */
    this.values = [];
    /** Of its first item, among the texts. */
    this.firstLine = 0;
    /** An item with a smaller duration stands for this much, since others were thinned out. */
    this.leastWeight = 0;
    /** @type {Float64Array | undefined} of the items before each */
    this.sums = undefined;
  }

  /** Whether its samples count in shares of time, but in no span and at no moment.
   * @returns {boolean} */
  isUnplaced() {
    return (this.kind === "samples" || this.kind === "waits") && this.level === UNPLACED;
  }

  /** @param {number} i @returns {number} */
  end(i) {
    return this.kind === "samples" ? this.starts[i] : this.starts[i] + this.durations[i];
  }

  /** @param {number} i @returns {number} */
  weight(i) {
    return Math.max(this.weights[i], this.leastWeight);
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
    const length = this.end(i) - this.starts[i];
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

  /** The longest item in a range, or -1.
   * @param {number} from @param {number} to @returns {number} */
  longest(from, to) {
    let best = -1;
    for (let i = this.firstAt(from); i < this.count && this.starts[i] < to; i++) {
      if (best < 0 || this.durations[i] > this.durations[best]) best = i;
    }
    return best;
  }
}

/** How far a counter moved in stretches of time, as a lane whose weights are those amounts. */
class CounterLane extends Lane {
  /** @param {number} thread @param {number} room */
  constructor(thread, room) {
    super("states", thread, 0, room);
    this.count = 0;
    this.amounts = new Float64Array(room);
  }

  /** @param {number} start @param {number} duration @param {number} amount @returns {void} */
  add(start, duration, amount) {
    this.starts[this.count] = start;
    this.durations[this.count] = duration;
    this.amounts[this.count++] = amount;
  }

  /** @param {number} i @returns {number} */
  weight(i) {
    return this.amounts[i];
  }
}
