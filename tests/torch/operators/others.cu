#include <stridewise/ops/activations.cuh>
#include <stridewise/ops/adamw.cuh>
#include <stridewise/ops/norms.cuh>
#include <stridewise/ops/rounding.cuh>

#include "operators.hpp"

// clang-format off
SHARED_FUNCTORS(other_functors,
  struct CentrePairs {
    static constexpr auto reducer = sw::pooled(sw::mean);
    template <class T>
    STRIDEWISE_FN cuda::std::tuple<T, T> term(T even, T odd, T, T) const { return {even, odd}; }
    template <class T>
    STRIDEWISE_FN cuda::std::tuple<T, T, T> operator()(T mean, T even, T odd, T even_gain, T odd_gain) const {
      return {(odd - mean) * even_gain, (even - mean) * odd_gain, mean};
    }
  };

  struct Follow {
    template <class T>
    STRIDEWISE_FN cuda::std::tuple<T, T> operator()(T x, T average, T gain) const {
      return {x * average, average + gain * (x - average)};
    }
  };
)
// clang-format on

void add_others(operator_list& all) {
  using namespace sw::args;
  constexpr auto f64 = sw::dtypes<double>;
  all.source = other_functors;
  all.add("swiglu", bf16_f64, FUNCTOR(sw::ops::swiglu), tensor("packed").halves(), second_derivatives);
  all.add("stochastic_round", sw::dtypes<float>, FUNCTOR(sw::ops::stochastic_round_bf16), "x",
          random_bits("seed", "offset"), returns(result().as<__nv_bfloat16>()));
  all.add("centre_pairs", f64, FUNCTOR(CentrePairs), "x", tensor("gain").broadcast(), pairs, keepdim(),
          returns(result(), result().per_row().constant()));
  all.add("mean_and_variance", f64, sw::moments, "sw::moments", "x", axes("dim", sw::all_axes), keepdim(),
          returns(result().constant(), result()));
  all.add("invariant_rms_norm", sw::dtypes<float>, FUNCTOR(sw::ops::rms_norm), "x", tensor("weight").constant(),
          axes("dim", {-1}), batch_invariant);
  all.add("follow", f64, FUNCTOR(Follow), "x", tensor("average").updated(), tensor("gain").optional(0.25));
  all.add("follow_fp8", sw::dtypes<float>, FUNCTOR(Follow), "x", tensor("average").as<__nv_fp8_e4m3>().updated(),
          tensor("gain").optional(0.25));
  all.add("adamw", sw::dtypes<__nv_bfloat16, float>, FUNCTOR(sw::ops::adamw_step), tensors("parameters").updated(),
          tensors("gradients"), tensors("first").precise().updated(), tensors("second").precise().updated(),
          tensor("lr").as<float>(), tensor("step").as<float>(),
          member("weight_decay", &sw::ops::adamw_step::weight_decay));
}
