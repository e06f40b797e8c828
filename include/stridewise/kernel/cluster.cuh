// How the warps that share a row, in one block or in a cluster of them, tell one another their states.
#pragma once

#include "block_merge.cuh"
#include "cluster_instructions.cuh"

namespace stridewise::detail {

/// Room for a state, in the words that travel between blocks.
template <class State>
struct alignas(alignof(State) < 4 ? 4 : alignof(State)) padded_state {
  char bytes[sizeof(State)];
};

/// A barrier for this thread's row alone, which has two warps or more.
__device__ inline void sync_row([[maybe_unused]] uint32_t lanes) {
#ifdef __CUDA_ARCH__
  asm volatile("bar.sync %0, %1;" ::"r"(1 + (threadIdx.x & -lanes) / (2 * warp_threads)), "r"(lanes) : "memory");
#else
  __syncthreads();
#endif
}

/// Waits for the whole cluster so many times, and then sees what it wrote before.
__device__ inline void sync_cluster([[maybe_unused]] uint32_t times) {
#ifdef STRIDEWISE_DETAIL_HAS_CLUSTERS
  STRIDEWISE_DETAIL_ROLLED
  for (; times > 0; --times) {
    __cluster_barrier_arrive();
    __cluster_barrier_wait();
  }
#endif
}

/// What one block of the cluster has at the same place in its shared memory.
template <class T>
__device__ const T& in_block(const T& own, [[maybe_unused]] uint32_t block) {
#ifdef STRIDEWISE_DETAIL_HAS_CLUSTERS
  return *static_cast<const T*>(__cluster_map_shared_rank(&own, block));
#else
  return own;  // NOLINT(bugprone-return-const-ref-from-parameter): it is in shared memory
#endif
}

/// Shared memory starts with a barrier for each stage, then a state for each warp of the cluster and each stage. So no
/// stage waits for the one before to be read. `Room` holds any stage's state. Only code built for sm_90 or newer is
/// launched with more than one block to a cluster.
/// With `RowsDrift` the rows of a block do not wait for one another, which takes all of the block's 16 barriers.
template <class Room, int Stages = 1, bool RowsDrift = false>
class cluster_exchange {
  using entry = padded_state<Room>;

 public:
  /// Every thread of the cluster makes one, early.
  __device__ explicit cluster_exchange(uint32_t blocks) : blocks_(blocks) {
#ifdef STRIDEWISE_DETAIL_HAS_CLUSTERS
    if (blocks == 1) return;
    if (threadIdx.x == 0) {
      for (int stage = 0; stage < Stages; ++stage)
        mbarrier_expect(stage, blocks * (blockDim.x / warp_threads) * sizeof(entry));
    }
    __cluster_barrier_arrive_relaxed();
#endif
  }

  template <class State>
  __device__ State& at(uint32_t warp, uint32_t stage) const {
    return *reinterpret_cast<State*>(shared_memory() + offset_of(warp, stage));
  }

  /// Posts the state that all of this warp's lanes hold, in every block, and waits for the other warps'.
  /// A barrier that counts bytes needs no fence, which a cluster's own barrier would.
  template <class State>
  __device__ void post(uint32_t warp, uint32_t stage, const State& state, [[maybe_unused]] uint32_t row_lanes) const {
    const uint32_t lane = threadIdx.x % warp_threads;
#ifdef STRIDEWISE_DETAIL_HAS_CLUSTERS
    if (blocks_ > 1) {
      if (stage == 0) __cluster_barrier_wait();  // every block has started, and made its barriers
      if (lane < blocks_) send(lane, warp, stage, state);
      return mbarrier_wait(stage);
    }
#endif
    if (lane == 0) at<State>(warp, stage) = state;
    if constexpr (RowsDrift) sync_row(row_lanes);
    else __syncthreads();
  }

 private:
  __device__ static uint32_t offset_of(uint32_t warp, uint32_t stage) {
    return mbarriers_bytes(Stages) + (warp * Stages + stage) * uint32_t{sizeof(entry)};
  }

#ifdef STRIDEWISE_DETAIL_HAS_CLUSTERS
  template <class State>
  __device__ static void send(uint32_t block, uint32_t warp, uint32_t stage, const State& state) {
    uint32_t words[sizeof(entry) / 4] = {};
    memcpy(words, &state, sizeof(State));
    const uint32_t remote = cluster_address(block);
    uint32_t to = remote + offset_of(warp, stage);
    STRIDEWISE_DETAIL_UNROLL
    for (const uint32_t bits : words) {
      store_async(to, bits, remote + stage * mbarrier_bytes);
      to += 4;
    }
  }
#endif

  uint32_t blocks_;
};

/// Merges the states of a row's `lanes`, of which this thread is `lane`, and gives them all the same bits. They are a
/// power of two, or whole warps.
template <class Reducer, class State, class Exchange>
__device__ State merge_row(const Reducer& reducer, State state, const Exchange& exchange, uint32_t lane, uint32_t lanes,
                           uint32_t first_warp, uint32_t stage = 0) {
  const auto merge_and_share = [&](uint32_t width) {
    detail::merge_in_warp(reducer, state, width);
    state = detail::from_lane(state, 0, width);
  };
  merge_and_share(lanes < warp_threads ? lanes : warp_threads);
  const uint32_t warps = lanes / warp_threads;
  if (warps <= 1) return state;
  exchange.post(first_warp + lane / warp_threads, stage, state, lanes);
  const uint32_t width = warps < warp_threads ? 0x80000000U >> (__clz(static_cast<int>(warps - 1)) - 1) : warp_threads;
  const uint32_t own = lane & (width - 1);
  state = own < warps ? exchange.template at<State>(first_warp + own, stage) : reducer.identity();
  STRIDEWISE_DETAIL_ROLLED
  for (uint32_t next = own + warp_threads; next < warps; next += warp_threads)
    state = reducer.merge(state, exchange.template at<State>(next, stage));
  merge_and_share(width);
  return state;
}

}  // namespace stridewise::detail
