// Prints its pid, and makes functions that are collected at once. Each is named for
// the one native function that it calls:
//
//   (the script) -> pow_N -> ... -> pow
//   (the script) -> atan2_N -> ... -> atan2
//
// Run it with --expose-gc.

console.log(String(process.pid));
for (let i = 0; i < 40; i++) {
  const callee = i % 2 ? 'atan2' : 'pow';
  new Function(`return function ${callee}_${i}(turns) {
    let sum = 0;
    for (let j = 1; j < turns; j++) sum += Math.${callee}(j, 1.5);
    return sum;
  }`)()(4e5);
  gc();
}
