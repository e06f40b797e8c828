// Cross-entropy, for sw::rowwise.
#pragma once

#include "softmax.cuh"

namespace stridewise::ops {

/// Inputs: the logits, each row's target, and `sw::index` of the classes' axis; nothing else may number the classes.
/// Output: the loss, for each row. It is 0 where the target is `ignored`, and NaN where it is no class.
struct cross_entropy {
  using label = ::cuda::std::int64_t;

  struct logit {
    template <class T>
    STRIDEWISE_FN T operator()(T x, label /*target*/, label /*column*/) const {
      return x;
    }
  };

  struct target_logit {
    template <class T>
    STRIDEWISE_FN T operator()(T x, label target, label column) const {
      return column == target ? x : T{0};
    }
  };

  /// The loss is linear in this sum, so its gradient does without it.
  struct sum_and_count : stridewise::reducer<sum_and_count> {
    static constexpr bool is_saved = false;

    template <class T>
    STRIDEWISE_FN T identity() const {
      return 0;
    }

    template <class T>
    STRIDEWISE_FN T add(T total, T term) const {
      return total + term;
    }

    template <class T>
    STRIDEWISE_FN T merge(T a, T b) const {
      return a + b;
    }

    template <class T>
    STRIDEWISE_FN ::cuda::std::tuple<T, label> finish(T total, label count) const {
      return {total, count};
    }

    template <class T>
    STRIDEWISE_FN ::cuda::std::tuple<T, T> derivative(T /*total*/, T /*term*/) const {
      return {1, 0};
    }
  };

  static constexpr auto reducer =
      fuse(max_and_sum_exp.with_detached_max().of(logit{}), sum_and_count{}.of(target_logit{}));
  static constexpr unsigned per_row_inputs = 1U << 1U;  // the target
  label ignored = -100;

  template <class T>
  STRIDEWISE_FN T operator()(T greatest, T total, T chosen, label classes, T /*x*/, label target,
                             label /*column*/) const {
    if (target == ignored) return 0;
    const T loss = (greatest - chosen) + stridewise::log(softmax::denominator(greatest, total));
    const bool is_class = target >= 0 && target < classes;
    return is_class ? loss : loss * ::cuda::std::numeric_limits<T>::quiet_NaN();  // the gradient is NaN too
  }
};

}  // namespace stridewise::ops
