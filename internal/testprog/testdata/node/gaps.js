// Runs gaps.c under as many JavaScript frames as known.js has.
"use strict";
const leaf = () => process.dlopen({ exports: {} }, __dirname + "/gaps.node");
const middle = () => leaf() + 1;
const outer = () => middle() + 1;
const drive = () => outer() + 1;
const main = () => drive() + 1;
main();
