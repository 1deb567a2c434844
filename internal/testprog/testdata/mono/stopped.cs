// stopped.exe wait|abort prints Mono's own account of its stack, and then waits for its
// input to end, or aborts. The chain is Main, First, List`1:ForEach, a lambda, Second,
// a dynamic method, Sorts, libc's qsort, Compare, Holder`1/Nested:Third and Last.
using System;
using System.Collections.Generic;
using System.Diagnostics;
using System.Reflection.Emit;
using System.Runtime.CompilerServices;
using System.Runtime.InteropServices;
using static System.Runtime.CompilerServices.MethodImplOptions;

namespace Stopped {

class Holder<T> {
  public class Nested {
    [MethodImpl(NoInlining)] public static int Third(T value) { return Program.Last() + 1; }
  }
}

class Program {
  delegate int Comparer(IntPtr a, IntPtr b);
  [DllImport("libc.so.6")] static extern void qsort(int[] numbers, IntPtr count, IntPtr size, Comparer compare);
  [DllImport("libc.so.6")] static extern IntPtr read(int file, byte[] buffer, IntPtr size);
  [DllImport("libc.so.6")] static extern IntPtr signal(int number, IntPtr handler);
  [DllImport("libc.so.6")] static extern void abort();

  static bool aborts;

  [MethodImpl(NoInlining)] public static int Last() {
    var account = "";
    foreach (var frame in new StackTrace().GetFrames()) {
      var type = frame.GetMethod().DeclaringType;
      if (type.IsGenericType) type = type.GetGenericTypeDefinition();
      account += type.FullName.Replace('+', '/') + ":" + frame.GetMethod().Name + " ";
    }
    Console.WriteLine(account);
    if (aborts) {
      const int SIGABRT = 6;
      signal(SIGABRT, IntPtr.Zero); // in place of Mono's crash report
      abort();
    }
    return (int)read(0, new byte[1], (IntPtr)1);
  }

  static int Compare(IntPtr a, IntPtr b) { return Holder<string>.Nested.Third(""); }

  static long seed = 0x5eed00;

  // Sorts keeps three values in registers across its call.
  [MethodImpl(NoInlining)] static void Sorts() {
    long a = seed + 1, b = seed + 2, c = seed + 3;
    qsort(new int[2], (IntPtr)2, (IntPtr)4, Compare);
    for (int i = 0; i < 3; i++) seed += a * b * c + a + b + c;
  }

  [MethodImpl(NoInlining)] static void Second() {
    var method = new DynamicMethod("generated", null, null, typeof(Program));
    var il = method.GetILGenerator();
    il.Emit(OpCodes.Call, ((Action)Sorts).Method);
    il.Emit(OpCodes.Ret);
    try { aborts.ToString(); } finally { ((Action)method.CreateDelegate(typeof(Action)))(); }
  }

  [MethodImpl(NoInlining)] static void First() { new List<string> { "" }.ForEach(s => Second()); }

  static void Main(string[] args) {
    aborts = args[0] == "abort";
    First();
  }
}

}
