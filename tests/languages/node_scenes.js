// Runs each scene in turn, until the working directory has a file called "stop". With "family" it
// also starts a worker, a child process and an ES module.
const fs = require("fs");
const crypto = require("crypto");
const threads = require("worker_threads");

// The test's flags let each of these four be compiled only by the tier that it is named for.
function interpreted(x) { for (let i = 0; i < 1e5; i++) x = Math.imul(x, x) ^ i; return x; }
function baseline(x) { for (let i = 0; i < 1e5; i++) x = Math.imul(x, x) ^ i; return x; }
function maglev(x) { for (let i = 0; i < 1e5; i++) x = Math.imul(x, x) ^ i; return x; }
function turbofan(x) { for (let i = 0; i < 1e5; i++) x = Math.imul(x, x) ^ i; return x; }

const numbers = Array.from({length: 2000}, (_, i) => i * 7919 % 2003);
const text = JSON.stringify(numbers.map(n => ({n})));
const bytes = Buffer.alloc(1 << 18);

function compare(a, b) { return a - b; }
function sorts() { return numbers.slice().sort(compare); }
function parses() { return JSON.parse(text); }
function matches() { return /(\d+)x/.test(text); }
function hashes() { return crypto.createHash("sha256").update(bytes).digest(); }
function 计算é() { return interpreted(1); }
function makesClosures() { return numbers.map(n => (function brief() { return n * n; })()); }
class Shape { area() { return interpreted(2); } }
const handlers = {};
handlers.onData = function () { return interpreted(3); };
async function resumes() { await null; return interpreted(4); }

const scenes = [interpreted, baseline, maglev, turbofan, sorts, parses, matches, hashes, 计算é,
                makesClosures, new Shape().area, handlers.onData, resumes];

function play(scene) {
  for (const end = performance.now() + 3; performance.now() < end; ) {
    if (scene(5) instanceof Promise) break;
  }
}

function repeat(work) {
  work();
  if (!fs.existsSync("stop")) setTimeout(repeat, 1, work);
}

function inWorker() { play(interpreted); }
function inChild() { play(interpreted); }
function inMain() { scenes.forEach(play); }

if (!threads.isMainThread) {
  repeat(inWorker);
} else if (process.argv[2] === "child") {
  repeat(inChild);
} else {
  if (process.argv[2] === "family") {
    new threads.Worker(__filename);
    require("child_process").fork(__filename, ["child"]);
    fs.writeFileSync("a module.mjs", "// one\r\n// two\r\nexport function inModule(f) { f(); }\n");
    import(process.cwd() + "/a module.mjs").then(m => repeat(() => m.inModule(interpreted)));
  }
  console.log("ready");
  repeat(inMain);
}
