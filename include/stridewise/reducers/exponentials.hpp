// logsumexp, and the two halves of it that softmax needs.
#pragma once

#include "extremes.hpp"

namespace stridewise {
namespace detail {

template <class T>
struct scaled_sum {
  T greatest;
  T sum;  // of exp(term - greatest)
};

// The fast exponential costs no accuracy here: its error grows with a term's distance below the
// greatest one, while that term's share of the sum falls exponentially.
template <class Self>
struct exponential : fractional_reducer<Self> {
  template <class T>
  STRIDEWISE_FN scaled_sum<T> identity() const {
    static_assert(cstd::is_floating_point_v<T>, "Stridewise: a sum of exponentials takes one real input");
    return {-cstd::numeric_limits<T>::infinity(), 0};
  }

  template <class T, size_t N>
  STRIDEWISE_FN scaled_sum<T> add_pack(scaled_sum<T> state, const cstd::array<T, N>& terms) const {
    const T greatest = extremum_reducer<true>{}.add_pack(state.greatest, terms);
    const T base = base_for(greatest);
    T of_pack = 0;
    for (const T& term : terms) of_pack += fast::exp(term - base);
    return {greatest, state.sum * fast::exp(state.greatest - base) + of_pack};
  }

  template <class T>
  STRIDEWISE_FN scaled_sum<T> merge(scaled_sum<T> a, scaled_sum<T> b) const {
    const T greatest = stridewise::maximum(a.greatest, b.greatest);
    const T base = base_for(greatest);
    return {greatest, a.sum * fast::exp(a.greatest - base) + b.sum * fast::exp(b.greatest - base)};
  }

  template <class T>
  STRIDEWISE_FN tuple<T, T> finish(scaled_sum<T> state) const {
    return {state.greatest, state.sum};
  }

 protected:
  /// Infinity less itself would be NaN.
  template <class T>
  STRIDEWISE_FN static T base_for(T greatest) {
    return stridewise::isinf(greatest) ? T{0} : greatest;
  }
};

/// The logarithm has branches, so a backward pass would take it again for each element unless it were saved.
template <class T>
struct max_and_log {
  T greatest;
  T log_sum;
};

/// A scan takes a logarithm for each term, and the fast one is well within its bound.
struct running_logsumexp_reducer : exponential<running_logsumexp_reducer> {
  template <class T>
  STRIDEWISE_FN max_and_log<T> condense(scaled_sum<T> state, int64_t /*count*/) const {
    return {state.greatest, detail::log_of_normal(state.sum)};
  }

  template <class T>
  STRIDEWISE_FN T finish(max_and_log<T> row) const {
    return row.greatest + row.log_sum;
  }
};

struct logsumexp_reducer : exponential<logsumexp_reducer> {
  STRIDEWISE_FN constexpr running_logsumexp_reducer for_scans() const { return {}; }

  template <class T>
  STRIDEWISE_FN max_and_log<T> condense(scaled_sum<T> state, int64_t /*count*/) const {
    return {state.greatest, stridewise::log(state.sum)};
  }

  template <class T>
  STRIDEWISE_FN T finish(max_and_log<T> row) const {
    return row.greatest + row.log_sum;
  }

  template <class T>
  STRIDEWISE_FN T derivative(max_and_log<T> row, T term) const {
    return fast::exp((term - row.greatest) - row.log_sum);  // beside +inf, a finite term has no share
  }

  template <class T, class D>
  STRIDEWISE_FN D derivative_from_results(max_and_log<T> row, D term, int64_t /*count*/, D result) const {
    return fast::exp((term - row.greatest) - row.log_sum - (result - detach(result)));
  }
};

struct log_normalizer_reducer : exponential<log_normalizer_reducer> {
  template <class T>
  STRIDEWISE_FN max_and_log<T> condense(scaled_sum<T> state, int64_t /*count*/) const {
    return {state.greatest, stridewise::log(state.sum + 0 * state.greatest)};
  }

  template <class T>
  STRIDEWISE_FN tuple<T, T> finish(max_and_log<T> row) const {
    return {row.greatest, row.log_sum};
  }

  template <class T>
  STRIDEWISE_FN tuple<T, T> derivative(max_and_log<T> row, T term) const {
    return {0, fast::exp((term - row.greatest) - row.log_sum)};
  }

  template <class T, class D>
  STRIDEWISE_FN tuple<D, D> derivative_from_results(max_and_log<T>, D term, int64_t, D greatest, D log_sum) const {
    return derivative(max_and_log<D>{greatest, log_sum}, term);
  }
};

struct detached_max_and_sum_exp_reducer : exponential<detached_max_and_sum_exp_reducer> {
  /// Gives the logarithm of the sum in its place, or NaN if the greatest term is infinite.
  STRIDEWISE_FN constexpr log_normalizer_reducer with_log() const { return {}; }

  template <class T>
  STRIDEWISE_FN tuple<T, T> derivative(scaled_sum<T> state, T term) const {
    return {0, fast::exp(term - base_for(state.greatest))};
  }

  template <class T, class D>
  STRIDEWISE_FN tuple<D, D> derivative_from_results(scaled_sum<T>, D term, int64_t, D greatest, D total) const {
    return derivative(scaled_sum<D>{greatest, total}, term);
  }
};

struct max_and_sum_exp_reducer : exponential<max_and_sum_exp_reducer> {
  /// The same results, but derivatives take the greatest term for a constant, and need not count its ties. That is
  /// right where any other shift would do as well, as in softmax.
  STRIDEWISE_FN constexpr detached_max_and_sum_exp_reducer with_detached_max() const { return {}; }

  STRIDEWISE_FN constexpr counting_ties<max_and_sum_exp_reducer, true> differentiable() const { return {}; }

  template <class T>
  STRIDEWISE_FN static T extreme(scaled_sum<T> state) {
    return state.greatest;
  }

  /// The greatest term scales the whole sum. In softmax that cancels, but not in 1 / sum.
  template <class T>
  STRIDEWISE_FN static tuple<T, T> derivative_given(scaled_sum<T> state, T term, T share) {
    return {share, fast::exp(term - base_for(state.greatest)) - share * state.sum};
  }
};

}  // namespace detail

inline constexpr detail::logsumexp_reducer logsumexp{};

/// Gives two results: the greatest term m, and the sum of exp(term - m).
inline constexpr detail::max_and_sum_exp_reducer max_and_sum_exp{};

}  // namespace stridewise
