// How the tiles of one row learn the state before them, with the same bits on every run.
//
// Number a row's tiles from the one that it starts in, in base R. Each publishes its own state. The last of each R
// publishes theirs too, as does the last of each R², and so on. A tile then merges as many states of each level as its
// digit there says. No state depends on a tile's prefix, so the waits form no chain. Tiles are numbered as they start,
// and so wait only for those that are running.
#pragma once

#include "block_merge.cuh"
#include "scan_params.hpp"

namespace stridewise::detail {

/// The lanes of a warp that share a column, and what they do with a state for each of its elements.
template <class Reducer, int Count>
class scan_lanes {
 public:
  using states = batch<typename Reducer::state, Count>;

  __device__ scan_lanes(const Reducer& reducer, uint32_t width_log2) : reducer_(reducer), width_log2_(width_log2) {}

  __device__ uint32_t count() const { return warp_threads >> width_log2_; }
  __device__ uint32_t lane() const { return threadIdx.x % warp_threads >> width_log2_; }
  __device__ uint32_t column() const { return threadIdx.x & ((1U << width_log2_) - 1); }

  __device__ states identities() const {
    return detail::tabulate<Count>([this](int) { return reducer_.identity(); });
  }

  __device__ states merge(const states& earlier, const states& later) const {
    return detail::tabulate<Count>([&](int j) { return reducer_.merge(earlier[j], later[j]); });
  }

  /// Another lane's. The whole warp calls it.
  __device__ states of_lane(const states& own, uint32_t lane) const {
    return detail::from_lane(own, (lane << width_log2_ | column()) % warp_threads);
  }

  /// Merges in those of the lanes before this one, as far back as its row reaches.
  __device__ states scan(states own, uint32_t reach) const {
    reach = reach < lane() ? reach : lane();
    STRIDEWISE_DETAIL_UNROLL
    for (uint32_t back = 1; back < warp_threads; back *= 2) {
      if (back >= count()) break;
      const states earlier = of_lane(own, lane() - back);
      if (back <= reach) own = merge(earlier, own);
    }
    return own;
  }

 private:
  const Reducer& reducer_;
  uint32_t width_log2_;
};

/// One column of one tile. In scratch each word of a state has a flag beside it, so that neither side needs a fence.
template <class Lanes, class Params>
class scan_chain {
  using states = typename Lanes::states;
  static constexpr int words = (sizeof(states) + 3) / 4;

 public:
  /// The tile's first step is in a row that started `distance` tiles before it.
  __device__ scan_chain(const Lanes& lanes, const Params& p, uint64_t column, uint32_t tile, uint32_t distance)
      : lanes_(lanes), p_(p), column_(column), tile_(tile), distance_(distance) {}

  __device__ uint32_t digit(uint32_t level) const { return distance_ >> level * p_.radix_log2 & (radix() - 1); }

  /// Waits for the states of one level that lie before the tile, and merges them. The whole warp calls it.
  __device__ states before(uint32_t level) const {
    const uint32_t shift = level * p_.radix_log2;
    const uint32_t first_tile = tile_ - distance_ + (((distance_ >> shift) - digit(level)) << shift);
    const uint32_t each = radix() / lanes_.count();
    states merged = lanes_.identities();
    STRIDEWISE_DETAIL_ROLLED
    for (uint32_t i = lanes_.lane() * each; i < (lanes_.lane() + 1) * each && i < digit(level); ++i)
      merged = lanes_.merge(merged, await(level, first_tile + ((i + 1) << shift) - 1));
    return lanes_.of_lane(lanes_.scan(merged, warp_threads), lanes_.count() - 1);
  }

  /// `total` is that of the tile's last row, which `is_whole` if it is the first too. The whole warp calls it.
  __device__ void publish(states total, bool is_whole, bool has_column) const {
    STRIDEWISE_DETAIL_ROLLED
    for (uint32_t level = 0;; ++level) {
      if (has_column && lanes_.lane() == 0) store(level, total);
      if (!is_whole || level + 1 == p_.levels || digit(level) != radix() - 1) return;
      total = lanes_.merge(before(level), total);
    }
  }

 private:
  __device__ uint32_t radix() const { return 1U << p_.radix_log2; }

  /// The tiles that publish at a level are at least as far apart as its states are long.
  __device__ volatile uint64_t* link(uint32_t level, uint32_t tile) const {
    uint64_t slot = tile >> level * p_.radix_log2;
    STRIDEWISE_DETAIL_ROLLED
    for (uint32_t lower = 0; lower < level; ++lower) slot += (p_.tiles >> lower * p_.radix_log2) + 1;
    return p_.links + 1 + slot * words * p_.column_count + column_;
  }

  __device__ void store(uint32_t level, const states& given) const {
    uint32_t bits[words] = {};
    memcpy(bits, &given, sizeof given);
    volatile uint64_t* const to = link(level, tile_);
    STRIDEWISE_DETAIL_UNROLL
    for (int i = 0; i < words; ++i) to[i * uint64_t{p_.column_count}] = uint64_t{1} << 32 | bits[i];
  }

  __device__ states await(uint32_t level, uint32_t tile) const {
    const volatile uint64_t* const from = link(level, tile);
    uint32_t bits[words];
    STRIDEWISE_DETAIL_ROLLED
    for (uint32_t flags = 0; flags == 0;) {
      flags = 1;
      STRIDEWISE_DETAIL_UNROLL
      for (int i = 0; i < words; ++i) {
        const uint64_t word = from[i * uint64_t{p_.column_count}];
        bits[i] = static_cast<uint32_t>(word);
        flags &= static_cast<uint32_t>(word >> 32);
      }
    }
    return detail::from_bytes<states>(bits);
  }

  const Lanes& lanes_;
  const Params& p_;
  uint64_t column_;
  uint32_t tile_;
  uint32_t distance_;
};

}  // namespace stridewise::detail
