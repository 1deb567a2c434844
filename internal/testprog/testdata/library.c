// A tour of the C library.
#define _GNU_SOURCE
#include <fnmatch.h>
#include <math.h>
#include <regex.h>
#include <search.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <wchar.h>

static volatile double sink;
static const char sentence[] = "it was the best of times, it was the worst of times, it was the age of wisdom";

static int by_text(const void *a, const void *b) { return strcmp(a, b); }
static void count_node(const void *node, VISIT order, int depth) { sink += depth; }

int main(void) {
  regex_t pattern;
  regmatch_t match[2];
  regcomp(&pattern, "(b|wo)[a-z]+t", REG_EXTENDED);
  sink = regexec(&pattern, sentence, 2, match, 0) + fnmatch("*the ?ge*", sentence, 0);
  regfree(&pattern);

  void *tree = 0;
  char *copy = strdup(sentence), *rest, text[200];
  for (char *word = strtok_r(copy, " ,", &rest); word; word = strtok_r(0, " ,", &rest))
    tsearch(word, &tree, by_text);
  twalk(tree, count_node);

  struct tm moment;
  double real;
  int whole;
  wchar_t wide[20];
  gmtime_r(&(time_t){1700000000}, &moment);
  strftime(text, sizeof text, "%A %d %B %Y %T", &moment);
  sscanf("42 6.0221e23 word", "%i %lf %s", &whole, &real, text);
  sink = mbstowcs(wide, text, 20) + wcslen(wide) + !!memmem(sentence, sizeof sentence, "wisdom", 6);
  sink = pow(real, 0.3) + sin(real) + log1p(whole) + cbrt(real) + atan2(real, whole);

  size_t size;
  FILE *stream = open_memstream(&copy, &size);
  fprintf(stream, "%-10s %+g %#o %.3e\n", text, real, whole, sink);
  fclose(stream);
  free(realloc(copy, 5000));

  return 0;
}
