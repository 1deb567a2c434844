// The second half of pieces.c.
#include "spin.h"

NOINLINE static void twin(void) { SPIN(50); }

void call_other_twin(void) {
  twin();
  NO_TAIL_CALL;
}
