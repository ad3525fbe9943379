// Makes a function, runs it and has it collected, again and again, so that V8 reuses its addresses.
// made_N is only ever called by caller_M, where M is N modulo 7. Needs --expose-gc.
const {existsSync} = require("fs");

const callers = [0, 1, 2, 3, 4, 5, 6].map(m => eval(`(function caller_${m}(f) { return f(3); })`));

function round(n) {
  const made = (0, eval)(
    `(function made_${n}(x) { for (let i = 0; i < 2e4; i++) x = Math.imul(x, x) ^ i; return x; })`);
  for (const end = performance.now() + 2 + n % 5 * 10; performance.now() < end; )
    callers[n % 7](made);
}

for (let n = 1000; !existsSync("stop"); n++) {
  round(n);
  gc();
}
