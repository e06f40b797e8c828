// An AdamW step, for sw::elementwise.
#pragma once

#include "../stridewise.cuh"

namespace stridewise::ops {

struct adamw_settings {
  double rate = 1e-3;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double eps = 1e-8;
  double weight_decay = 0.01;
};

/// Inputs: the parameter, its gradient, its two moments, and optionally a factor for the gradient.
/// Outputs: the parameter and the moments. `Real` is the precision of its constants.
template <class Real = float>
class adamw {
 public:
  /// Steps count from 1.
  adamw(const adamw_settings& settings, ::cuda::std::int64_t step)
      : kept_(static_cast<Real>(1 - settings.rate * settings.weight_decay)),
        gain1_(static_cast<Real>(1 - settings.beta1)),
        gain2_(static_cast<Real>(1 - settings.beta2)),
        eps_(static_cast<Real>(settings.eps)),
        step_size_(static_cast<Real>(settings.rate / (1 - stridewise::pow(settings.beta1, step)))),
        correction2_(static_cast<Real>(stridewise::rsqrt(1 - stridewise::pow(settings.beta2, step)))) {
    if (step < 1) throw error("Stridewise: AdamW's steps count from 1, not from " + std::to_string(step));
  }

  template <class T>
  STRIDEWISE_FN auto operator()(T parameter, T gradient, T first, T second, T factor = 1) const {
    gradient *= factor;
    first += gain1_ * (gradient - first);
    second += gain2_ * (gradient * gradient - second);
    return ::cuda::std::tuple<T, T, T>{
        parameter * kept_ - step_size_ * first / (stridewise::sqrt(second) * correction2_ + eps_), first, second};
  }

 private:
  Real kept_;
  Real gain1_;
  Real gain2_;
  Real eps_;
  Real step_size_;
  Real correction2_;
};

}  // namespace stridewise::ops
