// Small behaviours, chosen by the first argument.
//   faults:  main > touch_pages, which takes 40,000 page faults
//   kernel:  main > read_zeros > read > the kernel
//   forever: main > forever > busy, after it prints its pid
//   secret:  main > keep_secret > busy, with the second argument, reversed, on the stack
//   jit:     main > run_generated > code in anonymous memory > busy
#define _GNU_SOURCE
#include "spin.h"
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

NOINLINE static void busy(volatile char *keep) {
  __asm__ volatile("" ::"r"(keep));
  SPIN(100);
}

NOINLINE static void touch_pages(void) {
  for (int round = 0; round < 40; round++) {
    volatile char *pages = mmap(0, 1000 << 12, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    madvise((void *)pages, 1000 << 12, MADV_NOHUGEPAGE);
    for (int page = 0; page < 1000; page++)
      pages[page << 12] = 1;
    munmap((void *)pages, 1000 << 12);
  }
}

NOINLINE static void read_zeros(void) {
  static char buffer[1 << 20];
  for (int zeros = open("/dev/zero", O_RDONLY), i = 0; i < 5000; i++)
    if (read(zeros, buffer, sizeof buffer) < 0)
      return;
}

NOINLINE static void forever(void) {
  printf("%d\n", getpid());
  fflush(stdout);
  for (alarm(60);;)
    busy(0);
}

NOINLINE static void keep_secret(const char *reversed) {
  volatile char secret[64] = {0};
  for (size_t i = 0, n = strlen(reversed); i < n; i++)
    secret[i] = reversed[n - 1 - i];
  busy(secret);
  NO_TAIL_CALL;
}

NOINLINE static void run_generated(void) {
  // push %rbp; mov %rsp,%rbp; call *%rdi; pop %rbp; ret
  static const unsigned char code[] = {0x55, 0x48, 0x89, 0xe5, 0xff, 0xd7, 0x5d, 0xc3};
  char *page = mmap(0, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  ((void (*)(void *))memcpy(page + 64, code, sizeof code))(busy);
  NO_TAIL_CALL;
}

int main(int argc, char **argv) {
  if (!strcmp(argv[1], "faults"))
    touch_pages();
  if (!strcmp(argv[1], "kernel"))
    read_zeros();
  if (!strcmp(argv[1], "forever"))
    forever();
  if (!strcmp(argv[1], "secret"))
    keep_secret(argv[2]);
  if (!strcmp(argv[1], "jit"))
    run_generated();
  return 0;
}
