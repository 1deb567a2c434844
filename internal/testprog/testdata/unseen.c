// A calculator: a parser, a compiler to bytecode and a machine, with a hash
// table of variables. It is for scoring only. Do not debug against it.
#include <ctype.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum op { PUSH, LOAD, SAVE, ADD, SUB, MUL, DIV, MOD, NEG, LESS, CALL, JUMP, JUMP_IF_ZERO, DROP, HALT };

struct entry { struct entry *next; int64_t value; char name[]; };
struct code { int64_t *words; size_t count, room; };
struct parser { const char *at; struct code code; };
struct summary { int64_t low, high, sum; double mean; char label[40]; };

static struct entry *buckets[7];

static void fail(const char *format, ...) {
  va_list list;
  va_start(list, format);
  vfprintf(stderr, format, list);
  va_end(list);
  abort();
}

static struct entry *variable(const char *name, size_t length) {
  uint32_t hash = 2166136261u;
  for (size_t i = 0; i < length; i++)
    hash = (hash ^ (unsigned char)name[i]) * 16777619u;
  struct entry **link = &buckets[hash % 7];
  while (*link && (strncmp((*link)->name, name, length) || (*link)->name[length]))
    link = &(*link)->next;
  if (!*link)
    memcpy((*link = calloc(1, sizeof **link + length + 1))->name, name, length);
  return *link;
}

static size_t emit(struct parser *p, int64_t word) {
  struct code *c = &p->code;
  if (c->count == c->room && !(c->words = realloc(c->words, (c->room = c->room * 2 + 8) * sizeof word)))
    fail("no memory for %zu words\n", c->room);
  c->words[c->count] = word;
  return c->count++;
}

static int accept(struct parser *p, char wanted) {
  while (isspace((unsigned char)*p->at))
    p->at++;
  return *p->at == wanted && ++p->at;
}

static int64_t gcd(int64_t a, int64_t b) { return b ? gcd(b, a % b) : a; }
static int64_t gcd_with_360(int64_t n) { return gcd(n, 360); }
static int64_t fibonacci(int64_t n) { return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2); }

static int64_t primes_below(int64_t n) {
  char composite[n];
  memset(composite, 0, n);
  int64_t count = 0;
  for (int i = 2; i < n; i++)
    for (int j = 2 * i, first = !composite[i] && ++count; first && j < n; j += i)
      composite[j] = 1;
  return count;
}

static int64_t (*const builtins[])(int64_t) = {gcd_with_360, fibonacci, primes_below};

static void expression(struct parser *p, int level);

static void operand(struct parser *p) {
  if (accept(p, '(')) {
    expression(p, 0);
    if (!accept(p, ')'))
      fail("expected ) at %s\n", p->at);
  } else if (accept(p, '-')) {
    operand(p);
    emit(p, NEG);
  } else if (accept(p, '$')) {
    int which = *p->at++ - '0';
    operand(p);
    emit(p, CALL), emit(p, which);
  } else if (isdigit((unsigned char)*p->at)) {
    emit(p, PUSH), emit(p, strtoll(p->at, (char **)&p->at, 0));
  } else {
    size_t length = strspn(p->at, "abcdefghijklmnopqrstuvwxyz");
    struct entry *e = variable(p->at, length);
    p->at += length;
    int assigns = accept(p, '=');
    if (assigns)
      expression(p, 0);
    emit(p, assigns ? SAVE : LOAD), emit(p, (intptr_t)e);
  }
}

static void expression(struct parser *p, int level) {
  static const char *const signs[] = {"<", "+-", "*/%"};
  static const enum op ops[][3] = {{LESS}, {ADD, SUB}, {MUL, DIV, MOD}};
  if (level == 3)
    return operand(p);
  expression(p, level + 1);
  for (int i = 0; signs[level][i]; i++)
    if (accept(p, signs[level][i]))
      expression(p, level + 1), emit(p, ops[level][i]), i = -1;
}

static void statements(struct parser *p) {
  while (!accept(p, '}')) {
    size_t top = p->code.count;
    expression(p, 0);
    if (accept(p, '{')) {
      size_t exit = (emit(p, JUMP_IF_ZERO), emit(p, 0));
      statements(p);
      emit(p, JUMP), emit(p, top);
      p->code.words[exit] = p->code.count;
    } else if (accept(p, ';')) {
      emit(p, DROP);
    }
  }
}

static void run(const int64_t *words) {
  int64_t stack[600], *top = stack;
  for (const int64_t *pc = words;;) {
    switch (*pc++) {
    case PUSH: *++top = *pc++; break;
    case LOAD: *++top = ((struct entry *)(intptr_t)*pc++)->value; break;
    case SAVE: ((struct entry *)(intptr_t)*pc++)->value = *top; break;
    case ADD: top[-1] += *top, top--; break;
    case SUB: top[-1] -= *top, top--; break;
    case MUL: top[-1] *= *top, top--; break;
    case DIV: *top ? (void)(top[-1] /= *top, top--) : fail("division by zero\n"); break;
    case MOD: top[-1] %= *top, top--; break;
    case NEG: *top = -*top; break;
    case LESS: top[-1] = top[-1] < *top, top--; break;
    case CALL: *top = builtins[*pc++](*top); break;
    case JUMP: pc = words + *pc; break;
    case JUMP_IF_ZERO: pc = *top-- ? pc + 1 : words + *pc; break;
    case DROP: top--; break;
    case HALT: return;
    default: fail("bad operation %d\n", (int)pc[-1]);
    }
  }
}

static struct summary summarize(struct summary s) {
  int count = 0;
  for (int i = 0; i < 7; i++)
    for (struct entry *e = buckets[i]; e; e = e->next, count++) {
      s.low = e->value < s.low ? e->value : s.low;
      s.high = e->value > s.high ? e->value : s.high;
      s.sum += e->value;
    }
  s.mean = (double)s.sum / count;
  snprintf(s.label, sizeof s.label, "%lld to %lld", (long long)s.low, (long long)s.high);
  return s;
}

int main(void) {
  struct parser p = {"n = 0; total = 1; n < 3 { total = (total * 0x11 + $1 (n + 3)) % 1009 - -n / 2; n = n + 1; } p = $2 20; g = $0 total; }"};
  statements(&p);
  emit(&p, HALT);
  run(p.code.words);
  free(p.code.words);
  return summarize((struct summary){0}).label[0] == 0;
}
