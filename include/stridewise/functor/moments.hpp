// Mean and variance in one pass.
#pragma once

#include "../scalar/fast.hpp"
#include "arithmetic_reducers.hpp"

namespace stridewise {
namespace detail {

/// Sums about a center that follows the mean. Near the mean nothing cancels, however large it is
/// beside the spread; and unlike Welford's update, most steps need no division.
template <class T>
struct centered_sums {
  T count;
  T center;   // always finite
  T sum;      // of term - center
  T squares;  // of the same
};

struct moments_reducer : reducer<moments_reducer> {
  template <class Term, class Usual>
  using accumulator = fractional<Usual>;

  double correction = 0;

  /// Divides the variance by n - `subtracted`; 1 gives the sample variance.
  constexpr moments_reducer with_correction(double subtracted) const { return {{}, subtracted}; }

  template <class T>
  STRIDEWISE_FN centered_sums<T> identity() const {
    static_assert(cstd::is_floating_point_v<T>, "Stridewise: sw::moments takes one real input");
    return {0, 0, 0, 0};
  }

  template <class T>
  STRIDEWISE_FN centered_sums<T> add(centered_sums<T> state, T term) const {
    return add_pack(state, batch<T, 1>{term});
  }

  template <class T, size_t N>
  STRIDEWISE_FN centered_sums<T> add_pack(centered_sums<T> state, const cstd::array<T, N>& terms) const {
    state = near_mean(state, terms[0]);
    T sum = terms[0] - state.center;
    T squares = sum * sum;
    for (size_t j = 1; j < N; ++j) {
      const T distance = terms[j] - state.center;
      sum += distance;
      squares += distance * distance;
    }
    return {state.count + N, state.center, state.sum + sum, state.squares + squares};
  }

  template <class T>
  STRIDEWISE_FN centered_sums<T> merge(centered_sums<T> a, centered_sums<T> b) const {
    if (a.count == 0) return b;
    const T mean = a.center + fast::divide(a.sum + about(b, a.center).sum, a.count + b.count);
    if (stridewise::isfinite(mean)) a = about(a, mean);
    b = about(b, a.center);
    return {a.count + b.count, a.center, a.sum + b.sum, a.squares + b.squares};
  }

  template <class T>
  STRIDEWISE_FN tuple<T, T> finish(centered_sums<T> state, int64_t count) const {
    const T shift = state.sum / static_cast<T>(count);
    return {state.center + shift, not_negative(state.squares - state.sum * shift) / divisor<T>(count)};
  }

  template <class T>
  STRIDEWISE_FN tuple<T, T> derivative(centered_sums<T> state, T term, int64_t count) const {
    const T shift = state.sum / static_cast<T>(count);
    return {1 / static_cast<T>(count), (term - state.center - shift) * (2 / divisor<T>(count))};
  }

 private:
  /// `sw::maximum` is inline assembly, which the compiler would repeat for each element of a backward pass.
  template <class T>
  STRIDEWISE_FN static T not_negative(T x) {
    return x < 0 ? 0 : x;
  }

  template <class T>
  STRIDEWISE_FN T divisor(int64_t count) const {
    return not_negative(static_cast<T>(count) - static_cast<T>(correction));
  }

  template <class T>
  STRIDEWISE_FN static centered_sums<T> about(centered_sums<T> state, T center) {
    const T shift = state.center - center;
    const T sum = state.sum + state.count * shift;
    return {state.count, center, sum, state.squares + shift * (state.sum + sum)};
  }

  /// Moves the center to the mean once their distance makes up half the squares. An empty state takes `guess`.
  template <class T>
  STRIDEWISE_FN static centered_sums<T> near_mean(centered_sums<T> state, T guess) {
    if (2 * state.sum * state.sum < state.count * state.squares) return state;
    const T mean = state.count == 0 ? guess : state.center + fast::divide(state.sum, state.count);
    return stridewise::isfinite(mean) ? about(state, mean) : state;
  }
};

}  // namespace detail

/// Gives two results: the mean, and the variance.
inline constexpr detail::moments_reducer moments{};

}  // namespace stridewise
