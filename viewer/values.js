// The tracks of values, such as a queue's depth or the size of the heap.
"use strict";

/**
 * @typedef {object} ValueTrack each amount holds from its time until the next
 * @property {number} pid
 * @property {string} name
 * @property {string} unit
 * @property {number[]} times
 * @property {number[]} amounts
 */

const VALUE_HEIGHT = 26;

/** @param {ValueTrack} track @param {number} time @returns {number} how many come up to then */
function valuesUntil({ times }, time) {
  let low = 0;
  for (let high = times.length; low < high;) {
    const middle = (low + high) >>> 1;
    if (times[middle] <= time) low = middle + 1;
    else high = middle;
  }
  return low;
}

/** @param {ValueTrack} track @param {number} from @param {number} to
 * @returns {{least: number, most: number}} infinities if there was no value yet */
function valueRange(track, from, to) {
  let [least, most] = [Infinity, -Infinity];
  const end = valuesUntil(track, to);
  for (let i = Math.max(0, valuesUntil(track, from) - 1); i < end; i++) {
    least = Math.min(least, track.amounts[i]);
    most = Math.max(most, track.amounts[i]);
  }
  return { least, most };
}

/** @param {ValueTrack} track @param {number} amount @returns {string} */
function formatValue({ unit }, amount) {
  return unit === "count" || amount < 0 ? String(amount) : formatAmount(amount, unit);
}

/** Bars from zero. @param {ValueTrack} track @param {ValueTrack[]} alike which share its scale
 * @returns {Row} */
function valueRow(track, alike) {
  const ranges = alike.map((other) => valueRange(other, 0, Infinity));
  const bottom = Math.min(0, ...ranges.map(({ least }) => least));
  const top = Math.max(0, ...ranges.map(({ most }) => most));
  const heightOf = (/** @type {number} */ amount) =>
    Math.round((VALUE_HEIGHT - 1) * ((amount - bottom) / (top - bottom || 1)));
  const highest = `highest ${formatValue(track, ranges[alike.indexOf(track)].most)}`;
  return {
    title: track.name,
    height: VALUE_HEIGHT,
    paint(brush) {
      const { context, width, from, step } = brush;
      context.fillStyle = brush.colour("counter");
      for (let x = 0; x < width; x++) {
        const { least, most } = valueRange(track, from + x * step, from + (x + 1) * step);
        if (least > most) continue;
        const [low, high] = [Math.min(least, 0), Math.max(most, 0)].map(heightOf);
        context.fillRect(x, VALUE_HEIGHT - 1 - high, 1, high - low + 1);
      }
      paintLabel(brush, highest, 0, width, 12);
    },
    describe(from, to) {
      const { least, most } = valueRange(track, from, to);
      if (least > most) return `${track.name} is not known yet`;
      const amounts = least < most ? [least, most] : [most];
      return `${track.name}: ${amounts.map((amount) => formatValue(track, amount)).join(" to ")}`;
    },
  };
}

/** Amounts of bytes or of time can be compared at a glance. @param {number} pid @returns {Row[]} */
function valueRows(pid) {
  const own = timeline.values.filter((track) => track.pid === pid);
  return own.map((track) =>
    valueRow(
      track,
      track.unit === "count" ? [track] : own.filter(({ unit }) => unit === track.unit),
    ),
  );
}
