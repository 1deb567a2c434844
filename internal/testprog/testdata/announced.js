// Prints its pid, and spends its time in a function that V8 compiles more than once:
//
//   (the script) -> outer -> inner

function inner(turns) {
  let x = 1;
  for (let i = 0; i < turns; i++) x = Math.imul(x, x) + 1;
  return x;
}

function outer() {
  let sum = 0;
  for (let i = 0; i < 30; i++) sum += inner(1e7);
  return sum;
}

console.log(String(process.pid));
outer();
