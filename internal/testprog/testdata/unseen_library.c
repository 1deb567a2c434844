// zlib, if HAVE_ZLIB is set, and parts of the C library that library.c leaves
// out. It is for scoring only. Do not debug against it.
#define _GNU_SOURCE
#include <argz.h>
#include <arpa/inet.h>
#include <dirent.h>
#include <getopt.h>
#include <glob.h>
#include <math.h>
#include <obstack.h>
#include <search.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#ifdef HAVE_ZLIB
#include <zlib.h>
#endif

#define obstack_chunk_alloc malloc
#define obstack_chunk_free free

static volatile double sink;
static const char sentence[] = "to be, or not to be, that is the question, whether tis nobler in the mind to be";

int main(void) {
  char text[200], *list;
  size_t length;
  argz_create_sep("a:bb:ccc", ':', &list, &length);
  argz_replace(&list, &length, "bb", "longer", 0);
  argz_stringify(list, length, ' ');

  char *words[] = {"program", "--size=3", "-v", "rest", 0};
  while (getopt_long(4, words, "v", (struct option[]){{"size", 1, 0, 's'}, {0}}, 0) != -1)
    sink = strverscmp("file9", "file10") + !!strcasestr(sentence, "NOBLER");

  struct in6_addr address;
  inet_pton(AF_INET6, "2001:db8::1", &address);
  inet_ntop(AF_INET6, &address, text, sizeof text);
  struct tm moment = {0};
  strptime("2001-02-03 04:05", "%F %R", &moment);
  sink = timegm(&moment) + strtof("0x1.8p3", 0) + ecvt(3.14159, 4, &moment.tm_sec, &moment.tm_min)[0];

  hcreate(8);
  hsearch((ENTRY){"key", list}, ENTER);
  sink = !!hsearch((ENTRY){"key"}, FIND) + tgamma(sink / 1e9) + erf(0.3) + j0(sink) + fmod(sink, 7.5) + drand48() + random();
  hdestroy();

  struct obstack pile;
  obstack_init(&pile);
  obstack_printf(&pile, "%s/%ls", text, L"wide");
  obstack_free(&pile, 0);
  glob_t found;
  glob("/dev/{null,zero}", GLOB_BRACE, 0, &found);
  globfree(&found);
  free(realpath("/dev/../dev/null", 0));

#ifdef HAVE_ZLIB
  unsigned char packed[200];
  z_stream z = {(Bytef *)sentence, sizeof sentence, 0, packed, sizeof packed};
  deflateInit2(&z, 6, Z_DEFLATED, 9, 1, Z_DEFAULT_STRATEGY);
  deflate(&z, Z_FINISH);
  deflateEnd(&z);
  z = (z_stream){packed, z.total_out, 0, (Bytef *)text, sizeof text};
  inflateInit2(&z, 9);
  inflate(&z, Z_FINISH);
  inflateEnd(&z);
  sink = crc32(0, (Bytef *)text, sizeof sentence);
#endif
  return 0;
}
