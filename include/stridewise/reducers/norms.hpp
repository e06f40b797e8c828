// norm and root_mean_square.
#pragma once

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

/// The root of the sum of the squares, or of their mean.
template <bool IsMean, bool IsScaled = false>
struct root_reducer : fractional_reducer<root_reducer<IsMean, IsScaled>> {
  double eps = 0;

  /// Adds this under the root.
  STRIDEWISE_FN constexpr root_reducer with_eps(double added) const { return {{}, added}; }

  /// Gives the root in units of the row's own, and then their scale, for `sw::standardize`.
  STRIDEWISE_FN constexpr root_reducer<IsMean, true> scaled() const { return {{}, eps}; }

  template <class T>
  STRIDEWISE_FN square_sums<precision_of<T>> identity() const {
    return {0, 0};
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

  template <class Real>
  STRIDEWISE_FN scaled_root<Real> condense(square_sums<Real> state, int64_t count) const {
    return state.total().root(IsMean ? 1 / static_cast<Real>(count) : 1, eps);
  }

  template <class Real>
  STRIDEWISE_FN auto finish(scaled_root<Real> row) const {
    if constexpr (IsScaled) return tuple<Real, row_scale<Real>>(row.root, {row.factor});
    else return row.root / row.factor;
  }

  template <class Real>
  STRIDEWISE_FN auto derivative(scaled_root<Real> row, Real term, int64_t count) const {
    // An exact division has a branch, which a backward kernel would take anew for each row.
    const Real weight = fast::divide(IsScaled ? row.factor : 1, static_cast<Real>(IsMean ? count : 1));
    const rate<Real> slope = detail::slope_of_root(term, Real{0}, row.root, row_scale<Real>{row.factor}, weight);
    if constexpr (IsScaled) return tuple<rate<Real>, Real>(slope, 0);
    else return slope;
  }

  template <class Real, class D, class... Scale>
  STRIDEWISE_FN auto derivative_from_results(scaled_root<Real> row, D term, int64_t count, D root, Scale...) const {
    const Real unit = IsScaled ? row.factor : 1;
    const D slope = root == 0 ? D(0) : term * unit / root * (unit / static_cast<Real>(IsMean ? count : 1));
    if constexpr (IsScaled) return tuple<D, Real>(slope, 0);
    else return slope;
  }

 private:
  template <class Real>
  STRIDEWISE_FN static Real merge_outlying(Real a, Real b) {
    return (a > 0) == (b > 0) ? a + b : ::fmax(a, b);
  }
};

}  // namespace detail

/// The Euclidean norm.
inline constexpr detail::root_reducer<false> norm{};

inline constexpr detail::root_reducer<true> root_mean_square{};

}  // namespace stridewise
