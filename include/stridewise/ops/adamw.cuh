// An AdamW step, for sw::elementwise.
#pragma once

#include "probability.cuh"

namespace stridewise::ops {

struct adamw_settings {
  double rate = 1e-3;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double eps = 1e-8;
  double weight_decay = 0.01;
};

/// One step's settings, as it uses them.
template <class Real>
struct adamw_constants {
  Real kept;  // of the parameter, after its decay
  Real gain1;
  Real gain2;
  Real eps;
  Real step_size;
  Real correction2;
  Real least_second;  // the least ratio of the second moment to the first one's square, by Cauchy and Schwarz

  /// Works them out in the precision of `step`.
  template <class Work>
  STRIDEWISE_FN static adamw_constants at(const adamw_settings& settings, Work step) {
    const auto gain1 = static_cast<Work>(1 - settings.beta1);
    const auto gain2 = static_cast<Work>(1 - settings.beta2);
    const auto shortfall = [](Work gain, Work steps) { return -stridewise::expm1(steps * stridewise::log1p(-gain)); };
    const Work gap = (gain1 * (2 - gain1) - gain2) / (1 - gain2);  // 1 - beta1^2 / beta2
    const double eps =
        settings.eps > 0 ? stridewise::maximum(settings.eps, ::cuda::std::numeric_limits<Real>::denorm_min()) : 0;
    return {
        static_cast<Real>(1 - settings.rate * settings.weight_decay),
        static_cast<Real>(gain1),
        static_cast<Real>(gain2),
        static_cast<Real>(eps),
        static_cast<Real>(static_cast<Work>(settings.rate) / shortfall(gain1, step)),
        static_cast<Real>(stridewise::rsqrt(shortfall(gain2, step))),
        static_cast<Real>(step > 1 && gap > 0 && gain2 < 1
                              ? gain2 * gap / (gain1 * gain1 * shortfall(stridewise::minimum(gap, Work{1}), step - 1))
                              : 0)};
  }

  template <class T>
  STRIDEWISE_FN ::cuda::std::tuple<T, T, T> update(T parameter, T gradient, T first, T second) const {
    // A second moment that has underflowed its array was at least what the first implies. Else the step would be huge.
    const auto old_second = decayed(second == 0 ? T(first * least_second * first) : second, gain2);
    const auto new_first = decayed(first, gain1) + gain1 * gradient;
    const auto new_second = old_second + gain2 * gradient * gradient;

    // The step is a ratio, which fits where the gradient's square does not.
    constexpr auto far = static_cast<Real>(sizeof(Real) == sizeof(float) ? 0x1p96 : 0x1p768);
    const Real scale = stridewise::isinf(new_second)                           ? 1 / far
                       : new_second < ::cuda::std::numeric_limits<Real>::min() ? far
                                                                               : 1;
    const auto root = stridewise::sqrt(old_second * scale * scale + gain2 * (gradient * scale) * (gradient * scale));
    const auto ratio = new_first * scale / (root * correction2 + eps * scale);
    // Once the second moment has overflowed its array, steps are 0, even if the first has too.
    const bool is_stopped = stridewise::isinf(second) && stridewise::isfinite(gradient);
    return ::cuda::std::tuple<T, T, T>{parameter * kept - (is_stopped ? 0 : step_size * ratio), new_first, new_second};
  }

  /// A beta near 1 would lose digits that its gain keeps.
  template <class T>
  STRIDEWISE_FN static auto decayed(T moment, Real gain) {
    return moment - gain * (stridewise::isinf(moment) ? T{0} : moment);
  }
};

/// Inputs: the parameter, its gradient, its two moments, and optionally a factor for the gradient.
/// Outputs: the parameter and the moments. It works in the call's precision, or in `Real` if that is more.
template <class Real = float>
class adamw {
 public:
  /// Steps count from 1.
  adamw(const adamw_settings& settings, ::cuda::std::int64_t step)
      : constants_{adamw_constants<float>::at(settings, static_cast<double>(step)),
                   adamw_constants<double>::at(settings, static_cast<double>(step))} {
#ifndef __CUDACC_RTC__
    if (step < 1) throw error("Stridewise: AdamW's steps count from 1, not from " + std::to_string(step));
    const auto [rate, beta1, beta2, eps, decay] = settings;
    const bool is_valid = rate >= 0 && eps >= 0 && decay >= 0 && beta1 >= 0 && beta1 < 1 && beta2 >= 0 && beta2 < 1;
    if (!is_valid) throw error("Stridewise: AdamW's settings cannot be negative or NaN, and its betas are less than 1");
#endif
  }

  template <class T>
  STRIDEWISE_FN auto operator()(T parameter, T gradient, T first, T second, T factor = 1) const {
    const adamw_constants<::cuda::std::common_type_t<Real, plain_t<T>>>& own = constants_;
    return own.update(parameter, T(gradient * factor), first, second);
  }

 private:
  /// Both are kept, so that a kernel in float has no double to convert.
  struct in_each_precision : adamw_constants<float>, adamw_constants<double> {};

  in_each_precision constants_;
};

/// The same with the rate and the step as its last two inputs, so that a graph or a compiled function can change them.
struct adamw_step {
  unit_interval<false> beta1 = 0.9;
  unit_interval<false> beta2 = 0.999;
  double eps = 1e-8;
  double weight_decay = 0.01;

  template <class T, class Rate, class Step>
  STRIDEWISE_FN auto operator()(T parameter, T gradient, T first, T second, Rate rate, Step step) const {
    const adamw_settings settings{static_cast<double>(rate), beta1, beta2, eps, weight_decay};
    return adamw_constants<T>::at(settings, static_cast<T>(step)).update(parameter, gradient, first, second);
  }
};

}  // namespace stridewise::ops
