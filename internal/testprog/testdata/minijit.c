// A small JIT for x86-64, which announces its code in the ways that it is told to.
//
//   minijit MODE MILLISECONDS [map] [dump] [gdb] [OPTION...]
//
// Each function jit_K spins, and then calls work_K, so a sample shows which one ran:
//
//   main -> run -> jit_K -> work_K
//
// None keeps a frame pointer, and each has a frame of another size.
//
// Modes:
//   steady   one function of each kind, each at an address of its own
//   churn    a new function at the same address every 30 ms
//   move     as churn, but jit_0 and jit_1 swap addresses
//   many     as steady, after 175,000 functions that never run
//   stay     prints its pid in work_0, and sleeps there
//   crash    dies in work_0
//   brief    calls jit_0 and then jit_1 once, at one address
// Options:
//   buffered writes its files only at exit
//   lazy     writes its files only after every fourth function
//   killed   writes its files after the first function, and never again
//   tables   gives the jitdump unwind records; wrong makes those, and gdb's, wrong
//   cycles   times the jitdump by the processor's counter
//   hostile  has a newline in a name, CRLF, 0x, and half a line at the end
//   damaged  writes rubbish after jit_0, or ends gdb's list in a cycle
#define _GNU_SOURCE
#include <elf.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>
#include <x86intrin.h>

#include "spin.h"

static char **words;

static int has(const char *word) {
  for (char **w = words; *w; w++)
    if (!strcmp(*w, word)) return 1;
  return 0;
}

static uint64_t now(void) {
  struct timespec t;
  clock_gettime(CLOCK_MONOTONIC, &t);
  return t.tv_sec * 1000000000ULL + t.tv_nsec;
}

static int stays, crashes, is_brief;

#define WORK(k)                                                                \
  NOINLINE void work_##k(void) {                                               \
    if (stays) printf("%d\n", getpid()), fflush(stdout), pause();              \
    if (crashes) __builtin_trap();                                             \
    SPIN(is_brief ? 0 : 1);                                                    \
    __asm__ volatile("" ::"r"(k));                                             \
  }
WORK(0) WORK(1) WORK(2)
static void (*const works[])(void) = {work_0, work_1, work_2};

struct __attribute__((packed)) code {
  uint8_t push_rbp, lower[3], frame, mov_ebp;
  uint32_t turns;
  uint8_t loop[4], mov_rax[2];
  void (*callee)(void);
  uint8_t call[2], raise[3], same_frame, pop_rbp, ret;
};

static void compile(struct code *at, int k) {
  uint8_t frame = 16 * (k + 1);
  *at = (struct code){0x55, {0x48, 0x83, 0xec}, frame, 0xbd, is_brief ? 2 : 1000000, {0xff, 0xcd, 0x75, 0xfc}, {0x48, 0xb8},
                      works[k], {0xff, 0xd0}, {0x48, 0x83, 0xc4}, frame, 0x5d, 0xc3};
}

struct __attribute__((packed)) eh_frame {
  uint32_t cie_size, cie_id;
  uint8_t cie[16];
  uint32_t fde_size, cie_back;
  int32_t start;
  uint32_t size;
  uint8_t program[16];
  uint32_t end;
};

static struct eh_frame describe(int k, uint8_t encoding, int32_t start) {
  enum { advance = 0x40, cfa_offset = 0x0e, saved = 0x80, restore = 0xc0, rbp = 6, rip = 16 };
  uint8_t frame = 16 * (k + 2) - (has("wrong") ? 8 : 0);
  return (struct eh_frame){
      20, 0, {1, 'z', 'R', 0, 1, 0x78, rip, 1, encoding, 0x0c, 7, 8, saved | rip, 1},
      28, 28, start, sizeof(struct code),
      {0, advance | 1, cfa_offset, 16, saved | rbp, 2, advance | 4, cfa_offset, frame,
       advance | (offsetof(struct code, pop_rbp) - 5), cfa_offset, 16, advance | 1, cfa_offset, 8, restore | rbp}};
}

