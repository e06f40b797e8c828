// A stable radix sort of ids, a launch for each step. CUB's makes its own launches, which could go neither into a
// graph's node nor through the run-time compiler.
#pragma once

#include "block_merge.cuh"
#include "dependent_launch.cuh"
#include "id_steps.hpp"
#include "scatter.hpp"

namespace stridewise::detail {

/// Gives `visit` each value's number and the sum of those before it, and returns the sum of all.
template <class Visit>
__device__ uint32_t scan_in_warp(const uint32_t* values, uint32_t count, const Visit& visit) {
  const uint32_t run = (count + warp_threads - 1) / warp_threads;
  const uint32_t first = threadIdx.x * run;
  const uint32_t end = first + run < count ? first + run : count;
  uint32_t own = 0;
  for (uint32_t i = first; i < end; ++i) own += values[i];
  uint32_t before = 0;
  uint32_t total = own;  // of the lanes that differ from this one only below `bit`
  for (uint32_t bit = 1; bit < warp_threads; bit *= 2) {
    const uint32_t others = __shfl_xor_sync(~0U, total, static_cast<int>(bit));
    before += (threadIdx.x & bit) != 0 ? others : 0;
    total += others;
  }
  for (uint32_t i = first; i < end; ++i) {
    const uint32_t value = values[i];
    visit(i, before);
    before += value;
  }
  return total;
}

/// The two walks of a warp through its tile: one counts the keys with each digit, and the other places them.
template <class Records>
__device__ void rank_tile(const id_params& p, const Records& ids) {
  const bool places = p.step == id_step::place;
  auto* const next = reinterpret_cast<uint32_t*>(shared_memory());  // with one more, for lanes past the end
  const auto of_tile = [&](uint32_t digit) -> uint32_t& { return p.counts[digit * p.tiles + blockIdx.x]; };
  for (uint32_t digit = threadIdx.x; digit <= p.digits; digit += warp_threads)
    next[digit] = places && digit < p.digits ? of_tile(digit) : 0;
  __syncwarp();
  if (places)
    detail::scan_in_warp(p.counts + p.digits * p.tiles, p.digits,
                         [&](uint32_t digit, uint32_t before) { next[digit] += before; });
  __syncwarp();

  const auto count = static_cast<uint32_t>(p.count);
  const uint32_t start = blockIdx.x * p.tile_keys;
  STRIDEWISE_DETAIL_ROLLED
  for (uint32_t first = start; first < start + p.tile_keys && first < count; first += sort_unroll * warp_threads) {
    const auto number_of = [&](int u) { return first + u * warp_threads + threadIdx.x; };
    const auto within =
        detail::tabulate<sort_unroll>([&](int u) { return uint64_t{number_of(u) < count ? number_of(u) : first}; });
    batch<keyed_position, sort_unroll> keys;
    if (p.from) {
      keys = detail::tabulate<sort_unroll>([&](int u) { return p.from[within[u]]; });
    } else {
      const auto at = p.places.locate<1>(ids, within, offsets<1>{});
      const auto given =
          detail::tabulate<sort_unroll>([&](int u) { return p.range.read_id(ids.address(0, at[u][0])); });
      keys = detail::tabulate<sort_unroll>([&](int u) {
        if (!p.range.allows(given[u])) stop_at_scattered_id(p.number, given[u], p.range.rows);
        return keyed_position{static_cast<uint32_t>(given[u] < 0 ? p.range.rows : given[u]), number_of(u)};
      });
    }
    STRIDEWISE_DETAIL_UNROLL
    for (int u = 0; u < sort_unroll; ++u) {
      const uint32_t digit = number_of(u) < count ? keys[u].key >> p.shift & (p.digits - 1) : p.digits;
      const uint32_t peers = __match_any_sync(~0U, digit);
      const uint32_t place = next[digit] + __popc(peers & ((1U << threadIdx.x) - 1));
      __syncwarp();
      if (peers >> threadIdx.x == 1) next[digit] = place + 1;
      __syncwarp();
      if (places && digit < p.digits) p.to[place] = keys[u];
    }
  }
  for (uint32_t digit = threadIdx.x; !places && digit < p.digits; digit += warp_threads) of_tile(digit) = next[digit];
}

/// It needs no bound call, so a program has it once.
template <class Records>
__global__ void __launch_bounds__(max_threads)
    prepare_ids(const __grid_constant__ char /*call*/, const __grid_constant__ id_params p,
                const __grid_constant__ Records ids) {
  await_predecessor(!p.is_last);
  if (p.step == id_step::count || p.step == id_step::place) {
    detail::rank_tile(p, ids);
  } else if (p.step == id_step::scan) {
    uint32_t* const own = p.counts + blockIdx.x * p.tiles;
    const uint32_t total =
        detail::scan_in_warp(own, p.tiles, [own](uint32_t tile, uint32_t before) { own[tile] = before; });
    if (threadIdx.x == 0) p.counts[p.digits * p.tiles + blockIdx.x] = total;
  } else {
    take_id_step(p, int64_t{blockIdx.x} * blockDim.x + threadIdx.x);
  }
}

/// Its argument only keeps it from being compiled where it is not named.
template <class Dependent>
constexpr auto id_kernel() {
  return prepare_ids<cstd::enable_if_t<sizeof(Dependent) != 0, records_of<id_params, 1>>>;
}

}  // namespace stridewise::detail
