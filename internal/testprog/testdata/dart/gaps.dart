// Runs gaps.c under as many Dart frames as known.dart has.
import 'dart:ffi';

final measure = DynamicLibrary.open('./gaps.so').lookupFunction<Void Function(), void Function()>('napi_register_module_v1');

@pragma('vm:never-inline')
void descend(int depth) => depth > 0 ? descend(depth - 1) : measure();

void main() => descend(4);
