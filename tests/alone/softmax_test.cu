// Softmax and its kin, each alone, as a user calls them.
#include <stridewise/ops/softmax.cuh>

#include "../support/rows.cuh"

using namespace test;
namespace ops = sw::ops;

namespace {

/// Of the first `counted` columns.
auto softmax_of(const terms& row, int64_t counted) {
  double total = 0;
  for (int64_t c = 0; c < counted; ++c) total += std::exp(row[c]);
  return [&row, total, counted](int64_t c) { return c < counted ? std::exp(row[c]) / total : 0; };
}

}  // namespace

TEST_CASE("softmax and log_softmax") {
  for_short_and_long_rows([](const rows& in) {
    const array<float> y(in.shape);
    rowwise(ops::softmax{}, sw::axes{-1}, y.view(), in.x.in());
    in.check(y, [&](const terms& row, int64_t) { return softmax_of(row, in.shape[1]); }, 0);
    rowwise(ops::log_softmax{}, sw::axes{-1}, y.view(), in.x.in());
    in.check(y, [&](const terms& row, int64_t) {
      return [share = softmax_of(row, in.shape[1])](int64_t c) { return std::log(share(c)); };
    });
  });
}

TEST_CASE("masked_softmax and causal_softmax") {
  for_short_and_long_rows([](const rows& in) {
    std::vector<bool> counts(in.shape[1]);
    std::fill_n(counts.begin(), 33, true);
    const array<bool> mask(counts);
    const array<float> y(in.shape);
    rowwise(ops::masked_softmax{}, sw::axes{-1}, y.view(), in.x.in(), mask.in());
    in.check(y, [](const terms& row, int64_t) { return softmax_of(row, 33); }, 0);
    rowwise(ops::causal_softmax{20}, sw::axes{-1}, y.view(), in.x.in(), sw::index(-2), sw::index(-1));
    in.check(y, [](const terms& row, int64_t r) { return softmax_of(row, r + 21); }, 0);
  });
}
