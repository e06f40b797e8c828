// Two neighbouring elements as one, which is how kernels move the operands of sw::pairs.
#pragma once

#include "convert.hpp"

namespace stridewise::detail {

template <class T>
struct alignas(alignof(T) < 16 ? 2 * alignof(T) : alignof(T)) element_pair {
  T first;
  T second;

  template <class To>
  STRIDEWISE_FN explicit operator element_pair<To>() const {
    return {stridewise::convert<To>(first), stridewise::convert<To>(second)};
  }
};

template <class T>
inline constexpr bool is_pair = is_instance<T, element_pair>;

template <class T>
struct unpaired : type_tag<T> {};
template <class T>
struct unpaired<element_pair<T>> : type_tag<T> {};

template <class T>
using unpaired_t = typename unpaired<T>::type;

/// `Element`, or a pair of those if `T` is a pair.
template <class T, class Element>
using paired_like = cstd::conditional_t<is_pair<T>, element_pair<Element>, Element>;

}  // namespace stridewise::detail
