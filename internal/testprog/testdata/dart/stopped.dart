// Usage: stopped.dart FUNCTION
//
// It prints the VM's own account of its stack, as FUNCTION:LINE, and calls that C function.
// The chain is main;first;Second.run;stepped;callback;third;last, and third is inlined.
import 'dart:ffi';

final stepped = DynamicLibrary.open('./spin.so').lookupFunction<Int32 Function(Pointer), int Function(Pointer)>('stepped');
final frame = RegExp(r'^#\d+ +(\S+) \(.*/stopped\.dart:(\d+)', multiLine: true);
late final int Function() stop;

@pragma('vm:never-inline')
int Function() account(StackTrace trace) {
  print(frame.allMatches('$trace').map((m) => '${m[1]}:${m[2]}').join(' '));
  return stop;
}

@pragma('vm:never-inline')
int last(int x) => account(StackTrace.current)() + x;

@pragma('vm:prefer-inline')
int third(int x) => last(x) + 1;

@pragma('vm:never-inline')
int callback(int x) => third(x) + 1;

class Second {
  @pragma('vm:never-inline')
  int run() => stepped(Pointer.fromFunction<Int32 Function(Int32)>(callback, 0)) + 1;
}

@pragma('vm:never-inline')
int first() => Second().run() + 1;

void main(List<String> arguments) {
  stop = DynamicLibrary.process().lookupFunction<Int32 Function(), int Function()>(arguments[0]);
  print(first());
}
