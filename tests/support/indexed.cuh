// The functors and the table that the tests of gathers and of scatters share.
#pragma once

#include "array.cuh"

namespace test {

struct Same {
  template <class T>
  STRIDEWISE_FN T operator()(T x) const {
    return x;
  }
};

struct Times {
  template <class T>
  STRIDEWISE_FN T operator()(T x, T by) const {
    return x * by;
  }
};

struct BelowTheGreatest {
  static constexpr auto reducer = sw::max;
  STRIDEWISE_FN float operator()(float greatest, float x) const { return x - greatest; }
};

inline array<float> three_rows() {
  return {layout{3, 2}, {1, 2, 3, 4, 5, 6}};
}

}  // namespace test
