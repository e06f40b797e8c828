// How sums and quotients stay in range: by scaling with powers of two, which is exact. Ordinary terms are summed as
// they are, and only those whose squares come near an end of the range are scaled.
#pragma once

#include "../functor/call.hpp"
#include "../scalar/math.hpp"

#define STRIDEWISE_DETAIL_SELDOM(condition) __builtin_expect(static_cast<bool>(condition), false)

namespace stridewise {
namespace detail {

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

/// The sum of the squares of scaled terms.
template <class Real>
struct scaled_squares {
  Real squares;
  scaling<Real> scale;

  /// That of the terms themselves, times `weight`.
  STRIDEWISE_FN Real times(Real weight) const { return squares * scale.inverse * weight * scale.inverse; }

  /// The root of the same plus `eps`.
  STRIDEWISE_FN Real root(Real weight, double eps) const {
    const Real radicand = times(weight) + static_cast<Real>(eps);
    if (STRIDEWISE_DETAIL_SELDOM(radicand < scale_down<Real>() || radicand > scale_up<Real>())) {
      const Real own = stridewise::sqrt(squares) * stridewise::sqrt(weight) * ::fabs(scale.inverse);
      if (!(eps > 0)) return own;
      const auto least = static_cast<Real>(stridewise::sqrt(eps));
      return stridewise::hypot(own, ::fmax(least, cstd::numeric_limits<Real>::denorm_min()));
    }
    return stridewise::sqrt(radicand);
  }
};

template <class T>
STRIDEWISE_FN plain_t<T> plain_value(const T& x) {
  if constexpr (is_dual<T>) return detail::plain_value(x.value);
  else return x;
}

/// (x - center) / divisor, as `distance(x) * inverse`. Neither factor leaves the range, nor do their slopes.
template <class T>
struct standardizer {
  using Real = plain_t<T>;

  Real scale;  // brings the divisor near 1, as far as the center stays finite
  T center;
  T inverse;

  STRIDEWISE_FN standardizer(T unscaled_center, T divisor) {
    using Bits = cstd::conditional_t<sizeof(Real) == sizeof(uint32_t), uint32_t, uint64_t>;
    constexpr Real least = cstd::numeric_limits<Real>::min();
    const auto bits = [](Real x) { return detail::from_bytes<Bits>(&x); };
    const Real floor = ::fabs(detail::plain_value(unscaled_center)) * least + least;
    const Real size = ::fmin(::fmax(detail::plain_value(divisor), floor), 1 / least);
    const Bits negated_exponent = 2 * bits(1) - (bits(size) & bits(cstd::numeric_limits<Real>::infinity()));
    scale = detail::from_bytes<Real>(&negated_exponent);
    center = unscaled_center * scale;
    inverse = stridewise::rsqrt((divisor * scale) * (divisor * scale));  // unlike a division, it has no branch
  }

  STRIDEWISE_FN T distance(T x) const { return x * scale - center; }
};

/// The slope by one term of `root`, which is that of `weight` times the squares about `center`, plus a constant.
/// At a root of 0 it is 0, as in PyTorch.
template <class Real>
STRIDEWISE_FN Real slope_of_root(Real term, Real center, Real root, Real weight) {
  const standardizer<Real> by(center, root);
  return by.distance(term) * (weight * (root == 0 ? 0 : by.inverse));
}

}  // namespace detail

/// (x - center) / divisor for a positive divisor, with no overflow on the way to the result or to its slopes. Where a
/// row shares the center and the divisor, an element costs two multiplications.
template <class T>
STRIDEWISE_FN T standardize(T x, T center, T divisor) {
  const detail::standardizer<T> by(center, divisor);
  return by.distance(x) * by.inverse;
}

}  // namespace stridewise
