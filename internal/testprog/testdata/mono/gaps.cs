// Has gaps.c measure the time that sampling takes, from below some managed frames.
using System;
using System.Runtime.InteropServices;

class Gaps {
  [DllImport("./gaps.so", EntryPoint = "napi_register_module_v1")] static extern IntPtr Measure(IntPtr a, IntPtr b);

  static int Descend(int depth) { return depth > 0 ? Descend(depth - 1) + 1 : (int)Measure(IntPtr.Zero, IntPtr.Zero); }

  static void Main() { Descend(20); }
}
