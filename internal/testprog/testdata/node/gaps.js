// Prints the share of its time, in percent, that was taken from it in gaps of a tight
// loop, under the same calls as known.js and after a second of warming up.
"use strict";
const { performance } = require("perf_hooks");

let lost = 0;
function leaf(until) {
  for (let last = performance.now(); last < until; ) {
    const now = performance.now();
    // A longer one is another program's turn.
    if (now - last > 0.002 && now - last < 1) lost += now - last;
    last = now;
  }
}

const middle = (until) => leaf(until);
function outer(span) {
  for (const until = performance.now() + span; performance.now() < until; ) middle(performance.now() + 5);
}

function main() {
  outer(1000);
  lost = 0;
  outer(2000);
  console.log(0, lost / 20);
}

main();
