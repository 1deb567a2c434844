// main > realigned > busy. An over-aligned local beside a variable-length array
// makes the CFA of realigned a memory read.
#include "spin.h"

static volatile int length = 100;

NOINLINE void busy(char *a, char *b) {
  __asm__ volatile("" ::"r"(a), "r"(b) : "rbx", "rbp", "memory");
  SPIN(100);
}

NOINLINE void realigned(int n) {
  _Alignas(64) char aligned[64];
  char variable[n];
  busy(aligned, variable);
  NO_TAIL_CALL;
}

int main(void) {
  realigned(length);
  return 0;
}
