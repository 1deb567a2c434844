// Deletes itself at once, or with an argument moves that file over itself.
//   main > NAME
#include "spin.h"
#include <stdio.h>

NOINLINE static void NAME(void) {
  volatile char frame[FRAME];
  frame[0] = 0;
  SPIN(100);
}

int main(int argc, char **argv) {
  if (argc > 1 ? rename(argv[1], argv[0]) : remove(argv[0]))
    return 1;
  NAME();
  return 0;
}
