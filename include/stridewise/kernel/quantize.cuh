// The elementwise kernels of a call with quantised outputs.
#pragma once

#include "dependent_launch.cuh"
#include "quantize_packs.cuh"
#include "quantize_tile.hpp"

namespace stridewise::detail {

/// For blocks that lie along the fastest axis, and fill it. It takes its packs as `map_direct` does.
template <int N, int U, class Call, class Records>
__global__ void __launch_bounds__(max_threads)
    quantize_direct(const __grid_constant__ Call call, const __grid_constant__ direct_map_params<uint32_t> p,
                    const __grid_constant__ Records operands) {
  using Map = map_of<Call>;
  const auto& bound = call.bound();
  STRIDEWISE_DETAIL_ROLLED
  for (uint32_t turn = blockIdx.x; turn < p.order.turns; turn += gridDim.x) {
    const uint32_t first = p.order.piece(turn) * (U * blockDim.x) + threadIdx.x;
    const auto is_within = [&](int u) { return first + u * blockDim.x < p.packs; };
    const auto index = detail::tabulate<U>([&](int u) { return is_within(u) ? first + u * blockDim.x : 0; });
    const auto at = p.places.template locate<Map::end>(operands, index, offsets<Map::end>{});
    await_predecessor();
    auto inputs = detail::fetch<N>(bound.map, operands, at);
    STRIDEWISE_DETAIL_UNROLL
    for (int u = 0; u < U; ++u) {
      const auto results = inputs[u].evaluate(bound.map);
      if (is_within(u)) detail::store(bound.map, operands, at[u], results);
      packs_to_quantize<bound_t<Call>, N> packs;
      packs.take(bound, results);
      packs.template store<true>(bound, operands, at[u], is_within(u));
    }
  }
  detail::store_paddings(bound);
}

/// A thread's `U` rows of `N` results, for one output. They have a scale for each row, for each column, or for all.
template <int Rows, int Columns, class Output, class Results, size_t N, size_t U>
__device__ void quantize_patch(const quantized_layout& to, const quantize_params::record& own, int64_t position,
                               const cstd::array<cstd::array<Results, N>, U>& results, uint32_t rows_within) {
  using Codec = codec_t<Output>;
  const auto scale_of = [](int u, int j) { return Rows > 1 ? u : Columns > 1 ? j : 0; };
  batch<float, Rows * Columns> maxima{};
  STRIDEWISE_DETAIL_UNROLL
  for (int u = 0; u < int{U}; ++u) {
    STRIDEWISE_DETAIL_UNROLL
    for (int j = 0; j < int{N}; ++j) {
      float& amax = maxima[scale_of(u, j)];
      amax = stridewise::maximum(amax, ::fabsf(detail::value_for(Output{}, results[u][j])));
    }
  }
  if (rows_within == 0) maxima = {};
  detail::share_maxima<true>(maxima, own.block_threads);
  if (rows_within == 0) return;

  const float tensor_scale = to.tensor_scale<Codec>();
  const auto scales =
      detail::tabulate<Rows * Columns>([&](int i) { return block_scale<Codec>(maxima[i], tensor_scale); });
  const auto scaled = [&](int u, int j) {
    return scales[scale_of(u, j)].divide(detail::value_for(Output{}, results[u][j]));
  };
  const quantized_place at = to.locate(position);
  if (own.is_transposed) {
    STRIDEWISE_DETAIL_UNROLL
    for (int j = 0; j < int{N}; ++j)
      detail::store_codes<Codec, U>(to, at.after(j, own.steps[0]), [&](int u) { return scaled(u, j); });
  } else {
    STRIDEWISE_DETAIL_UNROLL
    for (int u = 0; u < int{U}; ++u) {
      if (u < static_cast<int>(rows_within))
        detail::store_codes<Codec, N>(to, at.after(u, own.steps[1]), [&](int j) { return scaled(u, j); });
    }
  }
  if ((threadIdx.x & own.block_threads) != 0) return;
  STRIDEWISE_DETAIL_UNROLL
  for (int i = 0; i < Rows * Columns; ++i) {
    if (Rows == 1 || i < static_cast<int>(rows_within))
      to.scale<Codec>(at.after(i, own.steps[Rows > 1 ? 1 : 0])) = scales[i].stored();
  }
}

/// For blocks along either axis of a tile, or both, and codes that are transposed. The tile is in registers: `U` rows
/// of `N` elements a thread.
template <int N, int U, class Call, class Records>
__global__ void __launch_bounds__(max_row_threads)
    quantize_tiled(const __grid_constant__ Call call, const __grid_constant__ quantize_params p,
                   const __grid_constant__ Records operands) {
  using Map = map_of<Call>;
  const auto& bound = call.bound();
  const uint32_t lane = threadIdx.x % warp_threads;
  const uint32_t warp = threadIdx.x / warp_threads;
  const auto low_bits = [](uint32_t number, uint32_t count) { return number & ((1U << count) - 1); };
  const uint32_t x = (low_bits(lane, p.lanes_log2) | low_bits(warp, p.warps_log2) << p.lanes_log2) * N;
  const uint32_t y = (lane >> p.lanes_log2 | warp >> p.warps_log2 << (5 - p.lanes_log2)) * U;
  const located_tile<Map::end> tile(p, operands, blockIdx.x);
  const uint32_t rows_within = x < tile.extents[0] && y < tile.extents[1] ? tile.extents[1] - y : 0;

  // Past the end a thread fetches its first row again, which is in the same block, or else the tile's first.
  const offsets<Map::end> first = rows_within > 0 ? tile.at(operands, x, y) : tile.origin;
  const auto at = detail::tabulate<U>([&](uint32_t u) {
    offsets<Map::end> row = first;
    for (int k = 0; k < Map::end; ++k) row[k] += (u < rows_within ? u : 0) * operands[k].strides[1];
    return row;
  });
  await_predecessor();
  auto inputs = detail::fetch<N>(bound.map, operands, at);
  const auto results = detail::tabulate<U>([&](int u) { return inputs[u].evaluate(bound.map); });
  STRIDEWISE_DETAIL_UNROLL
  for (uint32_t u = 0; u < U; ++u) {
    if (u < rows_within) detail::store(bound.map, operands, at[u], results[u]);
  }
  detail::for_each_quantized(bound, [&](int k, auto output, const quantized_layout& to) {
    using Output = decltype(output);
    const quantize_params::record& own = operands[k];
    if (own.block_log2[1] == 0) {
      detail::quantize_patch<U, 1, Output>(to, own, first[k], results, rows_within);
    } else if (own.block_log2[0] == 0) {
      detail::quantize_patch<1, N, Output>(to, own, first[k], results, rows_within);
    } else if constexpr (codec_t<Output>::block == 0) {
      detail::quantize_patch<1, 1, Output>(to, own, first[k], results, rows_within);
    }
  });
  detail::store_paddings(bound);
}

struct thread_block_team {
  uint32_t rank;
  uint32_t size;

  STRIDEWISE_FN static void sync() {
#if defined(__CUDA_ARCH__) || !defined(__CUDACC__)
    __syncthreads();
#endif
  }

  STRIDEWISE_FN static void raise([[maybe_unused]] uint32_t& word, [[maybe_unused]] uint32_t value) {
#if defined(__CUDA_ARCH__) || !defined(__CUDACC__)
    atomicMax(&word, value);
#endif
  }
};

/// For any layout, and blocks of any size.
template <class Call, class Records>
__global__ void __launch_bounds__(max_threads)
    quantize_general(const __grid_constant__ Call call, const __grid_constant__ quantize_params p,
                     const __grid_constant__ Records operands) {
  const auto& bound = call.bound();
  auto* const maxima = reinterpret_cast<uint32_t*>(shared_memory());
  await_predecessor();
  STRIDEWISE_DETAIL_ROLLED
  for (uint64_t tile = blockIdx.x; tile < p.tile_count; tile += gridDim.x)
    tile_quantizer(bound, p, operands, tile, maxima, thread_block_team{threadIdx.x, blockDim.x}).run();
  detail::store_paddings(bound);
}

}  // namespace stridewise::detail
