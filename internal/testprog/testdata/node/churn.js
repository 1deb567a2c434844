// Programs whose functions keep taking each other's addresses. The arguments are
// a shape, and the milliseconds to run it for. A caller and its callee share a
// number, so a stack in which they differ has a wrong name.
//
//   code:     main > from_a or from_b > caller_N > callee_N, where every N is new,
//             is even under from_a, and is collected within 30 ms. It needs --expose-gc.
//   closures: main > from_N > callee_N, for N from 0 to 3, where each closure is new,
//             and a scavenge comes every millisecond. It needs --max-semi-space-size=1.
"use strict";

function from_a(f) {
  return f() + 1;
}
function from_b(f) {
  return f() + 2;
}

function collectCode(n) {
  const until = Date.now() + 30;
  const make = (n) =>
    new Function(
      "until",
      `function callee_${n}(x) { for (let i = 0; i < 300; i++) x = Math.imul(x, 31) ^ i; return x; }
       return function caller_${n}() { let x = 0; for (let i = 0; i < 50; i++) x = callee_${n}(x) + 1 | 0; return x; };`,
    )();
  const [even, odd] = [make(2 * n), make(2 * n + 1)];
  while (Date.now() < until) from_a(even), from_b(odd);
}

let garbage;
const callers = [0, 1, 2, 3].map((n) =>
  new Function(
    "keep",
    `const make = () => function callee_${n}(x) { for (let i = 0; i < 100; i++) keep([x, i]); return x; };
     return function from_${n}(closures) { closures[0] = make(); return closures[0](${n}) + 1; };`,
  )((object) => (garbage = object)),
);

function main() {
  const until = Date.now() + Number(process.argv[3]);
  const closures = [];
  for (let n = 0; Date.now() < until; n++) {
    if (process.argv[2] === "code") collectCode(n), gc();
    else for (let i = 0; i < 400; i++) callers[i & 3](closures);
  }
}

main();
