// The norms, for sw::rowwise.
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

/// A layer norm whose rows are the groups. View x as [N, groups, C / groups, ...], with the axes from 2 on as the row,
/// and the weight and the bias as [groups, C / groups, 1, ...].
struct group_norm : layer_norm {};

/// Inputs: x, a scale and a shift, which usually differ from sample to sample. Output: norm(x) (1 + scale) + shift.
struct adaptive_layer_norm {
  double eps = 1e-6;

  STRIDEWISE_FN constexpr auto reducer() const { return layer_norm{eps}.reducer(); }

  template <class T>
  STRIDEWISE_FN T term(T x, T /*gain*/, T /*shift*/) const {
    return x;
  }

  template <class T, class Scale>
  STRIDEWISE_FN T operator()(T average, T deviation, Scale scale, T x, T gain, T shift) const {
    return layer_norm{}(average, deviation, scale, x, 1 + gain, shift);
  }
};

/// A row is a channel. Inputs: x, and for each row the weight, the bias, the running mean and the running variance.
/// Outputs: y, and for each row the new running mean and variance.
struct batch_norm {
  double momentum = 0.1;
  double eps = 1e-5;

  constexpr auto reducer() const { return layer_norm{eps}.reducer().with_count(); }

  template <class T>
  STRIDEWISE_FN T term(T x, T /*weight*/, T /*bias*/, T /*running_mean*/, T /*running_variance*/) const {
    return x;
  }

  template <class T, class Scale>
  STRIDEWISE_FN auto operator()(T average, T deviation, Scale scale, ::cuda::std::int64_t count, T x, T weight, T bias,
                                T running_mean, T running_variance) const {
    using Real = plain_t<T>;
    // What this loses is a rounding of eps, which is added again wherever the variance is used.
    const T spread = deviation / scale.factor;
    const T variance = stridewise::maximum(spread * spread - static_cast<Real>(eps), T{0});
    const Real unbiased = count > 1 ? static_cast<Real>(count) / static_cast<Real>(count - 1) : 1;
    const auto gain = static_cast<Real>(momentum);
    const auto kept = static_cast<Real>(1 - momentum);
    return ::cuda::std::tuple<T, T, T>{layer_norm{}(average, deviation, scale, x, weight, bias),
                                       kept * running_mean + gain * (average / scale.factor),
                                       kept * running_variance + gain * unbiased * variance};
  }
};

/// For sw::elementwise, with the same inputs. It uses the running statistics in place of the batch's.
struct batch_norm_inference {
  double eps = 1e-5;

  template <class T>
  STRIDEWISE_FN T operator()(T x, T weight, T bias, T running_mean, T running_variance) const {
    return (x - running_mean) * stridewise::rsqrt(running_variance + static_cast<plain_t<T>>(eps)) * weight + bias;
  }
};

}  // namespace stridewise::ops
