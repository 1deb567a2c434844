// Usage: churn.dart MILLISECONDS
//
// It runs two builds of guest.dart in turn, each in a new group of isolates. The code of
// one is freed as it ends, and the next gets its addresses.
import 'dart:isolate';

Future<void> main(List<String> arguments) async {
  final clock = Stopwatch()..start();
  for (var i = 0; clock.elapsedMilliseconds < int.parse(arguments[0]); i++) {
    final ended = ReceivePort();
    await Isolate.spawnUri(Uri.base.resolve('guest${i % 2}.dill'), [], null, onExit: ended.sendPort);
    await ended.first;
  }
}
