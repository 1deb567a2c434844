// For single-stepping from napi_call_function, which is first called
// once every tier has had time to compile these.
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
for (const until = Date.now() + 200; Date.now() < until; ) compare(1, 2);
require("./addon.node").sort(compare, 1);
