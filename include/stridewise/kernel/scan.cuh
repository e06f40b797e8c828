// The scan's kernel. A block holds a tile of steps in registers, finds the state before each of its threads' runs, and
// then takes the steps from there. It reads its inputs once.
#pragma once

#include "dependent_launch.cuh"
#include "scan_chain.cuh"
#include "segment_share.hpp"

namespace stridewise::detail {

/// Finds the positions of a tile's steps in their rows.
template <class Index>
class even_rows {
 public:
  __device__ even_rows(const scan_params<Index>& p, Index /*first*/, Index /*last*/) : p_(p) {}

  __device__ Index position(Index step) const { return p_.row_steps.pop_digit(step); }
  __device__ bool is_outside(Index /*step*/) const { return false; }

 private:
  const scan_params<Index>& p_;
};

/// The same among segments. A step that is outside them all is a row of its own.
template <class Index>
class ragged_steps {
 public:
  __device__ ragged_steps(const scan_params<Index>& p, Index first, Index last)
      : p_(p),
        begin_(p.offsets[0]),
        end_(p.offsets[p.offsets.count]),
        lowest_(p.offsets.template segment_at<search_ways>(place(p.is_reversed ? last : first))),
        highest_(p.offsets.template segment_at<search_ways>(place(p.is_reversed ? first : last))) {}

  __device__ Index position(Index step) const {
    if (is_outside(step)) return 0;
    const int64_t at = place(step);
    const int64_t segment = p_.offsets.segment_at(at, lowest_, highest_);
    return static_cast<Index>(p_.is_reversed ? p_.offsets[segment + 1] - 1 - at : at - p_.offsets[segment]);
  }

  __device__ bool is_outside(Index step) const { return place(step) < begin_ || place(step) >= end_; }

 private:
  __device__ int64_t place(Index step) const { return static_cast<int64_t>(p_.in_memory(step)); }

  const scan_params<Index>& p_;
  int64_t begin_;
  int64_t end_;
  int64_t lowest_;  // of the tile's segments
  int64_t highest_;
};

/// Bad offsets would make tiles wait for states that none publishes, so they stop the launch before.
template <bool HasSegments, class Params>
__device__ void prepare_scan(const Params& p) {
  const uint64_t threads = uint64_t{gridDim.x} * blockDim.x;
  const uint64_t thread = uint64_t{blockIdx.x} * blockDim.x + threadIdx.x;
  for (uint64_t i = thread; i < p.link_words; i += threads) p.links[i] = 0;
  const auto length = static_cast<int64_t>(p.step_count);
  STRIDEWISE_DETAIL_ROLLED
  for (auto i = static_cast<int64_t>(thread); HasSegments && i <= p.offsets.count; i += threads) {
    if (!p.offsets.is_in_order(i, length)) {
      detail::stop_kernel(
          "Stridewise: sw::segments has the offset %lld at %lld; expected them to rise from 0 to %lld at most\n",
          p.offsets[i], i, length);
    }
  }
}

template <class T, size_t N>
__device__ void reverse_if(bool is_reversed, cstd::array<T, N>& values) {
  if (!is_reversed) return;
  STRIDEWISE_DETAIL_UNROLL
  for (size_t j = 0; j != N / 2; ++j) cstd::swap(values[j], values[N - 1 - j]);
}

template <class Map, class Records, class Offsets, int... I>
__device__ void prefetch_arrays([[maybe_unused]] const Records& operands, [[maybe_unused]] const Offsets& at,
                                indices<I...>) {
  constexpr int first = Map::first_input;
  ((is_instance<typename Map::template operand_type<first + I>, array_input>
        ? prefetch_to_l2(operands.address(first + I, at[first + I]))
        : void()),
   ...);
}

/// A block's shared memory.
template <class States>
struct scan_exchange {
  struct alignas(chunk_bytes) header {
    uint32_t ticket;
    uint32_t reaches[max_threads / warp_threads];  // of each warp's last step
  };
  static_assert(sizeof(header) == scan_header_bytes);

  uint32_t width_log2;
  uint32_t column;

