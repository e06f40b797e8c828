// A block's two ways to select from a row: a list of the best entries, and a search by digits.
#pragma once

#include "cluster.cuh"
#include "selection_params.hpp"

namespace stridewise::detail {

/// At the start of shared memory. A state for each warp follows it.
struct selection_header {
  uint32_t count;
  uint32_t digit;
  uint64_t wanted;

  __device__ static selection_header& get() { return *reinterpret_cast<selection_header*>(shared_memory()); }
};
static_assert(sizeof(selection_header) == selection_header_bytes);

template <class State>
__device__ State* warp_states() {
  return reinterpret_cast<State*>(shared_memory() + selection_header_bytes);
}

/// Every thread gets the same bits.
template <class Reducer, class State>
__device__ State merge_in_block(const Reducer& reducer, State state) {
  detail::merge_in_warp(reducer, state, warp_threads);
  if (const uint32_t warps = blockDim.x / warp_threads; warps > 1)
    detail::merge_warps<true>(reducer, state, warp_states<State>(), warps, threadIdx.x, [] { return true; });
  return detail::from_lane(state, 0);
}

/// The same among the `blocks` of a cluster, which are a power of two.
template <class Reducer, class State>
__device__ State merge_in_cluster(const Reducer& reducer, State state, uint32_t blocks) {
  state = detail::merge_in_block(reducer, state);
  if (blocks == 1) return state;
  if (threadIdx.x == 0) *warp_states<State>() = state;
  sync_cluster(1);
  state = detail::in_block(*warp_states<State>(), threadIdx.x & (blocks - 1));
  sync_cluster(1);
  detail::merge_in_warp(reducer, state, blocks);
  return detail::from_lane(state, 0);
}

struct greatest_word {
  template <class Word>
  __device__ Word merge(Word a, Word b) const {
    return a < b ? b : a;
  }
};

__device__ inline uint32_t greatest_in_warp(uint32_t word) {
#if __CUDA_ARCH__ >= 800
  return __reduce_max_sync(~0U, word);
#else
  detail::merge_in_warp(greatest_word{}, word, warp_threads);
  return word;
#endif
}

/// The k best of the entries that the threads offer. Those that pass a bound go into a list in shared memory. When that
/// is full it is sorted and cut to k, which raises the bound.
template <class Bits>
class best_entries {
 public:
  using entry = entry_of<Bits>;

  template <class Params>
  __device__ explicit best_entries(const Params& p)
      : list_(reinterpret_cast<entry*>(shared_memory() + p.entries_offset)), capacity_(p.capacity), k_(p.k) {}

  /// Takes the greatest of each thread's first keys. Each warp finds a word that its share of k of those reach, so the
  /// least of these is a bound.
  __device__ void start(Bits greatest) {
    constexpr uint32_t low_bits = 8 * sizeof(Bits) - 32;
    const uint32_t share = ((k_ - 1) >> (31 - __clz(static_cast<int>(blockDim.x / warp_threads)))) + 1;
    auto own = static_cast<uint32_t>(greatest >> low_bits);
    uint32_t reached = 0;
    STRIDEWISE_DETAIL_ROLLED
    for (uint32_t left = share < warp_threads ? share : 0; left > 0; --left) {
      reached = greatest_in_warp(own);
      if (own == reached) own = 0;
    }
    if (blockDim.x > warp_threads) reached = ~detail::merge_in_block(greatest_word{}, ~reached);
    bound_ = entry{reached} << (low_bits + 32);
    if (threadIdx.x == 0) selection_header::get().count = 0;
    __syncthreads();
  }

  __device__ bool admits(entry own) const { return own > bound_; }

  /// `each(take)` calls `take(number, entry)` for a thread's entries, which it numbers below 32.
  template <class Each>
  __device__ void offer(const Each& each) {
    STRIDEWISE_DETAIL_ROLLED
    for (uint32_t taken = 0;; sort()) {
      uint32_t waiting = 0;
      each([&](int number, entry own) { waiting |= admits(own) ? 1U << number : 0; });
      waiting &= ~taken;
      const bool is_full = waiting != 0 && !append(each, waiting, taken);
      if (__syncthreads_or(is_full) == 0) return;
    }
  }

  __device__ void sort() {
    const uint32_t offered = selection_header::get().count;
    const uint32_t count = offered < capacity_ ? offered : capacity_;
    if (count <= warp_threads) sort_by_counting(count);
    else sort_bitonic(list_, count);
    if (threadIdx.x == 0) selection_header::get().count = k_;
    bound_ = list_[k_ - 1];
    __syncthreads();
  }

  __device__ entry& operator[](uint32_t rank) const { return list_[rank]; }

 private:
  /// Takes room for all that are `waiting` at once, and adds those that fit to `taken`. Returns whether all did.
  template <class Each>
  __device__ bool append(const Each& each, uint32_t waiting, uint32_t& taken) const {
    const auto count = static_cast<uint32_t>(__popc(waiting));
    uint32_t slot = atomicAdd(&selection_header::get().count, count);
    const uint32_t end = slot + count;
    STRIDEWISE_DETAIL_ROLLED
    for (uint32_t last = end; last > capacity_ && waiting != 0; --last) waiting &= waiting - 1;
    taken |= waiting;
    each([&](int number, entry own) {
      if ((waiting >> number & 1) != 0) list_[slot++] = own;
    });
    return end <= capacity_;
  }

