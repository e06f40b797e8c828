// Mean and variance in one pass.
#pragma once

#include "scaling.hpp"

namespace stridewise {
namespace detail {

/// Sums about a center that follows the mean. Near the mean nothing cancels, however large it is
/// beside the spread; and unlike Welford's update, most steps need no division.
///
/// If the greatest term's square is not ordinary, the terms are scaled by a negative factor. A fifth word would halve
/// the packs of columns, so the count tells of that: it is marked, which is to multiply it by the factor too.
template <class T>
struct centered_sums {
  T count;
  T center;   // always finite
  T sum;      // of term - center
  T squares;  // of the same

  /// Beside a NaN the other terms may be huge.
  STRIDEWISE_FN static T factor_for(T reach) {
    return scaling<T>::choose(!is_ordinary(reach), !(reach < 1), -1).factor;
  }

  STRIDEWISE_FN scaling<T> scale() const { return scaling<T>::choose(count < 0, count >= -1, -1); }

  /// About the square of the greatest term, or a sum of such.
  STRIDEWISE_FN T reach() const { return (center * center + squares) * scale().inverse * scale().inverse; }

  /// Scaled by `factor` instead, and not marked.
  STRIDEWISE_FN centered_sums rescaled(T factor) const {
    const T undo = scale().inverse;
    const T ratio = factor * undo;
    return {count * undo, center * ratio, sum * ratio, squares * ratio * ratio};
  }

  /// It must not be marked.
  STRIDEWISE_FN centered_sums about(T other) const {
    const T shift = center - other;
    const T moved = sum + count * shift;
    return {count, other, moved, squares + shift * (sum + moved)};
  }

  /// From the center to the mean of `n` terms.
  STRIDEWISE_FN T shift(int64_t n) const { return sum * (1 / static_cast<T>(n)); }
  STRIDEWISE_FN T mean(int64_t n) const { return (center + shift(n)) * scale().inverse + 0; }  // never -0
  STRIDEWISE_FN scaled_squares<T> about_mean(int64_t n) const {
    return {not_negative(squares - sum * shift(n)), scale()};
  }

  /// `sw::maximum` is inline assembly, which the compiler would repeat for each element of a backward pass.
  STRIDEWISE_FN static T not_negative(T x) { return x < 0 ? 0 : x; }
};

template <class Self>
struct centering : fractional_reducer<Self> {
  double correction = 0;

  template <class T>
  STRIDEWISE_FN centered_sums<T> identity() const {
    static_assert(cstd::is_floating_point_v<T>, "Stridewise: sw::moments takes one real input");
    return {0, 0, 0, 0};
  }

  /// The center moves to the mean once their distance makes up half the squares. An empty or marked state fails the
  /// same test. The branches only prepare the state: if they added the terms too, a pack of columns would spill
  /// registers.
  template <class T, size_t N>
  STRIDEWISE_FN centered_sums<T> add_pack(centered_sums<T> state, const cstd::array<T, N>& terms) const {
    const T reach = detail::sum_squares(terms);
    T factor = 1;
    if (!(2 * state.sum * state.sum < state.count * state.squares && reach <= scale_up<T>())) {
      if (STRIDEWISE_DETAIL_SELDOM(state.count < 0 || !detail::is_ordinary(reach))) {
        factor = centered_sums<T>::factor_for(reach + state.reach());
        state = state.rescaled(factor);
      }
      const T mean = state.count == 0 ? terms[0] * factor : state.center + fast::divide(state.sum, state.count);
      if (stridewise::isfinite(mean)) state = state.about(mean);
      state.count *= factor;
    }
    T sum = terms[0] * factor - state.center;
    T squares = sum * sum;
    for (size_t j = 1; j < N; ++j) {
      const T distance = terms[j] * factor - state.center;
      sum += distance;
      squares += distance * distance;
    }
    return {state.count + N * factor, state.center, state.sum + sum, state.squares + squares};
  }

  template <class T>
  STRIDEWISE_FN centered_sums<T> merge(centered_sums<T> a, centered_sums<T> b) const {
    if (a.count == 0) return b;
    T factor = 1;
    if (STRIDEWISE_DETAIL_SELDOM(a.count < 0 || b.count < 0)) {
      factor = centered_sums<T>::factor_for(a.reach() + b.reach());
      a = a.rescaled(factor);
      b = b.rescaled(factor);
    }
    const T mean = a.center + fast::divide(a.sum + b.about(a.center).sum, a.count + b.count);
    if (stridewise::isfinite(mean)) a = a.about(mean);
    b = b.about(a.center);
    return {(a.count + b.count) * factor, a.center, a.sum + b.sum, a.squares + b.squares};
  }

