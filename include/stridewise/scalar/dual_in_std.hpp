// What `std` and `cuda::std` say of a dual. A functor that asks them about its `T` must take the branch that it
// takes for a plain number, or not compile: any other way, its derivative would be that of another function.
#pragma once

#ifndef __CUDACC_RTC__
#include <limits>
#include <type_traits>
#endif

#include "dual.hpp"

namespace stridewise::detail {

/// `is_same` of a dual and a floating type. Where the plain number would give true, a dual can give neither.
template <class T, class Real>
struct dual_is_same {
  static_assert(!is_one_of<plain_t<T>, Real>,
                "Stridewise: while a functor is differentiated, its T is a dual; compare sw::plain_t<T> with float or "
                "double, or ask sw::is_dual<T>");
  static constexpr bool value = false;
};

}  // namespace stridewise::detail

#define STRIDEWISE_DETAIL_REFUSE_SAME(A, B, Real)                                              \
  template <class T>                                                                           \
  struct is_same<A, B> : bool_constant<::stridewise::detail::dual_is_same<T, Real>::value> {}; \
  template <class T>                                                                           \
  inline constexpr bool is_same_v<A, B> = is_same<A, B>::value;

// These match worse than our own functions, which `using std::exp; exp(x)` therefore still finds.
#define STRIDEWISE_DETAIL_REFUSE_CALL(name)                                                                        \
  template <class T, class... Rest,                                                                                \
            class = enable_if_t<(::stridewise::detail::is_dual<T> || ... || ::stridewise::detail::is_dual<Rest>)>> \
  STRIDEWISE_FN ::cuda::std::common_type_t<T, Rest...> name(T x, Rest...) {                                        \
    static_assert(::stridewise::detail::never<T>,                                                                  \
                  "Stridewise: std::" #name " cannot be differentiated; use sw::" #name);                          \
    return x;                                                                                                      \
  }

// clang-format off
#define STRIDEWISE_DETAIL_FOR_EACH_FUNCTION(X) \
  X(exp) X(exp2) X(expm1) X(log) X(log2) X(log10) X(log1p) X(sqrt) X(cbrt) X(pow) X(hypot) X(fma) X(sin) X(cos) X(tan) \
  X(asin) X(acos) X(atan) X(atan2) X(sinh) X(cosh) X(tanh) X(erf) X(erfc) X(abs) X(copysign) X(floor) X(ceil) X(trunc) \
  X(rint) X(fmod)
// clang-format on

#define STRIDEWISE_DETAIL_DUAL_IN_STD                                        \
  template <class T>                                                         \
  class numeric_limits<::stridewise::dual<T>> : public numeric_limits<T> {}; \
  template <class T>                                                         \
  struct is_floating_point<::stridewise::dual<T>> : true_type {};            \
  template <class T>                                                         \
  struct is_floating_point<const ::stridewise::dual<T>> : true_type {};      \
  STRIDEWISE_DETAIL_REFUSE_SAME(::stridewise::dual<T>, float, float)         \
  STRIDEWISE_DETAIL_REFUSE_SAME(float, ::stridewise::dual<T>, float)         \
  STRIDEWISE_DETAIL_REFUSE_SAME(::stridewise::dual<T>, double, double)       \
  STRIDEWISE_DETAIL_REFUSE_SAME(double, ::stridewise::dual<T>, double)       \
  STRIDEWISE_DETAIL_FOR_EACH_FUNCTION(STRIDEWISE_DETAIL_REFUSE_CALL)

// The standard provides only for `numeric_limits`. The rest works with libstdc++ and libcu++, and the tests hold them
// to it. NOLINTBEGIN(bugprone-std-namespace-modification)
namespace cuda::std {
STRIDEWISE_DETAIL_DUAL_IN_STD
}

#ifndef __CUDACC_RTC__
namespace std {
STRIDEWISE_DETAIL_DUAL_IN_STD
}
#endif
// NOLINTEND(bugprone-std-namespace-modification)

#undef STRIDEWISE_DETAIL_DUAL_IN_STD
#undef STRIDEWISE_DETAIL_FOR_EACH_FUNCTION
#undef STRIDEWISE_DETAIL_REFUSE_CALL
#undef STRIDEWISE_DETAIL_REFUSE_SAME