static FILE *map, *dump;
static int in_cycles;

#define PUT(type, ...) fwrite((type[]){__VA_ARGS__}, sizeof((type[]){__VA_ARGS__}), 1, dump)

static void begin_record(uint32_t kind, size_t size) {
  PUT(uint32_t, kind, 16 + size);
  PUT(uint64_t, in_cycles ? __rdtsc() : now());
}

static void dump_load(void *at, const char *name) {
  static uint64_t index;
  begin_record(0, 40 + strlen(name) + 1 + sizeof(struct code));
  PUT(uint32_t, getpid(), getpid());
  PUT(uint64_t, (uint64_t)at, (uint64_t)at, sizeof(struct code), index++);
  fwrite(name, strlen(name) + 1, 1, dump);
  fwrite(at, sizeof(struct code), 1, dump);
}

static void dump_move(void *from, void *to) {
  begin_record(1, 48);
  PUT(uint32_t, getpid(), getpid());
  PUT(uint64_t, (uint64_t)to, (uint64_t)from, (uint64_t)to, sizeof(struct code), 0);
}

// The loop of jit_K is line 10K+1 of mini.src, and its call is the next.
static void dump_tables(char *at, int k) {
  begin_record(2, 16 + 2 * (16 + sizeof "mini.src"));
  PUT(uint64_t, (uint64_t)at, 2);
  for (int i = 0; i < 2; i++) {
    PUT(uint64_t, (uint64_t)at + i * offsetof(struct code, mov_rax));
    PUT(uint32_t, 10 * k + 1 + i, 0);
    fwrite("mini.src", sizeof "mini.src", 1, dump);
  }
  if (!has("tables")) return;
  // The table is taken to follow the code, and the header to follow that.
  struct eh_frame table = describe(k, 0x1b, -(int)(sizeof(struct code) + offsetof(struct eh_frame, start)));
  begin_record(4, 24 + sizeof table + 12);
  PUT(uint64_t, sizeof table + 12, 12, 0);
  fwrite(&table, sizeof table, 1, dump);
  PUT(uint32_t, 0x3b031b01, -(int)sizeof table - 4, 0);
}

struct entry {
  struct entry *next, *previous;
  void *object;
  uint64_t size;
};
struct {
  uint32_t version, action;
  struct entry *relevant, *first;
} __jit_debug_descriptor = {1};
NOINLINE void __jit_debug_register_code(void) { NO_TAIL_CALL; }

static void tell_gdb(struct entry *e, int action) {
  __jit_debug_descriptor.relevant = e, __jit_debug_descriptor.action = action;
  __jit_debug_register_code();
}

static void register_object(void *at, int k, const char *name) {
  struct object {
    struct entry entry;
    Elf64_Ehdr header;
    Elf64_Shdr sections[5];
    Elf64_Sym symbols[2];
    struct eh_frame table;
    char strings[64];
  } *o = malloc(sizeof *o);
#define PART(field) offsetof(struct object, field) - sizeof o->entry, sizeof o->field
  *o = (struct object){
      {__jit_debug_descriptor.first, 0, &o->header, sizeof *o - sizeof o->entry},
      {{0x7f, 'E', 'L', 'F', ELFCLASS64, ELFDATA2LSB, 1}, ET_REL, EM_X86_64, 1, 0, 0, 64, 0, 64, 0, 0, 64, 5, 4},
      {{0},
       {1, SHT_NOBITS, SHF_ALLOC | SHF_EXECINSTR, (uint64_t)at, 0, sizeof(struct code)},
       {7, SHT_PROGBITS, SHF_ALLOC, 0, PART(table)},
       {17, SHT_SYMTAB, 0, 0, PART(symbols), 4, 1, 8, sizeof(Elf64_Sym)},
       {25, SHT_STRTAB, 0, 0, PART(strings)}},
      {{0}, {33, ELF64_ST_INFO(STB_GLOBAL, STT_FUNC), 0, 1, 0, sizeof(struct code)}},
      describe(k, 0x23, 0), // relative to .text
      "\0.text\0.eh_frame\0.symtab\0.strtab"};
  strcpy(o->strings + 33, name);
  __jit_debug_descriptor.first = &o->entry;
  tell_gdb(&o->entry, 1);
}

