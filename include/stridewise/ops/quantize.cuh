// Quantisation to fp8 with a scale for each row, or for each block of a row.
#pragma once

#include "../stridewise.cuh"

namespace stridewise::ops {

/// For sw::rowwise. Outputs: x / scale, and for each row the scale that brings its largest size to
/// the format's largest. A row of zeros gets a tiny scale, not 0. Given the scales' type, it keeps them to that.
template <class Fp8 = __nv_fp8_e4m3, class Scale = void>
struct quantize_fp8 {
  static_assert(dtype_of<Fp8> == dtype::float8_e4m3 || dtype_of<Fp8> == dtype::float8_e5m2,
                "Stridewise: quantize_fp8 takes an fp8 type");
  static constexpr auto reducer = max;

  template <class T>
  STRIDEWISE_FN T term(T x) const {
    return stridewise::abs(x);
  }

  template <class T>
  STRIDEWISE_FN auto operator()(T amax, T x) const {
    constexpr T largest = ::cuda::std::is_same_v<Fp8, __nv_fp8_e4m3> ? 448 : 57344;
    using Held = ::cuda::std::conditional_t<::cuda::std::is_void_v<Scale>, plain_t<T>, Scale>;
    constexpr float least = dtype_of<Held> == dtype::float16 ? 0x1p-14F : 0x1p-126F;
    const T scale = stridewise::round_to<Held>(stridewise::maximum(amax / largest, static_cast<T>(least)));
    return ::cuda::std::tuple<T, T>{x * (1 / scale), scale};
  }
};

#ifndef __CUDACC_RTC__

/// Quantises each `block` elements along the last axis. `scales` has that axis shortened to match.
template <
    class Where, class Fp8, class Scale, class T,
    class = ::cuda::std::enable_if_t<::cuda::std::is_same_v<Where, context> || ::cuda::std::is_same_v<Where, host_t> ||
                                     ::cuda::std::is_same_v<Where, explain_t>>>
auto quantize_fp8_blocks(const Where& where, const view<Fp8>& q, const view<Scale>& scales, const view<T>& x,
                         int block = 32) {
  const auto in_blocks = [block](const auto& whole) {
    if (block < 1 || whole.extent(-1) % block != 0) {
      throw error("Stridewise: rows of " + std::to_string(whole.extent(-1)) +
                  " elements are no whole number of blocks of " + std::to_string(block));
    }
    dims shape = whole.shape();
    shape[shape.size() - 1] /= block;
    shape.push_back(block);
    return whole.reshape(shape);
  };
  return stridewise::rowwise(where, quantize_fp8<Fp8, Scale>{}, axes{-1},
                             stridewise::outputs(in_blocks(q), stridewise::per_row(scales)), in_blocks(x));
}

/// A stream becomes a context in the caller's file, which decides what stream 0 is.
template <class Fp8, class Scale, class T>
void quantize_fp8_blocks(const context& where, const view<Fp8>& q, const view<Scale>& scales, const view<T>& x,
                         int block = 32) {
  quantize_fp8_blocks<context, Fp8, Scale, T>(where, q, scales, x, block);
}

#endif

}  // namespace stridewise::ops
