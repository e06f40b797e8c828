// prod.
#pragma once

#include "sums.hpp"

namespace stridewise {
namespace detail {

template <class T>
STRIDEWISE_FN T times_power_of_two(T x, int64_t exponent) {
  constexpr int64_t beyond_any_range = 1 << 12;
  if constexpr (is_complex<T>)
    return {detail::times_power_of_two(x.real(), exponent), detail::times_power_of_two(x.imag(), exponent)};
  else return ::ldexp(x, static_cast<int>(stridewise::clamp(exponent, -beyond_any_range, beyond_any_range)));
}

/// A number with its exponent apart, so that a product cannot leave the range on its way to a result that fits.
template <class T>
struct scaled_number {
  T fraction;  // near 1 in size, unless it is 0 or not finite
  int64_t exponent = 0;

  /// `x` times 2 to that power.
  STRIDEWISE_FN static scaled_number from(T x, int64_t power = 0) {
    int own = 0;
    if constexpr (is_complex<T>) {
      [[maybe_unused]] const auto greater = ::frexp(::fmax(::fabs(x.real()), ::fabs(x.imag())), &own);
      x = detail::times_power_of_two(x, -own);
    } else {
      x = ::frexp(x, &own);
    }
    return {x, power + own};
  }

  STRIDEWISE_FN scaled_number operator*(const scaled_number& other) const {
    return from(fraction * other.fraction, exponent + other.exponent);
  }

  STRIDEWISE_FN scaled_number operator+(const scaled_number& other) const {
    if (is_zero()) return other;
    if (other.is_zero()) return *this;
    const int64_t power = stridewise::maximum(exponent, other.exponent);
    return from(detail::times_power_of_two(fraction, exponent - power) +
                    detail::times_power_of_two(other.fraction, other.exponent - power),
                power);
  }

  STRIDEWISE_FN bool is_zero() const { return fraction == 0; }
  STRIDEWISE_FN T rounded() const { return detail::times_power_of_two(fraction, exponent); }
};

template <class T>
struct factors {
  int64_t exponent;  // of the product of those that are not 0
  T fraction;        // of the same
  T zeros;           // how many
};

/// A product that keeps its zeros apart, so that any one factor can be divided out again.
struct factored_product : reducer<factored_product> {
  template <class T>
  STRIDEWISE_FN factors<T> identity() const {
    return {0, 1, 0};
  }

  template <class T>
  STRIDEWISE_FN factors<T> add(factors<T> state, T term) const {
    const auto factor = scaled_number<T>::from(term);
    return merge(state, term == 0 ? factors<T>{0, 1, 1} : factors<T>{factor.exponent, factor.fraction, 0});
  }

  template <class T>
  STRIDEWISE_FN factors<T> merge(factors<T> a, factors<T> b) const {
    const scaled_number<T> product = nonzero(a) * nonzero(b);
    return {product.exponent, product.fraction, a.zeros + b.zeros};
  }

  template <class T>
  STRIDEWISE_FN T finish(factors<T> state) const {
    return state.zeros == 0 ? nonzero(state).rounded() : state.fraction * 0;
  }

  template <class T>
  STRIDEWISE_FN T derivative(factors<T> state, T term) const {
    if (state.zeros > (term == 0 ? 1 : 0)) return state.fraction * 0;
    const auto own = scaled_number<T>::from(term == 0 ? 1 : term);
    return detail::times_power_of_two(state.fraction / own.fraction, state.exponent - own.exponent);
  }

 private:
  template <class T>
  STRIDEWISE_FN static scaled_number<T> nonzero(factors<T> state) {
    return {state.fraction, state.exponent};
  }
};

STRIDEWISE_DETAIL_BEGIN_USER_CALLS

/// Floating terms keep their exponent apart. Others are their own.
struct prod_reducer : monoid<prod_reducer> {
  using monoid::add;
  using monoid::add_pack;
  using monoid::finish;

  template <class T>
  STRIDEWISE_FN auto identity() const {
    if constexpr (cstd::is_floating_point_v<T> || is_complex<T>) return scaled_number<T>{1, 0};
    else return T{1};
  }

  template <class T>
  STRIDEWISE_FN scaled_number<T> add(scaled_number<T> state, T term) const {
    return state * scaled_number<T>::from(term);
  }

  template <class T>
  STRIDEWISE_FN T merge(T a, T b) const {
    return static_cast<T>(static_cast<wrapping<T>>(a) * static_cast<wrapping<T>>(b));
  }

  template <class T>
  STRIDEWISE_FN T finish(scaled_number<T> state) const {
    return state.rounded();
  }

  STRIDEWISE_FN constexpr factored_product differentiable() const { return {}; }
};

STRIDEWISE_DETAIL_END_USER_CALLS

}  // namespace detail

inline constexpr detail::prod_reducer prod{};

}  // namespace stridewise
