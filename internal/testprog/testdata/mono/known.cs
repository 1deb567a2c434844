// known.exe [thread | domain] SHAPE MILLISECONDS runs one of these, below
// Known.Program:Drive, Outer and Middle:
//
//   leaf     Leaf
//   qsort    SortNumbers, libc's qsort, Compare, Leaf
//   c        CallsC, and frameless in native.c
//   lost     CallsLost, and lost_loop in native.c, which no unwinder can leave
//   library  Parses, System.Int32:Parse, which is compiled ahead of time
//   generic  Box`1/Inner:Hold, Leaf
//   throw    Catches, Throws, and the runtime's handling of the exception
//   churn    Churn, Via 1 + N%16 times, caller_N, callee_N. Those two are dynamic methods,
//            which are freed every 30 ms.
using System;
using System.Reflection.Emit;
using System.Runtime.CompilerServices;
using System.Runtime.InteropServices;
using System.Threading;
using static System.Runtime.CompilerServices.MethodImplOptions;

namespace Known {

class Box<T> {
  public class Inner {
    [MethodImpl(NoInlining)] public static int Hold(T value) { return Program.Leaf(100000) + 1; }
  }
}

class Program {
  delegate int Comparer(IntPtr a, IntPtr b);
  [DllImport("libc.so.6")] static extern void qsort(int[] numbers, IntPtr count, IntPtr size, Comparer compare);
  [DllImport("./native.so")] static extern int frameless(int rounds);
  [DllImport("./native.so")] static extern int lost(int rounds);

  static readonly Comparer comparer = Compare;
  static int generation;

  [MethodImpl(NoInlining)] public static int Leaf(int rounds) {
    int sum = 0;
    for (int i = 0; i < rounds; i++) sum = sum * 31 + i;
    return sum;
  }

  [MethodImpl(NoInlining)] static int Compare(IntPtr a, IntPtr b) {
    Leaf(200);
    return Marshal.ReadInt32(a) - Marshal.ReadInt32(b);
  }

  [MethodImpl(NoInlining)] static int SortNumbers() {
    var numbers = new int[200];
    for (int i = 0; i < numbers.Length; i++) numbers[i] = i * 7919 % 211;
    qsort(numbers, (IntPtr)numbers.Length, (IntPtr)4, comparer);
    return numbers[0];
  }

  [MethodImpl(NoInlining)] static int CallsC() { return frameless(100000) + 1; }
  [MethodImpl(NoInlining)] static int CallsLost() { return lost(100000) + 1; }

  [MethodImpl(NoInlining)] static int Parses() {
    int sum = 0;
    for (int i = 0; i < 1000; i++) sum += int.Parse("1234567");
    return sum;
  }

  [MethodImpl(NoInlining)] static int Throws() { throw new InvalidOperationException(); }

  [MethodImpl(NoInlining)] static int Catches() {
    try { return Throws(); } catch (InvalidOperationException) { return 1; }
  }

  static DynamicMethod Declare(string name) { return new DynamicMethod(name, typeof(int), new[] { typeof(int) }, typeof(Program)); }

  // Generate varies the size of the callee's frame, so that another's rule is wrong for it.
  [MethodImpl(NoInlining)] static Func<int, int> Generate(int n) {
    DynamicMethod callee = Declare("callee_" + n), caller = Declare("caller_" + n);
    var il = callee.GetILGenerator();
    for (int i = 0; i <= n % 5; i++) {
      il.Emit(OpCodes.Ldloca, il.DeclareLocal(typeof(decimal)));
      il.Emit(OpCodes.Initobj, typeof(decimal));
    }
    var again = il.DefineLabel();
    il.MarkLabel(again);
    il.Emit(OpCodes.Ldarg_0);
    il.Emit(OpCodes.Ldc_I4_1);
    il.Emit(OpCodes.Sub);
    il.Emit(OpCodes.Dup);
    il.Emit(OpCodes.Starg_S, (byte)0);
    il.Emit(OpCodes.Brtrue, again);
    il.Emit(OpCodes.Ldarg_0);
    il.Emit(OpCodes.Ret);
    callee.CreateDelegate(typeof(Func<int, int>));

    il = caller.GetILGenerator();
    il.Emit(OpCodes.Ldarg_0);
    il.Emit(OpCodes.Call, callee);
    il.Emit(OpCodes.Ret);
    return (Func<int, int>)caller.CreateDelegate(typeof(Func<int, int>));
  }

  [MethodImpl(NoInlining)] static int Via(int more, Func<int, int> f) { return (more > 0 ? Via(more - 1, f) : f(100000)) + 1; }

  [MethodImpl(NoInlining)] static int Churn() {
    for (int i = 0; i < 3; i++) {
      new WeakReference(null); // methods are freed only when there is something to finalize
      var f = Generate(++generation);
      for (var end = DateTime.UtcNow.AddMilliseconds(10); DateTime.UtcNow < end;) Via(generation % 16, f);
    }
    return 0;
  }

  [MethodImpl(NoInlining)] static int Collect() {
    GC.Collect();
    GC.WaitForPendingFinalizers();
    return 0;
  }

  [MethodImpl(NoInlining)] static int Middle(int shape) {
    switch (shape) {
      case 0: return Leaf(100000) + 1;
      case 1: return SortNumbers() + 1;
      case 2: return CallsC() + 1;
      case 3: return CallsLost() + 1;
      case 4: return Parses() + 1;
      case 5: return Box<string>.Inner.Hold("") + Box<int>.Inner.Hold(1);
      case 6: return Catches() + 1;
      case 7: return Churn() + Collect();
      default: throw new ArgumentException("no such shape");
    }
  }

  [MethodImpl(NoInlining)] static int Outer(int shape) { return Middle(shape) + 1; }

  [MethodImpl(NoInlining)] static void Drive(int shape, int milliseconds) {
    for (int start = Environment.TickCount; Environment.TickCount - start < milliseconds;) Outer(shape);
  }

  static void Main(string[] args) {
    if (args[0] == "thread") {
      new Thread(() => Main(new[] { args[1], args[2] })).Start();
    } else if (args[0] == "domain") {
      AppDomain.CreateDomain("second").ExecuteAssembly(typeof(Program).Assembly.Location, new[] { args[1], args[2] });
    } else {
      Drive(Array.IndexOf("leaf qsort c lost library generic throw churn".Split(' '), args[0]), int.Parse(args[1]));
    }
  }
}

}
