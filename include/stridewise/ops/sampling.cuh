// Draws a token from each row of logits, for sw::rowwise with an sw::per_row output.
#pragma once

#include "../stridewise.cuh"

namespace stridewise::ops {

/// Inputs: the logits; the temperature, top_p and min_p, each a scalar or an `sw::per_row`; and `sw::random_bits`.
/// It keeps the likeliest tokens whose probabilities reach top_p, if they are at least min_p times as likely as the
/// first. Equal logits stay or go together. A temperature under 1e-5 takes the first greatest logit.
struct sample {
  static constexpr auto reducer = stages(each(max, logsumexp), cutoff, argmax);

  template <class T, class Bits>
  STRIDEWISE_FN auto term(T x, T temperature, T /*top_p*/, T /*min_p*/, Bits /*random*/) const {
    return ::cuda::std::tuple{x, x * sharpness(temperature)};
  }

  template <class T, class Bits>
  STRIDEWISE_FN auto term(T /*greatest*/, T log_sum, T x, T temperature, T top_p, T /*min_p*/, Bits /*random*/) const {
    const T budget = top_p < 1 ? top_p : ::cuda::std::numeric_limits<T>::infinity();
    return ::cuda::std::tuple{x, fast::exp(x * sharpness(temperature) - log_sum), budget};
  }

  /// Of exponential times with the probabilities as their rates, each is the least with just that probability.
  template <class T, class Bits>
  STRIDEWISE_FN T term(T greatest, T /*log_sum*/, T least, T x, T temperature, T /*top_p*/, T min_p,
                       Bits random) const {
    static_assert(::cuda::std::is_integral_v<Bits>, "Stridewise: sample takes sw::random_bits last");
    const T log_ratio = x == ::cuda::std::numeric_limits<T>::infinity() ? 0 : (x - greatest) * sharpness(temperature);
    const T least_log_ratio = minimum(fast::log(min_p), T{0});
    if (x < least || log_ratio < least_log_ratio) return -::cuda::std::numeric_limits<T>::infinity();
    if (is_greedy(temperature)) return x;
    const float uniform = minimum((static_cast<float>(random) + 0.5F) * 0x1p-32F, 1 - 0x1p-24F);
    return log_ratio - fast::log(exponential(uniform));
  }

  template <class T, class... Inputs>
  STRIDEWISE_FN auto operator()(T /*greatest*/, T /*log_sum*/, T /*least*/, ::cuda::std::int64_t token,
                                const Inputs&...) const {
    return token;
  }

 private:
  template <class T>
  STRIDEWISE_FN static bool is_greedy(T temperature) {
    return temperature < T(1e-5);
  }

  /// -log(1 - u). The short times decide the draw, and the fast logarithm's error would swamp those.
  STRIDEWISE_FN static float exponential(float u) {
    const float series = u * (1 + u * (1 / 2.0F + u * (1 / 3.0F + u * (1 / 4.0F + u * (1 / 5.0F)))));
    return u < 1 / 16.0F ? series : -fast::log(1 - u);
  }

  /// With no branch, such as a precise division has, the logits of a pack share it.
  template <class T>
  STRIDEWISE_FN static T sharpness(T temperature) {
    const T finite = temperature > T(1e30) ? T(1e30) : temperature;  // 0 would make NaN of -inf
    return fast::divide(T{1}, is_greedy(temperature) ? T{1} : finite);
  }
};

/// The same among the top_k greatest logits, or all of them if it is 0 or less.
/// Inputs: the logits; top_k, the temperature, top_p and min_p; and `sw::random_bits`.
struct sample_top_k {
  static constexpr auto reducer = stages(cutoff, each(max, logsumexp), cutoff, argmax);

  template <class T, class Count, class Bits>
  STRIDEWISE_FN auto term(T x, Count top_k, T /*temperature*/, T /*top_p*/, T /*min_p*/, Bits /*random*/) const {
    return ::cuda::std::tuple{x, 1.0F,
                              top_k > 0 ? static_cast<float>(top_k) : ::cuda::std::numeric_limits<float>::infinity()};
  }

  template <class T, class Count, class Bits>
  STRIDEWISE_FN auto term(T kth, T x, Count /*top_k*/, T temperature, T top_p, T min_p, Bits random) const {
    return sample{}.term(masked(x, kth), temperature, top_p, min_p, random);
  }

  template <class T, class Count, class Bits>
  STRIDEWISE_FN auto term(T kth, T greatest, T log_sum, T x, Count /*top_k*/, T temperature, T top_p, T min_p,
                          Bits random) const {
    return sample{}.term(greatest, log_sum, masked(x, kth), temperature, top_p, min_p, random);
  }

  template <class T, class Count, class Bits>
  STRIDEWISE_FN T term(T kth, T greatest, T log_sum, T least, T x, Count /*top_k*/, T temperature, T top_p, T min_p,
                       Bits random) const {
    return sample{}.term(greatest, log_sum, least, masked(x, kth), temperature, top_p, min_p, random);
  }

  template <class T, class... Rest>
  STRIDEWISE_FN auto operator()(T /*kth*/, const Rest&... rest) const {
    return sample{}(rest...);
  }

 private:
  template <class T>
  STRIDEWISE_FN static T masked(T x, T kth) {
    return x < kth ? -::cuda::std::numeric_limits<T>::infinity() : x;
  }
};

}  // namespace stridewise::ops
