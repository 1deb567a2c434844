// Runs the same calls until they are hot, then prints V8's own account of them as
// "function:line" from the innermost on, and ends in the way that its argument says:
// it waits for its input, or aborts.
//
//   main > first > second > (the addon) > compare > third > last
"use strict";
const fs = require("fs");
const addon = require("./addon.node");
let done = false;

function last() {
  fs.writeSync(1, new Error().stack.split("\n").slice(2, 7).map((l) => l.replace(/.*[ .](\w+) .*:(\d+):\d+\)/, "$1:$2")).join(" ") + "\n");
  process.argv[2] === "abort" ? process.abort() : fs.readSync(0, Buffer.alloc(1));
  process.exit();
}

const act = [() => 0, last, Math.abs];
function third(x) {
  const y = x + 1;
  return act[done ? 1 : x & 2](x) * 0 + y;
}

function compare(a, b) {
  return third(a) - third(b);
}

function second(x) {
  const sorted = addon.sort(compare, x & 255);
  return sorted + 1;
}

function first(x) {
  for (let i = 0; i < 3; i++) {
    x += second(x);
  }
  return x & 0xffff;
}

function main() {
  for (let i = 0, x = 1; ; i++) {
    done = i === Number(process.argv[3]);
    x = first(x);
  }
}

main();
