// Elements and figures. Names reach the page only as text nodes, and the canvas only by fillText.
"use strict";

/** @param {string} id @returns {HTMLElement} */
function element(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

/** An input, a select or a button. @param {string} id @returns {HTMLInputElement} */
function control(id) {
  return /** @type {HTMLInputElement} */ (element(id));
}

/** @param {string} tag @param {string} classes @param {...(string | Node)} children
 * @returns {HTMLElement} */
function make(tag, classes, ...children) {
  const made = document.createElement(tag);
  if (classes) made.className = classes;
  made.append(...children);
  return made;
}

/** @param {string} classes @param {string} text @param {() => void} action
 * @returns {HTMLElement} */
function makeButton(classes, text, action) {
  const button = make("button", classes, text);
  button.addEventListener("click", action);
  return button;
}

/** A chip shows a filter, and a click on it removes that.
 * @param {string} text @param {() => void} remove @returns {HTMLElement} */
function makeChip(text, remove) {
  const chip = makeButton("chip", text, remove);
  chip.title = `Remove the filter: ${text}`;
  return chip;
}

/** The bottom line says what is under the pointer or has the focus. @param {string} text @returns {void} */
function showDetail(text) {
  element("detail").textContent = text;
}

/** @param {number} count @returns {string} */
function formatCount(count) {
  return count.toLocaleString("en", { maximumFractionDigits: count < 100 ? 1 : 0 });
}

/** @param {number} nanoseconds @returns {string} */
function formatTime(nanoseconds) {
  let value = nanoseconds;
  let unit = 0;
  for (; value >= 999.5 && unit < 3; unit++) value /= 1000;
  const digits = !unit || value >= 99.95 ? 0 : value >= 9.995 ? 1 : 2;
  return nanoseconds ? `${value.toFixed(digits)} ${["ns", "µs", "ms", "s"][unit]}` : "0";
}

/** @param {number} bytes @returns {string} */
function formatBytes(bytes) {
  let value = bytes;
  let unit = 0;
  for (; value >= 1023.5 && unit < 4; unit++) value /= 1024;
  const digits = !unit || value >= 99.95 ? 0 : value >= 9.995 ? 1 : 2;
  return `${value.toFixed(digits)} ${["B", "KiB", "MiB", "GiB", "TiB"][unit]}`;
}

/** @param {number} amount
 * @param {string} unit "nanoseconds", "bytes", "count", or the name of whatever is counted
 * @returns {string} */
function formatAmount(amount, unit) {
  if (unit === "nanoseconds") return formatTime(amount);
  if (unit === "bytes") return formatBytes(amount);
  return formatCount(amount) + (unit === "count" ? "" : ` ${unit}`);
}

/** @param {string} name of a counter @returns {boolean} */
function isClock(name) {
  return /^(task|cpu)-clock$/i.test(name);
}

/** @param {string} name @param {number} value @returns {string} */
function formatCounter(name, value) {
  return isClock(name) ? formatTime(value) : formatCount(value);
}

/** A moment, with the digits that tell apart two which are `step` from each other.
 * @param {number} nanoseconds @param {number} step @returns {string} */
function formatMoment(nanoseconds, step) {
  const digits = clamp(Math.ceil(9 - Math.log10(step) - 1e-9), 0, 9);
  return `${(nanoseconds / 1e9).toFixed(digits)} s`;
}

/** @param {number} part @param {number} whole @returns {string} */
function formatShare(part, whole) {
  return `${(whole ? (100 * part) / whole : 0).toFixed(1)} %`;
}

/** @param {number} before @param {number} after @returns {string} */
function formatChange(before, after) {
  if (!before) return after ? "new" : "";
  return `${after >= before ? "+" : "−"}${Math.abs((100 * (after - before)) / before).toFixed(0)} %`;
}

/** @param {number} value @param {number} least @param {number} most @returns {number} */
function clamp(value, least, most) {
  return Math.max(least, Math.min(most, value));
}

/** @param {Float64Array | Uint32Array | number[]} values @returns {number} */
function sumOf(values) {
  let sum = 0;
  for (let i = 0; i < values.length; i++) sum += values[i];
  return sum;
}

/** @param {string} text @returns {number} */
function hash(text) {
  let value = 0;
  for (let i = 0; i < text.length; i++) value = (value * 31 + text.charCodeAt(i)) >>> 0;
  return value;
}

/** Keys are named in lower case. Those typed into a field, or with a modifier, are left alone.
 * @param {HTMLElement} target @param {Record<string, () => void>} actions @returns {void} */
function bindKeys(target, actions) {
  target.addEventListener("keydown", (event) => {
    const action = actions[event.key.toLowerCase()];
    const typing = /** @type {Element} */ (event.target).closest("input, select, dialog");
    if (!action || typing || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    action();
  });
}
