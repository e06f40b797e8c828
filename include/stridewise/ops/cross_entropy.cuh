// Cross-entropy, for sw::rowwise.
#pragma once

#include "../stridewise.cuh"

namespace stridewise::ops {

/// Inputs: the logits, each row's target, and `sw::index` of the classes' axis. Output: the loss, for
/// each row. It is 0 where the target is `ignored`, and NaN where it is no class.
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

  struct is_target {
    template <class T>
    STRIDEWISE_FN bool operator()(T /*x*/, label target, label column) const {
      return column == target;
    }
  };

  static constexpr auto reducer =
      fuse(max_and_sum_exp.with_detached_max().of(logit{}), sum.of(target_logit{}), any.of(is_target{}));
  label ignored = -100;

  template <class T>
  STRIDEWISE_FN T operator()(T greatest, T total, T chosen, bool is_class, T /*x*/, label target,
                             label /*column*/) const {
    if (target == ignored) return 0;
    const T loss = (greatest - chosen) + stridewise::log(total);
    return is_class ? loss : loss * ::cuda::std::numeric_limits<T>::quiet_NaN();  // the gradient is NaN too
  }
};

}  // namespace stridewise::ops
