// RMS norm and layer norm, for sw::rowwise.
#pragma once

#include "../stridewise.cuh"

namespace stridewise::ops {

/// Inputs: x and the weight.
struct rms_norm {
  static constexpr auto reducer = mean;
  float eps = 1e-6F;

  template <class T>
  STRIDEWISE_FN T term(T x, T /*weight*/) const {
    return x * x;
  }

  template <class T>
  STRIDEWISE_FN T operator()(T mean_square, T x, T weight) const {
    return x * stridewise::rsqrt(mean_square + eps) * weight;
  }
};

/// Inputs: x, the residual and the weight. Outputs: the norm of x + residual, and that sum.
struct add_rms_norm {
  static constexpr auto reducer = mean;
  float eps = 1e-6F;

  template <class T>
  STRIDEWISE_FN T term(T x, T residual, T /*weight*/) const {
    return (x + residual) * (x + residual);
  }

  template <class T>
  STRIDEWISE_FN auto operator()(T mean_square, T x, T residual, T weight) const {
    return ::cuda::std::tuple<T, T>{rms_norm{eps}(mean_square, x + residual, weight), x + residual};
  }
};

/// Inputs: x, the weight and the bias.
struct layer_norm {
  static constexpr auto reducer = moments;
  float eps = 1e-5F;

  template <class T>
  STRIDEWISE_FN T term(T x, T /*weight*/, T /*bias*/) const {
    return x;
  }

  template <class T>
  STRIDEWISE_FN T operator()(T average, T variance, T x, T weight, T bias) const {
    return (x - average) * stridewise::rsqrt(variance + eps) * weight + bias;
  }
};

/// The same, with two more outputs for each row: the mean, and 1 / sqrt(variance + eps).
struct layer_norm_with_stats : layer_norm {
  template <class T>
  STRIDEWISE_FN auto operator()(T average, T variance, T x, T weight, T bias) const {
    return ::cuda::std::tuple<T, T, T>{layer_norm::operator()(average, variance, x, weight, bias), average,
                                       stridewise::rsqrt(variance + eps)};
  }
};

}  // namespace stridewise::ops
