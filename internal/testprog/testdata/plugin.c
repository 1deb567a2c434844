// A library. Builds that differ in NAME and FRAME have the same size and the
// same addresses, but other names and other unwind rules.
//   enter > NAME
#include "spin.h"

int trivial(int n) { return n + 1; }

NOINLINE void NAME(void) {
  volatile char frame[FRAME];
  frame[0] = 0;
  SPIN(100);
}

void enter(void) {
  NAME();
  NO_TAIL_CALL;
}
