// The threads that share a result, and how they merge their states in a fixed order.
#pragma once

#include "emit.hpp"
#include "staging.cuh"

namespace stridewise::detail {

inline constexpr uint32_t warp_threads = 32;

/// Passes a state between lanes, with `exchange` on each of its words.
template <class State, class Exchange>
__device__ State shuffle(const State& state, Exchange exchange) {
  uint32_t words[(sizeof(State) + 3) / 4] = {};
  memcpy(words, &state, sizeof(State));
  STRIDEWISE_DETAIL_UNROLL
  for (uint32_t& bits : words) bits = exchange(bits);
  return detail::from_bytes<State>(words);
}

/// The state of one lane in each group of `width`. The whole warp calls it.
template <class State>
__device__ State from_lane(const State& state, uint32_t lane, uint32_t width = warp_threads) {
  return detail::shuffle(
      state, [=](uint32_t bits) { return __shfl_sync(~0U, bits, static_cast<int>(lane), static_cast<int>(width)); });
}

/// Merges each aligned group of `lanes` states, a power of two, into its first. The other lanes merge too, which
/// spares a branch, but in another order, and so perhaps to other bits.
template <class Reducer, class State>
__device__ void merge_in_warp(const Reducer& reducer, State& state, uint32_t lanes) {
  const auto merge_across = [&](int half) {
    const State other = detail::shuffle(state, [half](uint32_t bits) { return __shfl_xor_sync(~0U, bits, half); });
    state = reducer.merge(state, other);
  };
  if (sizeof(State) <= 8 && lanes == warp_threads) {  // the loop would take as long as such short merges
    STRIDEWISE_DETAIL_UNROLL
    for (int half = warp_threads / 2; half > 0; half /= 2) merge_across(half);
  } else {
    STRIDEWISE_DETAIL_ROLLED
    for (auto half = static_cast<int>(lanes / 2); half > 0; half /= 2) merge_across(half);
  }
}

/// Merges the states of several warps' first lanes, through `shared`, into `lane` 0 or else `InEveryWarp`'s first.
/// The whole block calls it.
template <bool InEveryWarp, class Reducer, class State, class TakesPart>
__device__ void merge_warps(const Reducer& reducer, State& state, State* shared, uint32_t warps, uint32_t lane,
                            const TakesPart& takes_part) {
  if (lane % warp_threads == 0 && takes_part()) shared[lane / warp_threads] = state;
  __syncthreads();
  if (InEveryWarp || (lane < warps && takes_part())) state = shared[InEveryWarp ? lane & (warps - 1) : lane];
  __syncthreads();
  if (InEveryWarp || lane < warp_threads) detail::merge_in_warp(reducer, state, warps);
}

/// One lane's share of `count` states in global memory, with `U` in flight. `locate` turns their numbers into offsets.
template <int U, class Reducer, class Locate, class State = typename Reducer::state>
__device__ batch<State, 1> merge_states(const Reducer& reducer, const void* partials, const Locate& locate,
                                        uint32_t lane, uint32_t lanes, uint32_t count) {
  const auto* const states = static_cast<const State*>(partials);
  State merged = reducer.identity();
  STRIDEWISE_DETAIL_ROLLED
  for (uint32_t first = lane; first < count; first += U * lanes) {
    const auto numbers = detail::tabulate<U>([&](int u) { return first + u * lanes; });
    const auto at = locate(numbers);
    const auto some =
        detail::tabulate<U>([&](int u) { return numbers[u] < count ? states[at[u]] : reducer.identity(); });
    STRIDEWISE_DETAIL_UNROLL
    for (const State& state : some) merged = reducer.merge(merged, state);
  }
  return {merged};
}

/// One thread's place in a `thread_layout`.
class thread_coord {
 public:
  __device__ explicit thread_coord(const thread_layout& block_layout, uint32_t thread = threadIdx.x)
      : layout_(block_layout) {
    uint32_t slower = thread;
    const uint32_t faster = block_layout.faster.pop_digit(slower);
    lane_ = block_layout.lanes_are_adjacent ? faster : slower;
    result_ = block_layout.lanes_are_adjacent ? slower : faster;
  }

  __device__ uint32_t lane() const { return lane_; }
  __device__ uint32_t result() const { return result_; }

  /// The block may have a few threads more than it uses.
  __device__ bool is_taken() const { return lane_ < layout_.lanes && result_ < layout_.width; }

  /// Merges the lanes' states into lane 0. The whole block calls it, and may use the start of shared memory.
  template <class Reducer, class State, size_t N>
  __device__ void merge(const Reducer& reducer, cstd::array<State, N>& states) const {
    if (layout_.lanes == 1) return;
    if constexpr (N == 1) {
      if (layout_.lanes_are_adjacent) return merge_adjacent(reducer, states[0]);
    }
    merge_apart(reducer, states);
  }

 private:
  /// Within each warp, then across the warps.
  template <class Reducer, class State>
  __device__ void merge_adjacent(const Reducer& reducer, State& state) const {
    const uint32_t warps = layout_.lanes / warp_threads;
    merge_in_warp(reducer, state, warps == 0 ? layout_.lanes : warp_threads);
    if (warps <= 1) return;
    State* const shared = reinterpret_cast<State*>(shared_memory()) + result_ * warps;
    detail::merge_warps<false>(reducer, state, shared, warps, lane_, [this] { return is_taken(); });
  }

  /// Halves the lanes at each step.
  template <class Reducer, class States>
  __device__ void merge_apart(const Reducer& reducer, States& states) const {
    auto* const shared = reinterpret_cast<States*>(shared_memory());
    STRIDEWISE_DETAIL_ROLLED
    for (uint32_t lanes = layout_.lanes; lanes > 1; lanes = (lanes + 1) / 2) {
      const uint32_t half = (lanes + 1) / 2;
      if (lane_ >= half && lane_ < lanes) shared[threadIdx.x] = states;
      __syncthreads();
      if (lane_ + half >= lanes) continue;
      STRIDEWISE_DETAIL_UNROLL
      for (size_t j = 0; j < states.size(); ++j)
        states[j] = reducer.merge(states[j], shared[threadIdx.x + half * layout_.width][j]);
    }
    __syncthreads();
  }

  const thread_layout& layout_;
  uint32_t lane_;
  uint32_t result_;
};

}  // namespace stridewise::detail
