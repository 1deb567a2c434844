// Loads, runs and unloads each library named, and prints where it was. After
// "-m", a library is loaded from a memfd copy, which no path leads to.
//   main > run > enter > the library's own function
#define _GNU_SOURCE
#include "spin.h"
#include <dlfcn.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/sendfile.h>

NOINLINE static void run(const char *path) {
  void *library = dlopen(path, RTLD_NOW);
  void (*enter)(void) = dlsym(library, "enter");
  printf("%p\n", enter);
  enter();
  dlclose(library);
}

int main(int argc, char **argv) {
  for (int i = 1; i < argc; i++) {
    char path[64];
    if (!strcmp(argv[i], "-m")) {
      int copy = memfd_create("plugin", 0);
      sendfile(copy, open(argv[++i], O_RDONLY), 0, 1 << 30);
      sprintf(argv[i] = path, "/proc/self/fd/%d", copy);
    }
    run(argv[i]);
  }
  return 0;
}
