// Each built-in reducer alone, as a user calls it: a state that is fused with others has another size.
#include "../support/reduction.cuh"

using namespace test;

namespace {

struct Variance {
  STRIDEWISE_FN float operator()(float /*mean*/, float variance) const { return variance; }
};

struct LogOfTotal {
  STRIDEWISE_FN float operator()(float greatest, float total) const { return greatest + sw::log(total); }
};

/// Along rows that take a warp, a cluster and several blocks, and down columns.
template <class Result = float, class Reducer, class Reference>
void check_alone(const Reducer& reducer, const Reference& reference, double tolerance = 0) {
  dice roll(1);
  std::set<std::string> kernels;
  for (const auto& shapes : {std::pair<sw::dims, sw::dims>{{9, 40}, {9, 1}},
                             {{3, 1 << 14}, {3, 1}},
                             {{3, 9 << 14}, {3, 1}},
                             {{700, 64}, {1, 64}}}) {
    const sw::dims& shape = shapes.first;
    const sw::dims& kept = shapes.second;
    CAPTURE(shape);
    // Zeros, then ones, then ones with a few others; so that no reducer has one answer throughout.
    const auto result_at = sources_of(kept, shape);
    std::vector<double> values;
    for (const int64_t result : result_at) {
      const bool is_other = result % 3 == 2 && roll.one_in(static_cast<int>(size_of(shape) / size_of(kept) / 8));
      values.push_back(is_other ? roll.pick({-2.0, 0.5, 3.0}) : std::min<double>(result % 3, 1));
    }
    const array<float> x(shape, converted<float>(values));
    const array<Result> y(kept);
    const sw::axes along{kept[0] == 1 ? 0 : 1};
    note_kernels(kernels, sw::reduce(sw::explain, reducer, along, y.view(), x.in()));
    reduce(reducer, along, y.view(), x.in());
    check_close(y.doubles(), reduce_each(gather_terms(values, shape, kept), reference), tolerance, tolerance * 1e-3);
  }
  CHECK(kernels.count("packed in clusters") + kernels.count("merge") == 2);
}

double count_of(const terms& all, double value) {
  return static_cast<double>(std::count(all.begin(), all.end(), value));
}

double place_of(const terms& all, double value) {
  return static_cast<double>(std::find(all.begin(), all.end(), value) - all.begin());
}

double log_sum_exp(const terms& all) {
  return std::log(std::accumulate(all.begin(), all.end(), 0.0, [](double sum, double x) { return sum + std::exp(x); }));
}

}  // namespace

TEST_CASE("any and all") {
  check_alone<bool>(sw::any, [](const terms& all) { return count_of(all, 0) < static_cast<double>(all.size()); });
  check_alone<bool>(sw::all, [](const terms& all) { return count_of(all, 0) == 0; });
}

TEST_CASE("the extremes and their positions") {
  check_alone(sw::min, min_of);
  check_alone(sw::max, max_of);
  check_alone<int64_t>(sw::argmin, [](const terms& all) { return place_of(all, min_of(all)); });
  check_alone<int64_t>(sw::argmax, [](const terms& all) { return place_of(all, max_of(all)); });
}

TEST_CASE("sums and products") {
  check_alone(sw::sum, sum_of);
  check_alone(sw::mean, mean_of, 1e-5);
  check_alone(
      sw::prod, [](const terms& all) { return std::accumulate(all.begin(), all.end(), 1.0, std::multiplies()); }, 1e-5);
  check_alone(
      sw::norm,
      [](const terms& all) { return std::sqrt(std::inner_product(all.begin(), all.end(), all.begin(), 0.0)); }, 1e-5);
  check_alone(sw::moments.then(Variance{}), variance_of, 1e-3);
  check_alone(
      sw::root_mean_square.with_eps(1),
      [](const terms& all) { return std::sqrt(variance_of(all) + mean_of(all) * mean_of(all) + 1); }, 1e-5);
}

TEST_CASE("exponentials") {
  check_alone(sw::logsumexp, log_sum_exp, 1e-5);
  check_alone(sw::max_and_sum_exp.then(LogOfTotal{}), log_sum_exp, 1e-5);
}
