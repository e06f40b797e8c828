// RMS norm and layer norm, for sw::rowwise.
#pragma once

#include "../stridewise.cuh"

namespace stridewise::ops {

/// Inputs: x and the weight.
struct rms_norm {
  double eps = 1e-6;

  STRIDEWISE_FN constexpr auto reducer() const { return decltype(root_mean_square){}.with_eps(eps).scaled(); }

  template <class T>
  STRIDEWISE_FN T term(T x, T /*weight*/) const {
    return x;
  }

  template <class T, class Scale>
  STRIDEWISE_FN T operator()(T root, Scale scale, T x, T weight) const {
    return stridewise::standardize(x, T{0}, root, scale) * weight;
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

  template <class T, class Scale>
  STRIDEWISE_FN auto operator()(T root, Scale scale, T x, T residual, T weight) const {
    return ::cuda::std::tuple<T, T>{rms_norm{}(root, scale, x + residual, weight), x + residual};
  }
};

/// Inputs: x, the weight and the bias.
struct layer_norm {
  double eps = 1e-5;

  STRIDEWISE_FN constexpr auto reducer() const { return decltype(moments){}.with_deviation(eps).scaled(); }

  template <class T>
  STRIDEWISE_FN T term(T x, T /*weight*/, T /*bias*/) const {
    return x;
  }

  template <class T, class Scale>
  STRIDEWISE_FN T operator()(T average, T deviation, Scale scale, T x, T weight, T bias) const {
    return stridewise::standardize(x, average, deviation, scale) * weight + bias;
  }
};

/// The same, with two more outputs for each row: the mean, and 1 / sqrt(variance + eps).
struct layer_norm_with_stats : layer_norm {
  template <class T, class Scale>
  STRIDEWISE_FN auto operator()(T average, T deviation, Scale scale, T x, T weight, T bias) const {
    return ::cuda::std::tuple<T, T, T>{layer_norm::operator()(average, deviation, scale, x, weight, bias),
                                       average / scale.factor, scale.factor / deviation};
  }
};

}  // namespace stridewise::ops