 protected:
  /// Of each square in the variance.
  template <class T>
  STRIDEWISE_FN T weight(int64_t count) const {
    return 1 / centered_sums<T>::not_negative(static_cast<T>(count) - static_cast<T>(correction));
  }
};

template <class T>
struct alignas(16) spread {
  T mean;
  T deviation;
  centered_row_scale<T> scale;
};

template <bool IsScaled>
struct deviation_reducer : centering<deviation_reducer<IsScaled>> {
  double eps = 0;

  /// Gives both results in units of the row's own, and then their scale, for `sw::standardize`.
  STRIDEWISE_FN constexpr deviation_reducer<true> scaled() const { return {{{}, this->correction}, eps}; }

  template <class T>
  STRIDEWISE_FN spread<T> condense(centered_sums<T> state, int64_t count) const {
    const auto [root, factor] = state.about_mean(count).root(this->template weight<T>(count), eps, state.mean(count));
    const T ratio = state.scale().inverse * factor;
    const T mean = state.center + state.shift(count);
    return {mean * ratio + 0, root, {factor, ((state.center - mean) + state.shift(count)) * ratio}};
  }

  template <class T>
  STRIDEWISE_FN auto finish(spread<T> row) const {
    if constexpr (IsScaled) return cstd::make_tuple(row.mean, row.deviation, row.scale);
    else return tuple<T, T>(row.mean / row.scale.factor, row.deviation / row.scale.factor);
  }

  template <class T>
  STRIDEWISE_FN auto derivative(spread<T> row, T term, int64_t count) const {
    const T unit = IsScaled ? row.scale.factor : 1;
    const T of_mean = unit * (1 / static_cast<T>(count));
    const rate<T> of_deviation =
        detail::slope_of_root(term, row.mean, row.deviation, row.scale, unit * this->template weight<T>(count));
    if constexpr (IsScaled) return cstd::make_tuple(of_mean, of_deviation, 0);
    else return cstd::make_tuple(of_mean, of_deviation);
  }

  template <class T, class D, class... Scale>
  STRIDEWISE_FN auto derivative_from_results(spread<T> row, D term, int64_t count, D mean, D deviation,
                                             Scale...) const {
    const T unit = IsScaled ? row.scale.factor : 1;
    const D distance = term * unit - mean - row.scale.residual * (unit / row.scale.factor);
    const D of_deviation = deviation == 0 ? D(0) : distance / deviation * (unit * this->template weight<T>(count));
    return cstd::make_tuple(unit / static_cast<T>(count), of_deviation, Scale{}.factor...);
  }
};

struct moments_reducer : centering<moments_reducer> {
  /// Divides the variance by n - `subtracted`; 1 gives the sample variance.
  STRIDEWISE_FN constexpr moments_reducer with_correction(double subtracted) const { return {{{}, subtracted}}; }

  /// Gives sqrt(variance + eps) in place of the variance, which leaves the range long before that does.
  STRIDEWISE_FN constexpr deviation_reducer<false> with_deviation(double eps = 0) const {
    return {{{}, correction}, eps};
  }

  template <class T>
  STRIDEWISE_FN tuple<T, T> finish(centered_sums<T> state, int64_t count) const {
    return {state.mean(count), state.about_mean(count).times(weight<T>(count))};
  }

  template <class T>
  STRIDEWISE_FN tuple<T, T> derivative(centered_sums<T> state, T term, int64_t count) const {
    const T distance = term * state.scale().factor - state.center - state.shift(count);
    return {1 / static_cast<T>(count), distance * (2 * weight<T>(count) * state.scale().inverse)};
  }

  template <class T, class D>
  STRIDEWISE_FN tuple<T, D> derivative_from_results(centered_sums<T> state, D term, int64_t count, D mean, D) const {
    const auto [of_mean, of_variance] = derivative(state, term.value, count);
    return {of_mean, D(of_variance, (term.slope - mean.slope) * (2 * weight<T>(count)))};
  }
};

}  // namespace detail

/// Gives two results: the mean, and the variance.
inline constexpr detail::moments_reducer moments{};

}  // namespace stridewise