  __device__ header& head() const { return *reinterpret_cast<header*>(shared_memory()); }
  __device__ States& of_warp(uint32_t warp) const {
    return reinterpret_cast<States*>(shared_memory() + sizeof(header))[warp << width_log2 | column];
  }
  __device__ States& of_level(uint32_t level) const { return of_warp(blockDim.x / warp_threads + level); }
};

/// The state before a warp's steps, of the row that the step before them is in. `total` is the same after them.
/// The last warp publishes the tile's, while the others each wait for a level of earlier ones.
template <class Lanes, class Chain, class States = typename Lanes::states>
__device__ States state_before_warp(const Lanes& lanes, const Chain& chain, const scan_exchange<States>& shared,
                                    const States& total, uint32_t reach, uint32_t warp_steps, uint32_t levels,
                                    bool has_column) {
  const uint32_t warps = blockDim.x / warp_threads;
  const uint32_t warp = threadIdx.x / warp_threads;
  const auto after_warps = [&](States state, uint32_t count) {
    STRIDEWISE_DETAIL_ROLLED
    for (uint32_t each = 0; each < count; ++each)
      state =
          shared.head().reaches[each] >= warp_steps ? lanes.merge(state, shared.of_warp(each)) : shared.of_warp(each);
    return state;
  };
  if (lanes.lane() + 1 == lanes.count()) shared.of_warp(warp) = total;
  if (threadIdx.x % warp_threads == warp_threads - 1) shared.head().reaches[warp] = reach;
  __syncthreads();

  States state = lanes.identities();
  if (levels > 0) {
    if (warp + 1 == warps)
      chain.publish(after_warps(state, warps), shared.head().reaches[warp] >= warps * warp_steps, has_column);
    STRIDEWISE_DETAIL_ROLLED
    for (uint32_t level = warp; level < levels; level += warps) {
      if (chain.digit(level) == 0) continue;
      const States earlier = chain.before(level);
      if (lanes.lane() == 0) shared.of_level(level) = earlier;
    }
    __syncthreads();
    STRIDEWISE_DETAIL_ROLLED
    for (uint32_t level = levels; level-- > 0;) {
      if (chain.digit(level) != 0) state = lanes.merge(state, shared.of_level(level));
    }
  }
  return after_warps(state, warp);
}

/// A thread has `U` steps of `N` elements. With `Columns` = 1 those lie along a row, and the warp's lanes take turns at
/// the steps, which coalesces them. With `Columns` = `N` they lie across the rows, and a thread's steps are one run.
template <int N, int Columns, int U, bool HasSegments, class Call, class Params, class Records>
__global__ void __launch_bounds__(max_threads, Columns > 1 ? 2 : 3)
    scan_tiles(const __grid_constant__ Call call, const __grid_constant__ Params p,
               const __grid_constant__ Records operands) {
  using Map = map_of<Call>;
  using Index = pack_index<N>;
  using Rows = cstd::conditional_t<HasSegments, ragged_steps<Index>, even_rows<Index>>;
  using Lanes = scan_lanes<typename bound_t<Call>::reducer_type, Columns>;
  using States = typename Lanes::states;
  constexpr int along = N / Columns;  // the terms of a step
  constexpr int run = Columns > 1 ? U : 1;
  const auto& bound = call.bound();
  const auto& reducer = bound.reducer;
  const uint32_t width_log2 = along > 1 ? 0 : p.width_log2;
  const Lanes lanes(reducer, width_log2);
  const scan_exchange<States> shared{width_log2, lanes.column()};
  await_predecessor(p.prepares);
  if (p.prepares) return detail::prepare_scan<HasSegments>(p);

  uint32_t tile = blockIdx.x;
  if (p.levels > 0) {
    if (threadIdx.x == 0) shared.head().ticket = atomicAdd(reinterpret_cast<uint32_t*>(p.links), 1U);
    __syncthreads();
    tile = shared.head().ticket;
  }
  const Index own_column = (Index{p.groups.pop_digit(tile)} << width_log2) + lanes.column();
  const bool has_column = own_column < p.column_count;
  const Index column = has_column ? own_column : p.column_count - 1;
  const auto base = along > 1 ? offsets<Records::size>{} : p.columns.locate(operands, column);

  // Past the end a thread fetches the last step again, which keeps branches from between the loads.
  const uint32_t warp_steps = U * lanes.count();
  const Index tile_first = Index{tile} << p.tile_log2;
  const auto in_warp = [&](int u) { return (u / run * lanes.count() + lanes.lane()) * run + u % run; };
  const auto step_of = [&](int u) { return tile_first + (threadIdx.x / warp_threads * warp_steps + in_warp(u)); };
  const auto within = [&](Index step) { return step < p.step_count ? step : p.step_count - 1; };
  const auto places = detail::tabulate<U>([&](int u) { return p.in_memory(within(step_of(u))); });
  auto inputs = detail::fetch<N>(bound.map, operands, p.steps.template locate<Map::end>(operands, places, base));
  if (p.steps_ahead > 0 && tile_first + p.steps_ahead < p.step_count) {  // so that DRAM works while this tile waits
    const auto later = detail::tabulate<U>([&](int u) { return p.in_memory(within(step_of(u) + p.steps_ahead)); });
    for (const auto& at : p.steps.template locate<Map::end>(operands, later, base))
      detail::prefetch_arrays<Map>(operands, at, make_indices<Map::input_count>{});
  }

  const Rows rows(p, tile_first, within(tile_first + ((Index{1} << p.tile_log2) - 1)));
  const auto positions = detail::tabulate<U>([&](int u) { return rows.position(within(step_of(u))); });
  const auto reach_of = [&](int u) {  // the same in 32 bits, as far as it matters within the tile
    return static_cast<uint32_t>(N == 1 && positions[u] >> p.tile_log2 != 0 ? Index{1} << p.tile_log2 : positions[u]);
  };
  const auto first_term = [&](int u) { return static_cast<int64_t>(positions[u]) * along; };
  auto terms = detail::tabulate<U>([&](int u) { return inputs[u].evaluate(bound.map); });
  for (auto& each : terms) detail::reverse_if(along > 1 && p.is_reversed, each);

  // For each run, the state of what lies before it in its row and its warp.
  States total = lanes.identities();
  auto before = detail::tabulate<U / run>([&](int) { return total; });
  STRIDEWISE_DETAIL_UNROLL
  for (int first = 0; first < U; first += run) {
    States own = lanes.identities();
    STRIDEWISE_DETAIL_UNROLL
    for (int u = first; u < first + run; ++u) {
      if (reach_of(u) == 0) own = lanes.identities();
      STRIDEWISE_DETAIL_UNROLL
      for (int j = 0; j < Columns; ++j) {
        const auto some = detail::tabulate<along>([&](int i) { return terms[u][j + i]; });
        own[j] = reducer.add(own[j], some, {first_term(u), 1});
      }
    }
    const uint32_t earlier_runs = reach_of(first + run - 1) / run;
    own = lanes.scan(own, earlier_runs);
    if (first > 0 && earlier_runs > lanes.lane()) own = lanes.merge(total, own);
    const States neighbours = lanes.of_lane(own, lanes.lane() - 1);
    before[first / run] = lanes.lane() == 0 ? total : neighbours;
    total = first + run < U ? lanes.of_lane(own, lanes.count() - 1) : own;
  }

  const Index started = rows.position(tile_first);
  const auto distance = static_cast<uint32_t>((started + ((Index{1} << p.tile_log2) - 1)) >> p.tile_log2);
  const scan_chain<Lanes, Params> chain(lanes, p, column, tile, distance);
  const States prefix =
      detail::state_before_warp(lanes, chain, shared, total, reach_of(U - 1), warp_steps, p.levels, has_column);
  if (!has_column) return;

  using Operands = decltype(reducer.operands);
  States state = prefix;
  STRIDEWISE_DETAIL_UNROLL
  for (int u = 0; u < U; ++u) {
    if (step_of(u) >= p.step_count) break;
    if (u % run == 0) state = reach_of(u) > in_warp(u) ? lanes.merge(prefix, before[u / run]) : before[u / run];
    if (reach_of(u) == 0) state = lanes.identities();
    const auto at = p.steps.template locate<Records::size>(operands, batch<Index, 1>{p.in_memory(step_of(u))}, base)[0];
    auto extras = detail::evaluate_at<N>(reducer.operands, operands, at);
    detail::reverse_if(along > 1 && p.is_reversed, extras);
    auto results = detail::tabulate<N>(
        [&](int j) { return reducer.step(state[j % Columns], terms[u][j], first_term(u) + j / Columns, extras[j]); });
    detail::reverse_if(along > 1 && p.is_reversed, results);
    if (rows.is_outside(step_of(u))) detail::fill<Operands, N>(operands, at, {});
    else detail::store(reducer.operands, operands, at, results);
  }
}

}  // namespace stridewise::detail
