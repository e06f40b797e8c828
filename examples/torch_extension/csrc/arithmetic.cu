#include <stridewise/op.cuh>

#include "ops.hpp"

struct Square {
  template <class T>
  STRIDEWISE_FN T operator()(T x) const {
    return x * x;
  }
};

struct AddOne {
  template <class T>
  STRIDEWISE_FN T operator()(T x) const {
    // Signed overflow is undefined, and PyTorch's integers wrap.
    if constexpr (cuda::std::is_integral_v<sw::plain_t<T>>) return static_cast<T>(static_cast<uint64_t>(x) + 1);
    else return x + T{1};
  }
};

struct Scale {
  template <class T>
  STRIDEWISE_FN T operator()(T x, T factor) const {
    return x * factor;
  }
};

std::vector<sw::any_op> arithmetic_ops() {
  using namespace sw::args;
  constexpr auto integers = sw::dtypes<uint8_t, int8_t, int16_t, int32_t, int64_t>;
  return {sw::make_op("square", sw::floats, Square{}, "x", in_place, second_derivatives),
          sw::make_op("add_one", sw::floats + integers + sw::complexes, AddOne{}, "x", second_derivatives),
          sw::make_op("scale", sw::floats, Scale{}, "x", tensor("factor").precise().broadcast(), second_derivatives)};
}
