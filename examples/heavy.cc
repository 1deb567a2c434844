// A few seconds of work for a C++ compiler: standard templates, instantiated
// and optimised several times over. Running the result prints word counts.
#include <algorithm>
#include <deque>
#include <functional>
#include <iostream>
#include <map>
#include <regex>
#include <set>
#include <sstream>
#include <string>
#include <unordered_map>
#include <variant>
#include <vector>

template <int N> struct Word {
  std::string text;
  bool operator<(const Word &other) const { return text < other.text; }
};

template <int N> size_t count(const std::string &input) {
  std::regex pattern("[a-z]{" + std::to_string(N + 1) + ",}");
  std::deque<Word<N>> words;
  for (std::sregex_iterator at(input.begin(), input.end(), pattern), end; at != end; ++at)
    words.push_back({at->str()});
  std::sort(words.begin(), words.end());

  std::map<Word<N>, std::variant<int, std::string, Word<N>>> seen;
  std::unordered_map<std::string, std::vector<Word<N>>> byInitial;
  for (const auto &word : words) {
    seen[word] = word;
    byInitial[word.text.substr(0, 1)].push_back(word);
  }
  std::function<size_t()> total = [&] { return seen.size() + byInitial.size(); };
  if constexpr (N > 0)
    return total() + count<N - 1>(input);
  return total();
}

int main(int argc, char **argv) {
  std::ostringstream text;
  for (int i = 0; i < 200 * (argc > 1 ? std::stoi(argv[1]) : 1); i++)
    text << "the quick brown fox jumps over " << i << " lazy dogs ";
  std::cout << count<2>(text.str()) << "\n";
}
