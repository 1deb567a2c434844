// Programs with a known chain. The arguments are a shape, and the milliseconds to
// run it for. Each chain starts with main > drive > outer > middle, and goes on:
//
//   inline: > leaf, which the optimizing compilers inline
//   qsort:  > sortNumbers > (the addon) > qsort > (the addon) > compare > leaf
//   pow:    > powers > (Math.pow, in C)
//   deopt:  > adds > leaf, which are deoptimized again and again
//   regexp: > matches > (a regular expression)
//   wasm:   > callsWasm > (WebAssembly) > imported > leaf
//   move:   > moves > (memmove, by a fast C call)
//
// "worker" before a shape runs it in a worker thread.
"use strict";
const { Worker, isMainThread, workerData } = require("worker_threads");

function leaf(x) {
  for (let i = 0; i < 40; i++) x = (Math.imul(x, 1103515245) + 12345) ^ (x >>> 7);
  return x;
}

function compare(a, b) {
  return (leaf(a) & 0) + a - b;
}

let addon;
function sortNumbers(x) {
  addon ??= require("./addon.node");
  return addon.sort(compare, x & 0xffff) + 1;
}

function powers(x) {
  let sum = 0;
  for (let i = 1; i < 200; i++) sum += Math.pow(i + 0.5, 1.37 + (x & 1));
  return sum | 0;
}

// Optimized code depends on this being constant.
let current = { step: 1 };
function adds(x) {
  for (let i = 0; i < 100; i++) x = leaf(x + current.step);
  return x;
}

const haystack = "ab".repeat(2000) + "c";
function matches(x) {
  return x + /^(?:ab|ba)+c$/.exec(haystack).index;
}

function imported(x) {
  return leaf(x) | 0;
}

// (func (param i32) (result i32)), which counts down from 400, and then calls its import.
const wasmBytes = Uint8Array.of(
  0, 97, 115, 109, 1, 0, 0, 0, 1, 6, 1, 96, 1, 127, 1, 127, 2, 7, 1, 1, 101, 1, 102, 0, 0, 3, 2, 1, 0, 7, 5, 1, 1, 103, 0, 1,
  10, 37, 1, 35, 1, 1, 127, 65, 144, 3, 33, 1, 3, 64, 32, 0, 32, 1, 108, 33, 0, 32, 1, 65, 1, 107, 34, 1, 13, 0, 11, 32, 0, 16, 0, 65, 1, 106, 11,
);
let wasm;
function callsWasm(x) {
  wasm ??= new WebAssembly.Instance(new WebAssembly.Module(wasmBytes), { e: { f: imported } }).exports.g;
  return wasm(x) + 1;
}

// fastcall.c knows this size.
const [from, to] = [new Uint8Array(54321), new Uint8Array(54321)];
function moves(x) {
  to.set(from);
  return x + 1;
}

const shapes = { inline: leaf, qsort: sortNumbers, pow: powers, deopt: adds, regexp: matches, wasm: callsWasm, move: moves };
const words = isMainThread ? process.argv.slice(2) : workerData;
const work = shapes[words[0]];

function middle(x) {
  return work(x) + 1;
}

function outer(x) {
  for (let i = 0; i < 50; i++) x = middle(x) | 0;
  return x;
}

function drive(until) {
  for (let x = 1, changes = 0, changed = 0; Date.now() < until; ) {
    for (let i = 0; i < 20; i++) x = outer(x);
    if (work === adds && Date.now() > changed + 40) {
      current = { ["key" + changes++]: 0, step: changes };
      changed = Date.now();
    }
  }
}

function main() {
  if (words[0] === "worker") new Worker(__filename, { workerData: words.slice(1) });
  else drive(Date.now() + Number(words[1]));
}

main();
