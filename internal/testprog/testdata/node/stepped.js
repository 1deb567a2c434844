// For single-stepping from napi_call_function, which is first called
// once every tier has had the chance to compile these.
"use strict";
class Point {
  constructor(x, y) {
    this.x = x;
    this.y = y;
  }
}
const kept = [];
function inner(point, ...rest) {
  kept[0] = point;
  return Math.pow(point.x, 1.5) + rest.length + [1, 2].map((n) => n + point.y)[1];
}
function compare(a, b) {
  const point = new Point(a + 0.5, b);
  return ((inner(point, 1, 2) + inner.call(null, point) + /\d+/.exec("x" + a)[0].length) & 0) + a - b;
}
// These are the values that the addon will pass, so nothing is deoptimized then.
const addon = require("./addon.node");
for (let i = 0; i < 50000; i++) compare(i % 101, (7 * i) % 101);
addon.sort(compare, 1);
