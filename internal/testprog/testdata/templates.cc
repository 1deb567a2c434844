// main > shapes::Sorter<int>::run > std::sort's inlined helpers > the lambda
#include <algorithm>
#include <map>
#include <string>
#include <vector>

namespace shapes {
template <typename T> struct Sorter {
  std::vector<T> items;

  __attribute__((noinline)) void run(int rounds) {
    for (unsigned seed = 1; rounds--;) {
      for (T &item : items)
        item = T((seed = seed * 1664525 + 1013904223) >> 8);
      std::sort(items.begin(), items.end(), [](T a, T b) { return a % 1009 < b % 1009; });
    }
  }
};
} // namespace shapes

namespace {
__attribute__((noinline)) size_t distinct(int count) {
  std::map<std::string, int> seen;
  while (count--)
    seen[std::to_string(count % 1000)]++;
  return seen.size();
}
} // namespace

int main(int argc, char **) {
  shapes::Sorter<int>{std::vector<int>(50000)}.run(40 * argc);
  shapes::Sorter<long>{std::vector<long>(100)}.run(argc);
  return distinct(1000 * argc) != 1000;
}
