// Activations, for sw::elementwise.
#pragma once

#include "../stridewise.cuh"

namespace stridewise::detail {

/// x times a gate that rises from 0 to 1. Far out the gate is one of those exactly, and its flat slope must
/// not meet an infinity, in x or in a power of x.
template <class T>
STRIDEWISE_FN T self_gated(T x, T gate) {
  const T product = x * gate;
  return x > 1000 ? x : x < -1000 ? T(-0.0F) : product;
}

}  // namespace stridewise::detail

namespace stridewise::ops {

struct relu {
  template <class T>
  STRIDEWISE_FN T operator()(T x) const {
    return x <= 0 ? T{0} : x;  // at 0, `maximum` would have a slope of a half
  }
};

struct leaky_relu {
  double slope = 0.01;

  template <class T>
  STRIDEWISE_FN T operator()(T x) const {
    return x > 0 ? x : x * static_cast<T>(slope);
  }
};

struct sigmoid {
  template <class T>
  STRIDEWISE_FN T operator()(T x) const {
    return stridewise::sigmoid(x);
  }
};

struct tanh {
  template <class T>
  STRIDEWISE_FN T operator()(T x) const {
    return stridewise::tanh(x);
  }
};

struct softplus {
  template <class T>
  STRIDEWISE_FN T operator()(T x) const {
    return relu{}(x) + stridewise::log1p(stridewise::exp(x > 0 ? -x : x));
  }
};

struct silu {
  template <class T>
  STRIDEWISE_FN T operator()(T x) const {
    return detail::self_gated(x, stridewise::sigmoid(x));
  }
};

struct gelu {
  template <class T>
  STRIDEWISE_FN T operator()(T x) const {
    return detail::self_gated(x, stridewise::normal_cdf(x));
  }
};

/// The approximation by tanh, written with the sigmoid, in which the lower tail does not cancel.
struct gelu_tanh {
  template <class T>
  STRIDEWISE_FN T operator()(T x) const {
    const T cubic = x + static_cast<T>(0.044715) * x * x * x;
    return detail::self_gated(x, stridewise::sigmoid(static_cast<T>(1.5957691216057308) * cubic));
  }
};

template <class Activation>
struct gated {
  template <class T>
  STRIDEWISE_FN T operator()(T gate, T up) const {
    return stridewise::call(Activation{}, gate) * up;
  }
};

using swiglu = gated<silu>;
using geglu = gated<gelu>;

}  // namespace stridewise::ops
