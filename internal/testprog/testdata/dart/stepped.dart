// Usage: stepped.dart ROUNDS
//
// After some rounds to warm up, it runs work under the C function stepped. That has
// many kinds of frame: leaves, stubs, calls of C both ways, a jump table, a generator,
// an async function.
import 'dart:ffi';
import 'dart:io';

typedef Callback = Int32 Function(Int32);

final helper = DynamicLibrary.open('./spin.so');
final stepped = helper.lookupFunction<Int32 Function(Pointer), int Function(Pointer)>('stepped');
final absolute = DynamicLibrary.process().lookupFunction<Int32 Function(Int32), int Function(int)>('abs');
final absoluteAsLeaf = DynamicLibrary.process().lookupFunction<Int32 Function(Int32), int Function(int)>('abs', isLeaf: true);
final kept = <Object?>[null];

enum Key { a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p }

@pragma('vm:never-inline')
String pick(int x) => switch (Key.values[x]) {
  .a => '$x', .b => 'h', .c => 'a', .d => 'i', .e => 'b', .f => 'g', .g => 'c', .h => 'k',
  .i => 'd', .j => 'f', .k => 'm', .l => 'e', .m => 'n', .n => 'o', .o => 'p', .p => 'q',
};

Iterable<int> upTo(int n) sync* {
  for (var i = 0; i < n; i++) yield i;
}

Future<int> later(int x) async => x > 1 ? await later(x - 1) : x;

@pragma('vm:never-inline')
int work(int x) {
  later(x);
  final words = {for (final i in upTo(x)) 'w${pick(i)}': i / 2};
  kept[0] = words;
  final dynamic sorted = words.keys.toList()..sort();
  return absolute(-x) + absoluteAsLeaf(-x) + (sorted.join(' ').toUpperCase().length as int);
}

void main(List<String> arguments) {
  final callback = Pointer.fromFunction<Callback>(work, 0);
  for (var i = int.parse(arguments[0]); i >= 0; i--) {
    stepped(callback);
  }
  helper.lookupFunction<Void Function(), void Function()>('move_to_first_thread')();
  stepped(callback);
  exit(0);
}
