// Fills 64 KB with pointers into itself, prints its address, and spins until it is killed.
#include "spin.h"
#include <stdio.h>
#include <stdlib.h>

static void *maze[8192];

int main(void) {
  for (int i = 0; i < 8192; i++)
    maze[i] = &maze[rand() % 4096];
  printf("%lu\n", (unsigned long)maze);
  fflush(stdout);
  SPIN(60000);
  return 0;
}
