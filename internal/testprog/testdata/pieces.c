// One function in several pieces, and two functions with one name.
//   main > split, in its hot part and in its cold part
//   main > shared (inlined), and main > shared through a pointer
//   main > recurse > recurse > ... 20 deep
//   main > twin, and main > call_other_twin > the twin in twin.c
#include "spin.h"

static volatile int units = 50;

NOINLINE __attribute__((cold)) void unlikely(void) { NO_TAIL_CALL; }

NOINLINE void split(int rare) {
  if (rare) {
    unlikely();
    SPIN(units);
    unlikely();
  }
  SPIN(units);
}

INLINE void shared(void) { SPIN(units); }

NOINLINE void recurse(int depth) {
  if (depth > 1)
    recurse(depth - 1);
  else
    SPIN(units);
  NO_TAIL_CALL;
}

NOINLINE static void twin(void) { SPIN(units + 1); }
void call_other_twin(void);

int main(void) {
  void (*volatile pointer)(void) = shared;
  split(units);
  shared();
  pointer();
  recurse(20);
  twin();
  call_other_twin();
  return 0;
}