  __device__ void sort_by_counting(uint32_t count) const {
    const bool has_one = threadIdx.x < count;
    const entry own = has_one ? list_[threadIdx.x] : 0;
    uint32_t rank = 0;
    for (uint32_t i = 0; has_one && i < count; ++i) rank += list_[i] > own;
    __syncthreads();
    if (has_one) list_[rank] = own;
    __syncthreads();
  }

  /// Each merge starts by mirroring, so all comparisons go one way, and the places past `count` need no padding.
  __device__ static void sort_bitonic(entry* list, uint32_t count) {
    STRIDEWISE_DETAIL_ROLLED
    for (uint32_t run = 1; run < count; run *= 2) {
      STRIDEWISE_DETAIL_ROLLED
      for (uint32_t distance = run; distance > 0; distance /= 2) {
        STRIDEWISE_DETAIL_ROLLED
        for (uint32_t pair = threadIdx.x;; pair += blockDim.x) {
          const uint32_t first = 2 * pair - (pair & (distance - 1));
          const uint32_t second = first ^ (distance == run ? 2 * run - 1 : distance);
          if (first >= count) break;
          if (second < count && list[first] < list[second]) cstd::swap(list[first], list[second]);
        }
        __syncthreads();
      }
    }
  }

  entry* list_;
  uint32_t capacity_;
  uint32_t k_;
  entry bound_ = 0;
};

/// The sum of what the threads before this one have.
__device__ inline uint64_t sum_before_thread(uint64_t own) {
  const uint32_t lane = threadIdx.x % warp_threads;
  uint64_t sum = own;
  STRIDEWISE_DETAIL_UNROLL
  for (uint32_t distance = 1; distance < warp_threads; distance *= 2) {
    const uint64_t earlier = detail::from_lane(sum, lane - distance);
    if (lane >= distance) sum += earlier;
  }
  if (lane + 1 == warp_threads) warp_states<uint64_t>()[threadIdx.x / warp_threads] = sum;
  __syncthreads();
  for (uint32_t warp = 0; warp < threadIdx.x / warp_threads; ++warp) sum += warp_states<uint64_t>()[warp];
  return sum - own;
}

/// Shared memory has atomic additions only of 32 bits.
struct alignas(uint64_t) weight_bin {
  uint32_t low;
  uint32_t high;

  __device__ uint64_t total() const { return uint64_t{high} << 32U | low; }

  __device__ void add(uint64_t weight) {
    const auto own = static_cast<uint32_t>(weight);
    auto carried = static_cast<uint32_t>(weight >> 32U);
    if (own != 0) carried += atomicAdd(&low, own) + own < own;
    if (carried != 0) atomicAdd(&high, carried);
  }
};

/// Waits for the additions, and gives the weights of a bin and of the one below it, over a cluster of `blocks`.
__device__ inline batch<uint64_t, 2> weigh_pair(const weight_bin* upper, uint32_t blocks) {
  if (blocks == 1) {
    __syncthreads();
    return {upper[0].total(), upper[-1].total()};
  }
  batch<uint64_t, 2> sums{};
  sync_cluster(1);
  for (uint32_t block = 0; block < blocks; ++block) {
    sums[0] += detail::in_block(upper[0], block).total();
    sums[1] += detail::in_block(upper[-1], block).total();
  }
  sync_cluster(1);
  return sums;
}

/// A cutoff, a digit at a time from the top. Each round sums the weights of the keys that match so far, in two bins for
/// each thread. `each(take)` calls `take(key, term)` for a thread's terms. All the `blocks` find the same digits.
template <class Bits, class Weight, class Each>
__device__ Bits search_digits(weight_bin* bins, const fixed_weights<Weight>& weights, uint32_t blocks,
                              const Each& each) {
  const int digit_bits = 32 - __clz(static_cast<int>(blockDim.x));
  const uint32_t own = 2 * (blockDim.x - threadIdx.x) - 1;  // and the bin below it
  selection_header& shared = selection_header::get();
  uint64_t wanted = weights.budget();
  Bits found = 0;
  Bits known = 0;
  STRIDEWISE_DETAIL_ROLLED
  for (int shift = 8 * sizeof(Bits); wanted != 0;) {
    shift = shift > digit_bits ? shift - digit_bits : 0;
    bins[own] = bins[own - 1] = {};
    __syncthreads();
    each([&](Bits key, const auto& term) {
      if ((key & known) == found) bins[(key & ~known) >> shift].add(weights(term.weight));
    });
    const auto [upper, lower] = weigh_pair(bins + own, blocks);
    const uint64_t both = upper + lower;
    const uint64_t above = sum_before_thread(both);
    const bool has_it = above < wanted && wanted <= above + both;
    if (has_it) {
      const bool is_lower = wanted > above + upper;
      shared.digit = own - is_lower;
      shared.wanted = wanted - above - (is_lower ? upper : 0);
    }
    if (__syncthreads_or(has_it) == 0) break;
    wanted = shared.wanted;
    found |= Bits{shared.digit} << shift;
    known = ~Bits{0} << shift;
    if (shift == 0) return found;
  }

  const Bits inverted = weights.is_met_at_once() ? 0 : ~Bits{0};
  each([&](Bits key, const auto&) { found = greatest_word{}.merge(found, key ^ inverted); });
  return detail::merge_in_cluster(greatest_word{}, found, blocks) ^ inverted;
}

}  // namespace stridewise::detail
