// Rows for the tests of the ready row functors: some that take a warp, and some that take a cluster.
#pragma once

#include "reduction.cuh"

namespace test {

struct rows {
  sw::dims shape;
  array<float> x;
  std::vector<terms> each;

  explicit rows(const sw::dims& extents)
      : shape(extents),
        x(shape, converted<float>(dice(1).normal(shape))),
        each(gather_terms(x.doubles(), shape, {shape[0], 1})) {}

  /// `reference(row, number)` gives a row's function of a column.
  template <class Reference>
  void check(const array<float>& y, const Reference& reference, double absolute = 1e-5) const {
    const int64_t columns = y.view().size() / shape[0];
    std::vector<double> expected;
    for (int64_t r = 0; r < shape[0]; ++r) {
      const auto at = reference(each[r], r);
      for (int64_t c = 0; c < columns; ++c) expected.push_back(at(c));
    }
    check_close(y.doubles(), expected, 1e-4, absolute);
  }
};

template <class Check>
void for_short_and_long_rows(const Check& check) {
  check(rows({9, 40}));
  check(rows({2, 1 << 15}));
}

}  // namespace test
