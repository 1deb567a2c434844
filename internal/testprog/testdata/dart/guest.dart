// A build for churn.dart has 0 and a, or 1 and b, for NUMBER and LETTER. The chain is
// caller_NUMBER;callee_NUMBER;from_LETTER_c, whose C function shows which build it was.
import 'dart:ffi';

final marker = DynamicLibrary.open('./spin.so').lookupFunction<Int32 Function(Int32), int Function(int)>('from_LETTER_c');

@pragma('vm:never-inline')
int callee_NUMBER(int x) => marker(x) + 1;

@pragma('vm:never-inline')
int caller_NUMBER(int x) => callee_NUMBER(x) + 1;

void main() {
  for (var i = 0; i < 40000; i++) {
    caller_NUMBER(i);
  }
}
