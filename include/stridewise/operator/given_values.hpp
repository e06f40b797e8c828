// Turns a scalar or a tensor that a caller gives an operator into what its functor takes.
#pragma once

#include "any_op.hpp"

namespace stridewise::detail {

template <class S>
S scalar_from(const op_scalar& given, const std::string& name) {
  if constexpr (cstd::is_integral_v<S>) {
    if (const auto* const real = std::get_if<double>(&given)) fail(name, " is ", *real, "; expected an integer");
    const auto value = std::visit([](auto number) { return static_cast<int64_t>(number); }, given);
    const auto own = static_cast<S>(value);
    if (static_cast<int64_t>(own) != value || (own != 0 && own < S{1}) != (value < 0))
      fail(name, " is ", value, ", which does not fit ", name_of(dtype_of<S>));
    return own;
  } else {
    return std::visit([](auto number) { return static_cast<S>(number); }, given);
  }
}

/// A tensor that is split. Both parts share an input that is broadcast along its last axis.
template <class View>
View to_split(const View& whole, bool is_input) {
  const int64_t length = whole.rank() == 0 ? 1 : whole.extent(-1);
  if (length % 2 == 0) return whole;
  if (length > 1 || !is_input) fail("the operator splits the last axis in two, but a tensor has shape ", whole.shape());
  dims shape = whole.rank() == 0 ? dims{1} : whole.shape();
  shape[shape.size() - 1] = 2;
  return whole.broadcast_to(shape);
}

template <class View>
View half_of(const View& whole, int64_t half) {
  return whole.slice(-1, half * whole.extent(-1) / 2, (half + 1) * whole.extent(-1) / 2);
}

}  // namespace stridewise::detail
