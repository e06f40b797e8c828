// How sums and quotients stay in range: by scaling with powers of two, which is exact. Ordinary terms are summed as
// they are, and only those whose squares come near an end of the range are scaled.
#pragma once

#include "../scalar/fast.hpp"
#include "reducer.hpp"

#define STRIDEWISE_DETAIL_SELDOM(condition) __builtin_expect(static_cast<bool>(condition), false)

namespace stridewise {
namespace detail {

/// The base of a reducer of one input, whose results have fractions, and which takes a term as a pack of one.
template <class Self>
struct fractional_reducer : reducer<Self> {
  template <class Term, class Usual>
  using accumulator = fractional<Usual>;
  static constexpr bool takes_one_input = true;

  template <class State, class T>
  STRIDEWISE_FN State add(State state, T term) const {
    return static_cast<const Self&>(*this).add_pack(state, batch<T, 1>{term});
  }
};

/// Ordinary squares lie between this and its inverse, which leaves room to add up 2^37 of them. As a factor it makes
/// the square of any smaller term exact or normal, as its inverse does that of any greater term, or of its last place.
template <class Real>
STRIDEWISE_FN constexpr Real scale_up() {
  if constexpr (cstd::is_same_v<Real, float>) return 0x1p84F;
  else return 0x1p672;
}

template <class Real>
STRIDEWISE_FN constexpr Real scale_down() {
  return 1 / scale_up<Real>();
}

template <class Real>
STRIDEWISE_FN bool is_ordinary(Real squares) {
  return squares >= scale_down<Real>() && squares <= scale_up<Real>();
}

template <class T, size_t N>
STRIDEWISE_FN precision_of<T> sum_squares(const cstd::array<T, N>& terms, precision_of<T> factor = 1) {
  const auto square = [factor](const T& term) {
    const T scaled = term * factor;
    if constexpr (is_complex<T>) return scaled.real() * scaled.real() + scaled.imag() * scaled.imag();
    else return scaled * scaled;
  };
  precision_of<T> squares = square(terms[0]);
  for (size_t j = 1; j < N; ++j) squares += square(terms[j]);
  return squares;
}

/// A factor for terms, and the one that undoes it.
template <class Real>
struct scaling {
  Real factor;
  Real inverse;

  /// It has no branch, so that the compiler works it out once for a row.
  STRIDEWISE_FN static scaling choose(bool is_scaled, bool is_down, Real sign = 1) {
    const Real up = sign * scale_up<Real>();
    const Real down = sign * scale_down<Real>();
    const Real one_way = is_down ? down : up;
    const Real other_way = is_down ? up : down;
    return {is_scaled ? one_way : 1, is_scaled ? other_way : 1};
  }
};

/// The power of two that takes a positive number to [1, 2), as far as that power and its inverse are normal.
template <class Real>
STRIDEWISE_FN Real normalizing_factor(Real size) {
  using limits = cstd::numeric_limits<Real>;
  using Bits = cstd::conditional_t<sizeof(Real) == sizeof(uint32_t), uint32_t, uint64_t>;
  const auto bits = [](Real x) { return detail::from_bytes<Bits>(&x); };
  const Bits exponent = bits(::fmin(::fmax(size, limits::min()), 1 / limits::min())) & bits(limits::infinity());
  const Bits negated = 2 * bits(1) - exponent;
  return detail::from_bytes<Real>(&negated);
}

/// A root times `factor`, which is 1 unless the root is near an end of the range.
template <class Real>
struct alignas(2 * sizeof(Real)) scaled_root {
  Real root;
  Real factor;
};

/// The sum of the squares of scaled terms.
template <class Real>
struct scaled_squares {
  Real squares;
  scaling<Real> scale;

  /// That of the terms themselves, times `weight`.
  STRIDEWISE_FN Real times(Real weight) const { return squares * scale.inverse * weight * scale.inverse; }

  /// The root of the same plus `eps`. Its factor leaves `center`, about which the squares were taken, far from
  /// overflow.
  STRIDEWISE_FN scaled_root<Real> root(Real weight, double eps, Real center = 0) const {
    const Real radicand = times(weight) + static_cast<Real>(eps);
    if (!STRIDEWISE_DETAIL_SELDOM(radicand < scale_down<Real>() || radicand > scale_up<Real>()))
      return {stridewise::sqrt(radicand), 1};
    const Real own = stridewise::sqrt(squares) * stridewise::sqrt(weight);
    const Real undo = ::fabs(scale.inverse);
    const double least = eps > 0 ? stridewise::sqrt(eps) : 0;
    const Real floor = ::fmax(static_cast<Real>(least), ::fmin(::fabs(center) * Real{0x1p-40}, Real{1}));
    const Real factor = detail::normalizing_factor(::fmax(own * undo, floor));
    const Real scaled = stridewise::hypot(own * factor * undo, static_cast<Real>(least * factor));
    return {eps > 0 ? ::fmax(scaled, cstd::numeric_limits<Real>::min()) : scaled, factor};
  }
};

/// The last result of a `.scaled()` reducer, whose others are of the terms times `factor`. It has no slope.
template <class Real>
struct row_scale {
  static constexpr Real residual = 0;
  Real factor;
};

template <class Real>
struct centered_row_scale {
  Real factor;
  Real residual;  // what rounding took from the mean, which may be as much as the deviation
};

template <class T, class Scale>
STRIDEWISE_FN T distance_times(T x, T center, const Scale& scale, T multiplier) {
  return (x * scale.factor - center) * multiplier - plain_t<T>{scale.residual} * multiplier;
}

/// The slope by one term of a root that is of `weight` times the squares about `center`, plus a constant. At a root of
/// 0 it is 0, as in PyTorch. What a row shares comes first, and so is multiplied only once by the root's gradient.
template <class Real, class Scale>
STRIDEWISE_FN rate<Real> slope_of_root(Real term, Real center, Real root, const Scale& scale, Real weight) {
  const Real inverse = fast::divide(Real{1}, root);
  return rate<Real>{weight, true}.times_held(detail::distance_times(term, center, scale, root == 0 ? 0 : inverse));
}

}  // namespace detail

/// (x - mean) / deviation, from the results of a `.scaled()` reducer. It is right wherever it fits, and so are its
/// slopes. An element costs two multiplications.
template <class T, class Scale>
STRIDEWISE_FN T standardize(T x, T mean, T deviation, const Scale& scale) {
  return detail::distance_times(x, mean, scale, fast::divide(T{1}, deviation));
}

template <class T, class Scale>
STRIDEWISE_FN dual<T> standardize(dual<T> x, dual<T> mean, dual<T> deviation, const Scale& scale) {
  const T inverse = fast::divide(T{1}, deviation.value);
  const T square = inverse * inverse;  // which overflows only for a constant row, whose distances are 0
  const T by_deviation = detail::distance_times(x.value, mean.value, scale, isinf(square) ? inverse : square);
  return {detail::distance_times(x.value, mean.value, scale, inverse),
          (x.slope * inverse).times_held(scale.factor) - mean.slope * inverse - deviation.slope * by_deviation};
}

}  // namespace stridewise
