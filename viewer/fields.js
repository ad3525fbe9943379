// Searching the fields of spans and the labels of samples, which are lines like `id=7 path="/cart"`.
"use strict";

const QUOTED = String.raw`"(?:[^"\\]|\\.)*"`;
const KEY = String.raw`[^\s,="?&]+`;
/** A `key=value` in a search. The value lasts until the next key, so it needs no quotation marks. */
const TERM = new RegExp(
  String.raw`(?:^|[\s,]+)(${KEY})\s*=(\s*${QUOTED}|.*?)(?=[\s,]+${KEY}\s*=|[\s,]*$)`,
  "g",
);

/** A regular expression for this text, whether or not a line has it in a string, with escapes.
 * @param {string} text @returns {string} */
function literalPattern(text) {
  return text.replace(/\W/g, (c) => (c === '"' || c === "\\" ? `\\\\?\\${c}` : `\\${c}`));
}

/** A regular expression for a whole value. @param {string} typed @returns {string} */
function valuePattern(typed) {
  const parts = (typed.trim() || "*").replace(/^"|"$/g, "").split(/\*+/).map(literalPattern);
  return `"${parts.join(String.raw`(?:[^"\\]|\\.)*`)}"|${parts.join('[^ "]*')}`;
}

/** A test of lines. Each key that the search names must have one of the values given for it, in
 * which * stands for any text. What comes before the first key may be anywhere in the line.
 * @param {string} search @returns {(line: string) => boolean} */
function fieldTest(search) {
  /** @type {Map<string, string[]>} */
  const values = new Map();
  for (const [, typed, value] of search.matchAll(TERM)) {
    const key = typed.toLowerCase();
    values.set(key, [...(values.get(key) ?? []), valuePattern(value)]);
  }
  // A key is at the start or after a space, and not inside another field's string.
  const patterns = [...values].map(
    ([key, wanted]) =>
      `^(?:(?:[^"]|${QUOTED})*? )??${literalPattern(key)}=(?:${wanted.join("|")})(?: |$)`,
  );
  const text = search.replace(TERM, "").trim();
  if (text) patterns.push(literalPattern(text));
  const tests = patterns.map((pattern) => new RegExp(pattern, "i"));
  return (line) => tests.every((test) => test.test(line));
}
