// Quantises the packs that neighbouring threads hold in registers.
#pragma once

#include "block_merge.cuh"
#include "encode.hpp"

namespace stridewise::detail {

/// Gives each thread the greatest values of those whose numbers differ from its own only in the bits `threads`.
/// The whole warp calls it. With `SpansWarps` the whole block does, and lends the start of shared memory.
template <bool SpansWarps, uint32_t MostThreads = ~0U, size_t Count>
__device__ void share_maxima(cstd::array<float, Count>& maxima, uint32_t threads) {
  STRIDEWISE_DETAIL_UNROLL
  for (uint32_t bit = 1; bit < warp_threads; bit *= 2) {
    if ((MostThreads & bit) == 0 || (Count > 1 && (threads & bit) == 0))
      continue;  // one shuffle costs less than a branch
    STRIDEWISE_DETAIL_UNROLL
    for (float& each : maxima)
      each = stridewise::maximum(each, float_of(__shfl_xor_sync(~0U, bits_of(each), static_cast<int>(threads & bit))));
  }
  const uint32_t warps = threads & -warp_threads;
  if (!SpansWarps || warps == 0) return;
  float* const shared = reinterpret_cast<float*>(shared_memory());
  for (size_t i = 0; i < Count; ++i) shared[i * blockDim.x + threadIdx.x] = maxima[i];
  __syncthreads();
  STRIDEWISE_DETAIL_ROLLED
  for (uint32_t other = warps; other != 0; other = (other - 1) & warps) {
    STRIDEWISE_DETAIL_UNROLL
    for (size_t i = 0; i < Count; ++i)
      maxima[i] = stridewise::maximum(maxima[i], shared[i * blockDim.x + (threadIdx.x ^ other)]);
  }
  __syncthreads();
}

/// Stores a pack whose block lies along the fastest axis, in the packs of the next threads. One that is past the end of
/// its line has no say in the scale, and stores nothing.
template <bool SpansWarps, class Codec, size_t N>
__device__ void quantize_pack(const quantized_layout& to, int64_t position, const cstd::array<float, N>& values,
                              bool is_within) {
  batch<float, 1> amax{::fabsf(values[0])};
  STRIDEWISE_DETAIL_UNROLL
  for (size_t j = 1; j < N; ++j) amax[0] = stridewise::maximum(amax[0], ::fabsf(values[j]));
  if (!is_within) amax[0] = 0;
  constexpr uint32_t most_threads = (uint32_t{Codec::block} - 1) / N;  // all, if the format says how long a block is
  const uint32_t threads = Codec::block > 0 ? most_threads : ((1U << to.axes[0].block_log2) - 1) / N;
  detail::share_maxima<SpansWarps, most_threads>(amax, threads);
  if (!is_within) return;
  const block_scale<Codec> scale(amax[0], to.tensor_scale<Codec>());
  const quantized_place at = to.locate(position);
  detail::store_codes<Codec, N>(to, at, [&](int j) { return scale.divide(values[j]); });
  if ((threadIdx.x & threads) == 0) to.scale<Codec>(at) = scale.stored();
}

/// A pack of values for each of a call's outputs, of which only the quantised ones use theirs.
template <class Call, int N>
struct packs_to_quantize {
  batch<batch<float, N>, Call::map_type::output_count> values{};

  template <class Results>
  __device__ void take(const Call& call, const Results& results) {
    detail::for_each_quantized(call, [&](int k, auto output, const quantized_layout&) {
      for (int j = 0; j < N; ++j) values[k][j] = detail::value_for(output, results[j]);
    });
  }

  template <bool SpansWarps, class Records, class Offsets>
  __device__ void store(const Call& call, const Records& operands, const Offsets& at, bool is_within) const {
    detail::for_each_quantized(call, [&](int k, auto output, const quantized_layout& to) {
      const bool is_known = is_within || !is_scattered<decltype(output)>;
      const int64_t position = is_known ? detail::position_of(output, call.map, operands, k, at[k]) : -1;
      detail::quantize_pack<SpansWarps, codec_t<decltype(output)>>(to, position, values[k],
                                                                   is_within && detail::is_kept(output, position));
    });
  }
};

template <class Call>
__device__ void store_paddings(const Call& call) {
  detail::store_paddings(call, uint64_t{blockIdx.x} * blockDim.x + threadIdx.x, uint64_t{gridDim.x} * blockDim.x);
}

}  // namespace stridewise::detail
