#include "../../../examples/formats.cuh"
#include "operators.hpp"

// clang-format off
SHARED_FUNCTORS(format_functors,
  struct Doubled {
    template <class T>
    STRIDEWISE_FN T operator()(T x) const { return 2 * x; }
  };

  struct Times {
    template <class T>
    STRIDEWISE_FN T operator()(T x, T y) const { return x * y; }
  };

  struct BelowTheGreatest {
    static constexpr auto reducer = sw::max;
    template <class T>
    STRIDEWISE_FN cuda::std::tuple<T, T> operator()(T greatest, T x) const { return {greatest, x - greatest}; }
  };
)
// clang-format on

void add_formats(operator_list& all) {
  using namespace sw::args;
  constexpr auto f32 = sw::dtypes<float>;
  const auto add = [&](const char* name, const auto& result) {
    all.add(name, f32, FUNCTOR(Doubled), "x", returns(result), no_derivatives);
  };
  all.source = format_functors;
  all.add("to_mxfp8", sw::dtypes<__nv_bfloat16>, FUNCTOR(Doubled), "x", returns(result().quantized(sw::mxfp8)));
  add("to_mxfp8_floored", result().as<__nv_fp8_e5m2>().quantized(sw::mxfp8.floor().swizzled()));
  add("to_mxfp4", result().as<uint8_t>().quantized(sw::mxfp4));
  add("to_mxfp4_by_columns", result().quantized(sw::mxfp4.along(-2)));
  add("to_nvfp4", result().quantized(sw::nvfp4, "tensor_scale"));
  add("to_fp8_lines", result().quantized(sw::blocks{1, 128}));
  add("to_fp8_tiles", result().quantized(sw::blocks{128, 128}));
  add("to_int8_randomly", result().as<int8_t>().quantized(sw::blocks{1, 128}).stochastic());
  all.ahead.push_back(sw::make_op("to_nf4", f32, Doubled{}, "x", returns(result().quantized(Nf4{})), no_derivatives));
  all.late.emplace_back();
  all.add("times_nvfp4", f32, FUNCTOR(Times), tensor("w").quantized(sw::nvfp4, "w_tensor_scale"), "x");
  all.add("below_in_mxfp4", f32, FUNCTOR(BelowTheGreatest), "x",
          returns(result().per_row(), result().quantized(sw::mxfp4)));
}
