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
/// Outputs: the parameter and the moments. It works in the call's precision, or in `Real` if that is more.
template <class Real = float>
class adamw {
 public:
  /// Steps count from 1.
  adamw(const adamw_settings& settings, ::cuda::std::int64_t step) : constants_{{settings, step}, {settings, step}} {
#ifndef __CUDACC_RTC__
    if (step < 1) throw error("Stridewise: AdamW's steps count from 1, not from " + std::to_string(step));
    const auto [rate, beta1, beta2, eps, decay] = settings;
    if (!(rate >= 0 && eps >= 0 && decay >= 0 && beta1 >= 0 && beta1 < 1 && beta2 >= 0 && beta2 < 1))
      throw error("Stridewise: AdamW's settings cannot be negative or NaN, and its betas are less than 1");
#endif
  }

  template <class T>
  STRIDEWISE_FN auto operator()(T parameter, T gradient, T first, T second, T factor = 1) const {
    using Wide = ::cuda::std::common_type_t<Real, plain_t<T>>;
    const constants<Wide>& c = constants_;
    gradient *= factor;
    // A second moment that has underflowed its array was at least what the first implies. Else the step would be huge.
    const auto old_second = decayed(second == 0 ? T(first * c.least_second * first) : second, c.gain2);
    const auto new_first = decayed(first, c.gain1) + c.gain1 * gradient;
    const auto new_second = old_second + c.gain2 * gradient * gradient;

    // The step is a ratio, which fits where the gradient's square does not.
    constexpr auto far = static_cast<Wide>(sizeof(Wide) == sizeof(float) ? 0x1p96 : 0x1p768);
    const Wide scale = stridewise::isinf(new_second)                           ? 1 / far
                       : new_second < ::cuda::std::numeric_limits<Wide>::min() ? far
                                                                               : 1;
    const auto root = stridewise::sqrt(old_second * scale * scale + c.gain2 * (gradient * scale) * (gradient * scale));
    const auto ratio = new_first * scale / (root * c.correction2 + c.eps * scale);
    // Once the second moment has overflowed its array, steps are 0, even if the first has too.
    const bool is_stopped = stridewise::isinf(second) && stridewise::isfinite(gradient);
    return ::cuda::std::tuple<T, T, T>{parameter * c.kept - (is_stopped ? 0 : c.step_size * ratio), new_first,
                                       new_second};
  }

 private:
  template <class T>
  struct constants {
    T kept, gain1, gain2, eps, step_size, correction2, least_second;

    constants(const adamw_settings& settings, ::cuda::std::int64_t step)
        : kept(static_cast<T>(1 - settings.rate * settings.weight_decay)),
          gain1(static_cast<T>(1 - settings.beta1)),
          gain2(static_cast<T>(1 - settings.beta2)),
          eps(static_cast<T>(
              settings.eps > 0 ? stridewise::maximum(settings.eps, ::cuda::std::numeric_limits<T>::denorm_min()) : 0)),
          step_size(static_cast<T>(settings.rate / (1 - stridewise::pow(settings.beta1, step)))),
          correction2(static_cast<T>(stridewise::rsqrt(1 - stridewise::pow(settings.beta2, step)))),
          least_second(static_cast<T>(second_over_square(settings, step - 1))) {}
  };

  /// The least ratio of the second moment to the first one's square after so many steps, by Cauchy and Schwarz.
  static double second_over_square(const adamw_settings& settings, ::cuda::std::int64_t steps) {
    const double ratio = settings.beta1 * settings.beta1 / settings.beta2;
    if (steps < 1 || !(ratio < 1)) return 0;
    const double gain1 = 1 - settings.beta1;
    return (1 - settings.beta2) * (1 - ratio) / (gain1 * gain1 * (1 - stridewise::pow(ratio, steps)));
  }

  /// Both are kept, so that a kernel in float has no double to convert.
  struct in_each_precision : constants<float>, constants<double> {};

  /// A beta near 1 would lose digits that its gain keeps.
  template <class T, class Gain>
  STRIDEWISE_FN static auto decayed(T moment, Gain gain) {
    return moment - gain * (stridewise::isinf(moment) ? T{0} : moment);
  }

  in_each_precision constants_;
};

}  // namespace stridewise::ops
