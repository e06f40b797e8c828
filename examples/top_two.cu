// For each row of logits, the best token and its margin over the runner-up, in one pass.
#include <algorithm>
#include <cstdio>
#include <random>

#include "machine.cuh"
#include "top_two.cuh"

namespace sw = stridewise;

struct Difference {
  template <class T>
  STRIDEWISE_FN T operator()(T a, T b) const {
    return a - b;
  }
};

namespace {

template <class Machine>
bool run(const Machine& machine) {
  constexpr int64_t rows = 4;
  constexpr int64_t vocabulary = 50257;
  std::mt19937 engine(1);  // NOLINT(bugprone-random-generator-seed): each run sees the same data
  std::normal_distribution<float> normal;
  std::vector<float> values(rows * vocabulary);
  for (float& value : values) value = normal(engine);

  const Array<float, Machine> logits({rows, vocabulary}, values);
  const Array<int64_t, Machine> tokens({rows});
  const Array<float, Machine> margins({rows});
  sw::reduce(machine.where, sw::fuse(sw::argmax, TopTwo{}.then(Difference{})), sw::axes{1},
             sw::outputs(tokens.view, margins.view), logits.view);

  std::printf("Running on %s.\n", Machine::name().c_str());
  const std::vector<int64_t> token = tokens.values();
  const std::vector<float> margin = margins.values();
  bool all_right = true;
  for (int64_t row = 0; row < rows; ++row) {
    const auto begin = values.begin() + row * vocabulary;
    const int64_t best = std::max_element(begin, begin + vocabulary) - begin;
    std::partial_sort(begin, begin + 2, begin + vocabulary, std::greater<>());
    const bool is_right = token[row] == best && margin[row] == begin[0] - begin[1];
    std::printf("token %5lld leads by %.4f  %s\n", static_cast<long long>(token[row]), margin[row],
                is_right ? "ok" : "WRONG");
    all_right = all_right && is_right;
  }
  return all_right;
}

}  // namespace

int main() try { return (has_gpu() ? run(Gpu{}) : run(Host{})) ? 0 : 1; } catch (const std::exception& e) {
  std::fprintf(stderr, "top_two: %s\n", e.what());
  return 1;
}
