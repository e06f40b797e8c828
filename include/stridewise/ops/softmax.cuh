// Softmax and its kin, for sw::rowwise. A row with +inf, or with nothing but -inf, gives NaN, as in PyTorch.
#pragma once

#include "../stridewise.cuh"

namespace stridewise::ops {

struct softmax {
  static constexpr auto reducer = max_and_sum_exp.with_detached_max();

  /// The sum of exp(x - greatest), which is NaN where the greatest is infinite. The reducer's is not.
  template <class T>
  STRIDEWISE_FN static T denominator(T greatest, T total) {
    return total + 0 * stridewise::detach(greatest);
  }

  // The fast exponential's error is of the size that rounding `x - greatest` brings anyway.
  template <class T>
  STRIDEWISE_FN T operator()(T greatest, T total, T x) const {
    return fast::exp(x - greatest) * (1 / denominator(greatest, total));
  }
};

struct log_softmax {
  static constexpr auto reducer = max_and_sum_exp.with_detached_max();

  template <class T>
  STRIDEWISE_FN T operator()(T greatest, T total, T x) const {
    return (x - greatest) - stridewise::log(softmax::denominator(greatest, total));
  }
};

/// A reducer for losses. Its results are the greatest logit m, and the log of the sum of exp(x - m). Apart, they keep
/// the digits of a log-probability (x - m) - log, however large the logits are.
inline constexpr auto log_normalizer = max_and_sum_exp.with_detached_max().with_log();

/// From the results of `log_normalizer`.
template <class T>
STRIDEWISE_FN T log_probability(T x, T greatest, T log_total) {
  return (x - stridewise::detach(greatest)) - log_total;
}

/// Inputs: x, and a mask that is true where x counts. The other outputs are 0, even if the whole row is masked.
struct masked_softmax {
  static constexpr auto reducer = max_and_sum_exp.with_detached_max();

  template <class T, class Mask>
  STRIDEWISE_FN T term(T x, Mask counts) const {
    static_assert(::cuda::std::is_integral_v<Mask>, "Stridewise: a mask is true where x counts, and is not added to x");
    return counts ? x : -::cuda::std::numeric_limits<T>::infinity();
  }

  template <class T>
  STRIDEWISE_FN T operator()(T greatest, T total, T x, bool counts) const {
    const T probability = softmax{}(greatest, total, x);
    return counts ? probability : T{0};
  }
};

/// Inputs: x, `sw::index(-2)` and `sw::index(-1)`. Query i sees the keys up to i + `offset`.
struct causal_softmax {
  using position = ::cuda::std::int64_t;
  static constexpr auto reducer = max_and_sum_exp.with_detached_max();
  position offset = 0;

  template <class T>
  STRIDEWISE_FN T term(T x, position query, position key) const {
    return masked_softmax{}.term(x, key - query <= offset);
  }

  template <class T>
  STRIDEWISE_FN T operator()(T greatest, T total, T x, position query, position key) const {
    return masked_softmax{}(greatest, total, x, key - query <= offset);
  }
};

}  // namespace stridewise::ops
