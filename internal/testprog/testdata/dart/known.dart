// Usage: known.dart SHAPE MILLISECONDS
//
// Each shape has the chain main;drive;outer;middle, and then:
//
//   leaf      leaf, which has no frame
//   inline    sums;element;leaf, of which element is inlined
//   qsort     sortNumbers;qsort;compare;leaf
//   call      callsC;spin, which has no frame
//   leafcall  callsCAsLeaf;spin
//   deopt     adds;plus, which the JIT keeps replacing
import 'dart:ffi';

typedef Comparison = Int32 Function(Pointer<Int32>, Pointer<Int32>);

final libc = DynamicLibrary.process();
final malloc = libc.lookupFunction<Pointer<Int32> Function(Size), Pointer<Int32> Function(int)>('malloc');
final qsort = libc.lookupFunction<Void Function(Pointer<Int32>, Size, Size, Pointer), void Function(Pointer<Int32>, int, int, Pointer)>('qsort');
final helper = DynamicLibrary.open('./spin.so');
final spin = helper.lookupFunction<Int32 Function(Int32), int Function(int)>('spin');
final spinAsLeaf = helper.lookupFunction<Int32 Function(Int32), int Function(int)>('spin', isLeaf: true);

const count = 64;
final numbers = malloc(4 * count);
var total = 0;

@pragma('vm:never-inline')
@pragma('vm:unsafe:no-interrupts')
int leaf(int x, int rounds) {
  for (var i = 0; i < rounds; i++) {
    x = (x * 31 + i) & 0xffff;
  }
  return x;
}

@pragma('vm:prefer-inline')
int element(int x) => leaf(x, 2000) ^ 1;

@pragma('vm:never-inline')
int sums(int x) => element(x) + x;

@pragma('vm:never-inline')
int compare(Pointer<Int32> a, Pointer<Int32> b) => leaf(a.value, 50) - leaf(b.value, 50);

@pragma('vm:never-inline')
int sortNumbers(int x) {
  for (var i = 0; i < count; i++) {
    numbers[i] = (x + i * 7919) & 0xfff;
  }
  qsort(numbers, count, 4, Pointer.fromFunction<Comparison>(compare, 0));
  return numbers[0];
}

@pragma('vm:never-inline')
int callsC(int x) => spin(x) + 1;

@pragma('vm:never-inline')
int callsCAsLeaf(int x) => spinAsLeaf(x) + 1;

@pragma('vm:never-inline')
dynamic plus(dynamic x, dynamic step) {
  for (var i = 0; i < 500; i++) {
    x = x + step;
  }
  return x;
}

final steps = <dynamic>[1, 1 << 62, 0.5, Duration.zero];

@pragma('vm:never-inline')
int adds(int x) {
  final step = steps[total ~/ 3000 % steps.length];
  return identical(plus(step, step), x) ? 0 : 1;
}

@pragma('vm:never-inline')
int middle(int shape, int x) => 1 + switch (shape) {
  0 => leaf(x, 2000),
  1 => sums(x),
  2 => sortNumbers(x),
  3 => callsC(x),
  4 => callsCAsLeaf(x),
  _ => adds(x),
};

@pragma('vm:never-inline')
int outer(int shape, int x) => middle(shape, x) & 0xff;

@pragma('vm:never-inline')
void drive(int shape, int rounds) {
  for (var i = 0, x = 0; i < rounds; i++, total++) {
    x = outer(shape, x);
  }
}

@pragma('vm:never-inline')
void main(List<String> arguments) {
  final shape = ['leaf', 'inline', 'qsort', 'call', 'leafcall', 'deopt'].indexOf(arguments[0]);
  final clock = Stopwatch()..start(), limit = int.parse(arguments[1]);
  while (clock.elapsedMilliseconds < limit) {
    drive(shape, 50);
  }
}
