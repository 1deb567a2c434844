// main > outer > middle (inlined) > inner > leaf (inlined)
#include "spin.h"

static volatile int units = 100;

INLINE void leaf(int n) { SPIN(n); }

NOINLINE static void inner(int n) { leaf(n); }

INLINE void middle(int n) {
  inner(n);
  NO_TAIL_CALL;
}

NOINLINE void outer(int n) { middle(n); }

int main(void) {
  outer(units);
  return 0;
}
