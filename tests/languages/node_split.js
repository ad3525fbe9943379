// Usage: node_split.js MILLISECONDS [short]
// Spends CPU time in three functions, 60 to 30 to 10. With "short" each call is so brief that V8
// inlines all three into their caller. Otherwise each call takes a few milliseconds. It ends
// early once the working directory has a file called "stop".
const {existsSync} = require("fs");

function sixty(x, n) {
  for (let i = 0; i < 6 * n; i++) x = Math.imul(x, x) ^ i;
  return x;
}

function thirty(x, n) {
  for (let i = 0; i < 3 * n; i++) x = Math.imul(x, x) ^ i;
  return x;
}

function ten(x, n) {
  for (let i = 0; i < n; i++) x = Math.imul(x, x) ^ i;
  return x;
}

function round(x, n) {
  return ten(thirty(sixty(x, n), n), n);
}

function main(milliseconds, n) {
  const start = process.cpuUsage();
  for (let x = 3, used = 0; used < 1000 * milliseconds && !existsSync("stop"); ) {
    for (let i = 0; i < 300000; i += n) x = round(x, n);
    const {user, system} = process.cpuUsage(start);
    used = user + system;
  }
}

main(Number(process.argv[2]), process.argv[3] === "short" ? 1000 : 300000);
