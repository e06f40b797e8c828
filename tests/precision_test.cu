// The precision of floating scalars where no view has a say.
#include "../examples/functors.cuh"
#include "support/array.cuh"

using namespace test;

namespace {

constexpr int64_t milliseconds = 1700000000123;

struct Scale {
  template <class T>
  STRIDEWISE_FN T operator()(int64_t x, T factor) const {
    return static_cast<T>(x) * factor;
  }
};

struct ScaleAndSize {
  template <class T>
  STRIDEWISE_FN auto operator()(int64_t x, T factor) const {
    return cuda::std::tuple{Scale{}(x, factor), sizeof(T)};
  }
};

struct ScaledMax {
  static constexpr auto reducer = sw::max.of(Scale{});
  template <class T>
  STRIDEWISE_FN auto operator()(T largest, int64_t x, T factor) const {
    return cuda::std::tuple{Scale{}(x, factor), largest};
  }
};

struct Size {
  template <class T>
  STRIDEWISE_FN int operator()(T, T) const {
    return sizeof(T);
  }
};

}  // namespace

TEST_CASE("a scalar keeps the digits that the outputs can hold") {
  const array<int64_t> x(layout{3, 2}, std::vector<int64_t>(6, milliseconds));
  const double seconds = milliseconds * 1e-3;
  const array<double> y(x.shape());
  elementwise(Identity{}, y.view(), 0.1);
  check_equal(y.doubles(), std::vector(6, 0.1));
  elementwise(Scale{}, y.view(), x.in(), 1e-3);
  check_equal(y.doubles(), std::vector(6, seconds));
  elementwise(Scale{}, sw::list{y.view()}, sw::list{x.in()}, sw::list{0.5F});
  check_equal(y.doubles(), std::vector(6, milliseconds * 0.5));

  const array<int64_t> whole(x.shape());
  elementwise(Scale{}, whole.view(), x.in(), 1e-3);
  check_equal(whole.doubles(), std::vector(6, 1700000000.0));

  const array<double> largest(scalar());
  reduce(sw::max.of(Scale{}), sw::all_axes, largest.view(), x.in(), 1e-3);
  check_equal(largest.doubles(), {seconds});
  elementwise(Scale{}, sw::reduced(sw::max, largest.view()), x.in(), 2e-3);
  check_equal(largest.doubles(), {milliseconds * 2e-3});

  for (const int axis : {0, 1}) {  // in two passes, and in one
    const array<float> per_row(layout{x.shape()[1 - axis]});
    rowwise(ScaledMax{}, sw::axes{axis}, sw::outputs(y.view(), sw::per_row(per_row.view())), x.in(), 1e-3);
    check_equal(y.doubles(), std::vector(6, seconds));
  }
}

TEST_CASE("a double scalar brings no double arithmetic to narrower floats") {
  const array<int64_t> x(std::vector<int64_t>{1});
  const array<bfloat16> y(x.shape());
  const array<int> size(x.shape());
  elementwise(ScaleAndSize{}, sw::outputs(y.view(), size.view()), x.in(), 0.5);
  check_equal(size.doubles(), {4});
  elementwise(Size{}, size.view(), y.in(), 0.5);
  check_equal(size.doubles(), {4});
}
