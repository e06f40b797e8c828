// norm and root_mean_square.
#pragma once

#include "../scalar/fast.hpp"
#include "sums.hpp"

namespace stridewise {
namespace detail {

/// Huge squares leave tiny ones nothing to add, so the two kinds share a word, which keeps the state light.
template <class Real>
struct square_sums {
  Real ordinary;
  Real outlying;  // of huge terms scaled down or, negated, of tiny terms scaled up

  /// At the scale of the greatest.
  STRIDEWISE_FN scaled_squares<Real> total() const {
    const bool is_huge = outlying > 0;
    const bool is_scaled = is_huge | (ordinary == 0);
    const Real size = ::fabs(outlying);
    const Real greater = is_scaled ? size : ordinary;
    const Real lesser = is_scaled ? ordinary : size;
    return {greater + lesser * scale_down<Real>() * scale_down<Real>(), scaling<Real>::choose(is_scaled, is_huge)};
  }
};

template <class Self>
struct squaring : reducer<Self> {
  template <class Term, class Usual>
  using accumulator = fractional<Usual>;
  static constexpr bool takes_one_input = true;

  template <class T>
  STRIDEWISE_FN square_sums<precision_of<T>> identity() const {
    return {0, 0};
  }

  template <class Real, class T>
  STRIDEWISE_FN square_sums<Real> add(square_sums<Real> state, T term) const {
    return add_pack(state, batch<T, 1>{term});
  }

  template <class Real, class T, size_t N>
  STRIDEWISE_FN square_sums<Real> add_pack(square_sums<Real> state, const cstd::array<T, N>& terms) const {
    const Real squares = detail::sum_squares(terms);
    if (STRIDEWISE_DETAIL_SELDOM(squares < scale_down<Real>() || squares > scale_up<Real>())) {
      const Real scaled = detail::sum_squares(terms, squares > 1 ? scale_down<Real>() : scale_up<Real>());
      return {state.ordinary, merge_outlying(state.outlying, squares > 1 ? scaled : -scaled)};
    }
    return {state.ordinary + squares, state.outlying};
  }

  template <class Real>
  STRIDEWISE_FN square_sums<Real> merge(square_sums<Real> a, square_sums<Real> b) const {
    return {a.ordinary + b.ordinary, merge_outlying(a.outlying, b.outlying)};
  }

 private:
  template <class Real>
  STRIDEWISE_FN static Real merge_outlying(Real a, Real b) {
    return (a > 0) == (b > 0) ? a + b : ::fmax(a, b);
  }
};

struct norm_reducer : squaring<norm_reducer> {
  template <class Real>
  STRIDEWISE_FN Real finish(square_sums<Real> state) const {
    const scaled_squares<Real> all = state.total();
    return stridewise::sqrt(all.squares) * all.scale.inverse;
  }

  /// It is finite even where the norm is not.
  template <class Real>
  STRIDEWISE_FN Real derivative(square_sums<Real> state, Real term) const {
    const scaled_squares<Real> all = state.total();
    const Real inverse_root = stridewise::rsqrt(all.squares);
    const Real slope = all.squares == 0 ? 0 : inverse_root;
    const Real factor = all.scale.factor;
    const Real first = factor < 1 ? slope : factor;  // scaled down first, a small term would underflow
    const Real second = factor < 1 ? factor : slope;
    return term * first * second;
  }
};

struct root_mean_square_reducer : squaring<root_mean_square_reducer> {
  double eps = 0;

  /// Adds this to the mean square.
  STRIDEWISE_FN constexpr root_mean_square_reducer with_eps(double added) const { return {{}, added}; }

  template <class Real>
  STRIDEWISE_FN outcome<Real> condense(square_sums<Real> state, int64_t count) const {
    return {state.total().root(1 / static_cast<Real>(count), eps)};
  }

  template <class Real>
  STRIDEWISE_FN Real finish(outcome<Real> root) const {
    return root.value;
  }

  template <class Real>
  STRIDEWISE_FN Real derivative(outcome<Real> root, Real term, int64_t count) const {
    // An exact division has a branch, which a backward kernel would take anew for each row.
    return detail::slope_of_root(term, Real{0}, root.value, fast::divide(Real{1}, static_cast<Real>(count)));
  }
};

}  // namespace detail

/// The Euclidean norm.
inline constexpr detail::norm_reducer norm{};

inline constexpr detail::root_mean_square_reducer root_mean_square{};

}  // namespace stridewise
