// main > call_often > trivial@plt, and trivial in the library from plugin.c
#include "spin.h"
#include <stdlib.h>

int trivial(int);

NOINLINE static int call_often(long times) {
  int sum = 0;
  while (times--)
    sum = trivial(sum);
  return sum;
}

int main(int argc, char **argv) { return call_often(atol(argv[1])) < 0; }
