// Losses of logits and a target class, for sw::rowwise. Their inputs are the logits, each row's target, and `sw::index`
// of the classes' axis; nothing else may number the classes. Their outputs are for each row.
#pragma once

#include "entropy.cuh"
#include "probability.cuh"

namespace stridewise::ops {

/// The loss is 0 where the target is `ignored`, and NaN where it is no class.
struct cross_entropy {
  using label = ::cuda::std::int64_t;

  // The loss is linear in the target's logit, so its gradient does without that sum.
  static constexpr auto reducer = each(max_and_sum_exp.with_detached_max(), sum.unsaved()).with_count();
  static constexpr unsigned per_row_inputs = 1U << 1U;  // the target
  label ignored = -100;

  template <class T>
  STRIDEWISE_FN ::cuda::std::tuple<T, T> term(T x, label target, label column) const {
    return {x, column == target ? x : T{0}};
  }

  template <class T>
  STRIDEWISE_FN T operator()(T greatest, T total, T chosen, label classes, T /*x*/, label target,
                             label /*column*/) const {
    if (target == ignored) return 0;
    return if_class((greatest - chosen) + stridewise::log(softmax::denominator(greatest, total)), target, classes);
  }

  template <class T>
  STRIDEWISE_FN static T if_class(T loss, label target, label classes) {
    const bool is_class = target >= 0 && target < classes;
    return is_class ? loss : loss * ::cuda::std::numeric_limits<T>::quiet_NaN();  // the gradient is NaN too
  }
};

/// The same with three options, each of which is off at 0. Logits other than -inf become `soft_cap` tanh(x /
/// `soft_cap`). A share `smoothing` of the target is spread over all classes. `z_loss` times the square of the
/// logsumexp is added.
struct regularized_cross_entropy {
  using label = cross_entropy::label;

  static constexpr auto reducer = stages(each(log_normalizer, sum.unsaved()).with_count(), sum.unsaved());
  static constexpr unsigned per_row_inputs = cross_entropy::per_row_inputs;
  probability smoothing = 0;
  double soft_cap = 0;
  double z_loss = 0;
  label ignored = -100;

  template <class T>
  STRIDEWISE_FN T capped(T x) const {
    const auto cap = static_cast<plain_t<T>>(soft_cap);
    return cap == 0 || x == -::cuda::std::numeric_limits<T>::infinity() ? x : cap * stridewise::tanh(x * (1 / cap));
  }

  template <class T>
  STRIDEWISE_FN auto term(T x, label target, label column) const {
    return cross_entropy{}.term(capped(x), target, column);
  }

  /// The mean distance below the greatest logit. The logits' own mean would lose its digits.
  template <class T>
  STRIDEWISE_FN T term(T greatest, T /*log_total*/, T /*chosen*/, label classes, T x, label /*target*/,
                       label /*column*/) const {
    return smoothing > 0 ? (greatest - capped(x)) * (1 / static_cast<plain_t<T>>(classes)) : T{0};
  }

  template <class T>
  STRIDEWISE_FN T operator()(T greatest, T log_total, T chosen, label classes, T distance, T /*x*/, label target,
                             label /*column*/) const {
    using Real = plain_t<T>;
    if (target == ignored) return 0;
    T loss = log_total + static_cast<Real>(smoothing) * distance;
    if (smoothing < 1) loss += static_cast<Real>(1 - smoothing) * (greatest - chosen);  // which may be infinite
    if (z_loss != 0) loss += static_cast<Real>(z_loss) * (greatest + log_total) * (greatest + log_total);
    return cross_entropy::if_class(loss, target, classes);
  }
};

/// Outputs: the target's log-probability, and the entropy. The first is 0 where the target is `ignored`, and NaN where
/// it is no class.
struct log_prob_entropy {
  using label = cross_entropy::label;

  static constexpr auto reducer = each(softmax_entropy{}, sum.unsaved()).with_count();
  static constexpr unsigned per_row_inputs = cross_entropy::per_row_inputs;
  label ignored = -100;

  template <class T>
  STRIDEWISE_FN auto term(T x, label target, label column) const {
    return cross_entropy{}.term(x, target, column);
  }

  template <class T>
  STRIDEWISE_FN ::cuda::std::tuple<T, T> operator()(T greatest, T log_total, T entropy, T chosen, label classes,
                                                    T /*x*/, label target, label /*column*/) const {
    const T log_p = cross_entropy::if_class(ops::log_probability(chosen, greatest, log_total), target, classes);
    return {target == ignored ? T{0} : log_p, entropy};
  }
};

}  // namespace stridewise::ops
