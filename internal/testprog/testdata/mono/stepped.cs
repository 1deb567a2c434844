// Has native.c call Tour three times, and the last of them from stepped. Tour has methods
// with and without frame pointers, values in callee-saved registers, virtual, interface and
// delegate calls, finally clauses, code that was compiled ahead of time, and C.
using System;
using System.Collections.Generic;
using System.Globalization;
using System.Runtime.CompilerServices;
using System.Runtime.InteropServices;
using static System.Runtime.CompilerServices.MethodImplOptions;

interface IShape { int Area(int scale); }
struct Square : IShape { public int Area(int scale) { return Stepped.Busy(scale, 1, 2); } }
class Circle : IShape { public virtual int Area(int scale) { return Stepped.Busy(scale, 3, 4); } }

class Stepped {
  delegate int Callback(int n);
  [DllImport("./native.so")] static extern int call_back(Callback callback, int n);
  [DllImport("./native.so")] static extern int frameless(int rounds);

  [MethodImpl(NoInlining)] static int Leaf(int n) { return n * 3; }

  [MethodImpl(NoInlining)] public static int Busy(int a, int b, int c) {
    int d = a ^ b, e = b ^ c;
    for (int i = 0; i < 2; i++) { a += Leaf(b); b += Leaf(c); c += Leaf(d); d += Leaf(e); e += Leaf(a); }
    return a + b + c + d + e;
  }

  [MethodImpl(NoInlining)] static int Guarded(int n) {
    try { return Busy(n, 5, 6); } catch (ArgumentException) { return 0; } finally { Leaf(n); }
  }

  [MethodImpl(NoInlining)] static unsafe int Allocates(int n) {
    int* numbers = stackalloc int[n + 1];
    return Leaf(numbers[n]) + 1;
  }

  [MethodImpl(NoInlining)] static int Generic<T>(T value) { return new List<T> { value }.Count; }

  static readonly Func<int, int> guarded = Guarded;
  static readonly IShape[] shapes = { new Square(), new Circle() };

  static int Tour(int n) {
    int sum = guarded(n) + Allocates(n) + Generic("") + Generic(n) + frameless(2) + int.Parse("12");
    lock (shapes) sum += CultureInfo.GetCultureInfo("").LCID;
    foreach (var shape in shapes) sum += shape.Area(n);
    return sum;
  }

  static void Main() {
    Callback tour = Tour;
    for (int i = 0; i < 3; i++) call_back(tour, i);
    GC.KeepAlive(tour);
  }
}