static void unregister_last(void) {
  struct entry *e = __jit_debug_descriptor.first;
  if (!e) return;
  __jit_debug_descriptor.first = e->next;
  tell_gdb(e, 2);
  free(e);
}

static void announce(void *at, int k) {
  static int count;
  char name[16];
  sprintf(name, "jit_%d", k);
  if (map) fprintf(map, has("hostile") ? "%#lx %#zx %s\nand a b c\r\n" : "%lx %zx %s\n", (long)at, sizeof(struct code), name);
  if (dump) dump_tables(at, k), dump_load(at, name);
  if (has("gdb")) register_object(at, k, name);
  if (has("damaged") && k == 0 && has("gdb")) {
    static struct entry cycle = {&cycle, 0, &cycle, -1};
    __jit_debug_descriptor.first->next = &cycle;
  } else if (has("damaged") && k == 0) {
    fwrite("\xff\xfe\xfd\xfc\1\0\0\0 rubbish\n", 17, 1, map ? map : dump);
  }
  if (has("lazy") ? count % 4 == 3 : has("killed") ? count == 0 : !has("buffered")) fflush(0);
  count++;
}

static FILE *create(const char *format) {
  char path[64];
  sprintf(path, format, getpid());
  FILE *f = fopen(path, "w+");
  if (!f) perror(path), exit(1);
  setvbuf(f, malloc(1 << 20), _IOFBF, 1 << 20);
  return f;
}

NOINLINE void run(struct code *function, int milliseconds) {
  uint64_t end = now() + milliseconds * 1000000ULL;
  do ((void (*)(void))function)();
  while (now() < end);
}

int main(int argc, char **argv) {
  words = argv;
  stays = has("stay"), crashes = has("crash"), is_brief = has("brief"), in_cycles = has("cycles");
  int milliseconds = atoi(argv[2]), unused = has("many") ? 175000 : 0;
  struct code *slots = mmap(0, (unused + 64) * sizeof *slots, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  FILE *note = create("pid");
  fprintf(note, "%d\n", getpid()), fclose(note);
  if (has("map")) map = create("/tmp/perf-%d.map");
  if (has("dump")) {
    dump = create("jit-%d.dump");
    mmap(0, 4096, PROT_READ | PROT_EXEC, MAP_PRIVATE, fileno(dump), 0);
    PUT(uint32_t, 0x4a695444, 1, 40, EM_X86_64, 0, getpid());
    PUT(uint64_t, now(), in_cycles);
  }
  for (char name[32]; unused > 0; unused--, slots++) {
    sprintf(name, "unused_%d", unused);
    dump_load(slots, name);
  }

  if (has("move")) {
    for (int k = 0; k < 2; k++) compile(slots + k, k), announce(slots + k, k);
    for (int i = 1; i <= milliseconds / 30; i++) {
      run(slots, 30);
      compile(slots, i % 2), compile(slots + 1, 1 - i % 2);
      dump_move(slots, slots + 2), dump_move(slots + 1, slots), dump_move(slots + 2, slots + 1);
      fflush(dump);
    }
  } else if (has("churn") || is_brief) {
    for (int i = 0; i < (is_brief ? 2 : milliseconds / 30); i++) {
      unregister_last();
      compile(slots, i % 3), announce(slots, i % 3);
      run(slots, is_brief ? 0 : 30);
    }
  } else {
    for (int k = 0; k < 3; k++) {
      compile(slots + 16 * k, k), announce(slots + 16 * k, k);
      run(slots + 16 * k, milliseconds / 3);
    }
  }
  if (has("hostile")) fprintf(map, "%lx 20 half_a_na", (long)(slots + 60));
  if (has("killed")) _exit(0);
  return 0;
}
