// The entropy of a softmax, in one pass over the logits. A logit of -inf is a class with no probability.
#pragma once

#include "softmax.cuh"

namespace stridewise::ops {

/// The logarithm of a probability, raised from -inf to where its product with that probability is still 0.
template <class T>
STRIDEWISE_FN T finite_log(T log_p) {
  return stridewise::maximum(log_p, T{-1e30F});
}

/// A reducer whose results are those of `log_normalizer`, and then the entropy.
struct softmax_entropy : reducer<softmax_entropy> {
  template <class T>
  struct sums {
    T greatest;
    T total;     // of exp(x - greatest)
    T weighted;  // of the same times x - greatest
  };

  template <class T>
  struct results {
    T greatest;
    T log_total;
    T entropy;
  };

  template <class T>
  STRIDEWISE_FN sums<T> identity() const {
    return {::cuda::std::numeric_limits<T>::lowest(), 0, 0};
  }

  template <class T, ::cuda::std::size_t N>
  STRIDEWISE_FN sums<T> add_pack(sums<T> state, const ::cuda::std::array<T, N>& logits) const {
    T greatest = state.greatest;
    for (const T& x : logits) greatest = stridewise::maximum(greatest, x);
    state = below(greatest, state);
    for (const T& x : logits) {
      const T distance = ops::finite_log(x - greatest);
      const T share = fast::exp(distance);
      state.total += share;
      state.weighted += share * distance;
    }
    return state;
  }

  template <class T>
  STRIDEWISE_FN sums<T> add(sums<T> state, T x) const {
    return add_pack(state, ::cuda::std::array<T, 1>{x});
  }

  template <class T>
  STRIDEWISE_FN sums<T> merge(sums<T> a, sums<T> b) const {
    const T greatest = stridewise::maximum(a.greatest, b.greatest);
    a = below(greatest, a);
    b = below(greatest, b);
    return {greatest, a.total + b.total, a.weighted + b.weighted};
  }

  /// A row with +inf has NaN for its sums, and one with nothing but -inf has 0.
  template <class T>
  STRIDEWISE_FN results<T> condense(sums<T> state, ::cuda::std::int64_t /*count*/) const {
    const T mean = state.weighted / state.total;
    const T log_total = stridewise::log(state.total + 0 * mean);
    return {state.total == 0 ? -::cuda::std::numeric_limits<T>::infinity() : state.greatest, log_total,
            log_total - mean};
  }

  template <class T>
  STRIDEWISE_FN ::cuda::std::tuple<T, T, T> finish(results<T> row) const {
    return {row.greatest, row.log_total, row.entropy};
  }

  /// A row with nothing but -inf has no slope, so that it can be ignored.
  template <class T>
  STRIDEWISE_FN ::cuda::std::tuple<T, T, T> derivative(results<T> row, T x) const {
    if (row.greatest == -::cuda::std::numeric_limits<T>::infinity()) row = {0, 0, 0};
    const T log_p = ops::finite_log(ops::log_probability(x, row.greatest, row.log_total));
    const T p = fast::exp(log_p);
    return {0, p, -p * (log_p + row.entropy)};
  }

  template <class T, class D>
  STRIDEWISE_FN auto derivative_from_results(results<T>, D x, ::cuda::std::int64_t /*count*/, D greatest, D log_total,
                                             D entropy) const {
    return derivative(results<D>{greatest, log_total, entropy}, x);
  }

 private:
  /// The same sums, taken from another logit that is no less.
  template <class T>
  STRIDEWISE_FN static sums<T> below(T greatest, sums<T> state) {
    const T shift = ops::finite_log(state.greatest - greatest);
    const T total = fast::exp(shift) * state.total;
    return {greatest, total, fast::exp(shift) * state.weighted + shift * total};
  }
};

}  // namespace stridewise::ops
