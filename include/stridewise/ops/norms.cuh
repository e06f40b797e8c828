// RMS norm and layer norm, for sw::rowwise. Each reduces to its divisor, which is in range wherever the row is.
#pragma once

#include "../stridewise.cuh"

namespace stridewise::ops {

/// Inputs: x and the weight.
struct rms_norm {
  double eps = 1e-6;

  STRIDEWISE_FN constexpr auto reducer() const { return decltype(root_mean_square){}.with_eps(eps); }

  template <class T>
  STRIDEWISE_FN T term(T x, T /*weight*/) const {
    return x;
  }

  template <class T>
  STRIDEWISE_FN T operator()(T root, T x, T weight) const {
    return stridewise::standardize(x, T{0}, root) * weight;
  }
};

/// Inputs: x, the residual and the weight. Outputs: the norm of x + residual, and that sum.
struct add_rms_norm {
  double eps = 1e-6;

  STRIDEWISE_FN constexpr auto reducer() const { return rms_norm{eps}.reducer(); }

  template <class T>
  STRIDEWISE_FN T term(T x, T residual, T /*weight*/) const {
    return x + residual;
  }

  template <class T>
  STRIDEWISE_FN auto operator()(T root, T x, T residual, T weight) const {
    return ::cuda::std::tuple<T, T>{rms_norm{}(root, x + residual, weight), x + residual};
  }
};

/// Inputs: x, the weight and the bias.
struct layer_norm {
  double eps = 1e-5;

  STRIDEWISE_FN constexpr auto reducer() const { return decltype(moments){}.with_deviation(eps); }

  template <class T>
  STRIDEWISE_FN T term(T x, T /*weight*/, T /*bias*/) const {
    return x;
  }

  template <class T>
  STRIDEWISE_FN T operator()(T average, T deviation, T x, T weight, T bias) const {
    return stridewise::standardize(x, average, deviation) * weight + bias;
  }
};

/// The same, with two more outputs for each row: the mean, and 1 / sqrt(variance + eps).
struct layer_norm_with_stats : layer_norm {
  template <class T>
  STRIDEWISE_FN auto operator()(T average, T deviation, T x, T weight, T bias) const {
    return ::cuda::std::tuple<T, T, T>{layer_norm::operator()(average, deviation, x, weight, bias), average,
                                       1 / deviation};
  }
};

}  // namespace stridewise::ops
