// main > spawn > vfork, which keeps its return address in a register, and in
// the child main > spawn > in_child
#include "spin.h"
#include <sys/wait.h>
#include <unistd.h>

NOINLINE static void in_child(int units) { SPIN(units); }

NOINLINE static void spawn(int units) {
  if (vfork() == 0) {
    in_child(units);
    _exit(0);
  }
  wait(0);
}

int main(void) {
  spawn(100);
  for (int i = 0; i < 2000; i++)
    spawn(0);
  return 0;
}
