// A tile is a box of positions that one block keeps in shared memory.
//
// Each operand's part is copied in that operand's own order, in 16-byte chunks. In shared memory it
// is again a strided array, whose addresses equal the global ones modulo 16. So aligned chunks stay
// aligned at any offset and row length, and the functor reads elements in whichever order it likes.
#pragma once

#include "pack.hpp"

namespace stridewise::detail {

/// L2 is asked twice for a sector that is copied to two of shared memory, so a tile keeps sectors whole
/// too, except where the padding against bank conflicts parts them.
inline constexpr int sector_bytes = 32;

/// A length that is shorter in the last tile along one axis.
struct clipped {
  uint32_t whole;
  uint32_t last;
  uint32_t axis_bit;

  STRIDEWISE_FN uint32_t in(uint32_t last_along) const {
    return whole - ((last_along & axis_bit) != 0 ? whole - last : 0);
  }
};

template <int K>
struct tile {
  offsets<K> origin;
  uint32_t last_along;  // a bit for each axis along which no tile follows
};

/// Numbers the tiles along some of the axes.
template <int K>
struct tile_grid {
  struct axis {
    divisor<uint32_t> tiles;
    uint32_t axis_bit;
    int64_t strides[K];
  };
  uint32_t count;
  int rank;
  axis axes[max_fast_rank];

  STRIDEWISE_FN tile<K> locate(uint32_t index, tile<K> from = {}) const {
    STRIDEWISE_DETAIL_ROLLED
    for (int d = 0; d < rank; ++d) {
      const uint32_t digit = axes[d].tiles.pop_digit(index);
      if (digit + 1 == axes[d].tiles.value) from.last_along |= axes[d].axis_bit;
      for (int k = 0; k < K; ++k) from.origin[k] += digit * axes[d].strides[k];
    }
    return from;
  }
};

/// One operand's part of a tile, as runs of adjacent bytes. A group of threads takes a line of runs,
/// and steps along `axes[0]` by its radix.
struct tile_runs {
  struct axis {
    divisor<uint32_t> radix;
    clipped extent;
    int32_t shared_stride;
    int64_t stride;
  };

  char* data;
  int32_t shared_base;
  uint32_t phase;        // within a sector, of `data` or of the input whose place it takes
  clipped bytes;         // of one run
  int32_t backward_end;  // if a run goes backwards, the size of its first element, where it ends; else 0
  uint32_t lines;
  uint32_t lanes_log2;  // the threads that share a run
  bool is_small;        // so it is read through L1, and the blocks do not queue for a few lines of L2
  bool is_ragged;       // some run starts or ends within a chunk

  // A tile whose origin is in this range may load its ragged chunks whole: the rest of each is the view's own.
  int64_t widens_from;
  int64_t widens_to;

  int rank;
  axis axes[max_fast_rank];
  int64_t step;  // along `axes[0]`
  int32_t shared_step;
};

/// The most elements that a thread takes from a tile at once.
inline constexpr int max_sweep_unroll = 8;

/// Numbers items within a tile. A thread takes an item, and may sweep from there along one axis.
template <int K>
struct tile_items {
  struct digit {
    divisor<uint32_t> radix;
    clipped extent;
    int32_t strides[K];
  };
  uint32_t count;
  int rank;
  digit digits[max_fast_rank];

  int swept;  // the digit that a sweep goes on from, in steps of its radix
  uint32_t sweep_step;
  clipped sweep_extent;
  offsets<K, int32_t> after_steps[max_sweep_unroll + 1];  // tabulated, so that each is one operand of a load

  /// Moves `at` to an item. Returns the extent that its sweep has left: 0 if the tile has no such item.
  STRIDEWISE_FN uint32_t locate(uint32_t item, uint32_t last_along, offsets<K, int32_t>& at) const {
    uint32_t left = sweep_extent.in(last_along);
    STRIDEWISE_DETAIL_UNROLL
    for (int d = 0; d < max_fast_rank; ++d) {
      if (d == rank) break;
      const uint32_t value = digits[d].radix.pop_digit(item);
      if (value >= digits[d].extent.in(last_along)) return 0;
      if (d == swept) left -= value;
      for (int k = 0; k < K; ++k) at[k] += static_cast<int32_t>(value) * digits[d].strides[k];
    }
    return left;
  }

  /// Sweeps from every `every`th item from `first` on. `visit` gets the places `U` at a time, then the rest singly.
  template <int U, class Visit>
  STRIDEWISE_FN void for_each(uint32_t first, uint32_t every, uint32_t last_along, const offsets<K, int32_t>& origin,
                              Visit visit) const {
    const auto step = static_cast<int32_t>(sweep_step);
    STRIDEWISE_DETAIL_ROLLED
    for (uint32_t item = first; item < count; item += every) {
      offsets<K, int32_t> at = origin;
      auto left = static_cast<int32_t>(locate(item, last_along, at));
      if constexpr (U > 1) {
        STRIDEWISE_DETAIL_ROLLED
        for (; left > (U - 1) * step; left -= U * step) visit(take<U>(at));
      }
      STRIDEWISE_DETAIL_ROLLED
      for (; left > 0; left -= step) visit(take<1>(at));
    }
  }

  /// The same where one thread takes every item, in steps of 1, along axes that the tile holds whole. The sweeps are
  /// short, so the first is not located, and what is left after the batches of `U` takes no loop.
  template <int U, class Visit>
  STRIDEWISE_FN void for_each_alone(const offsets<K, int32_t>& origin, Visit visit) const {
    offsets<K, int32_t> at = origin;
    STRIDEWISE_DETAIL_ROLLED
    for (uint32_t next = 1;; ++next) {
      for_each_batch<U>(at, visit);
      for_the_rest<U / 2>(at, visit);
      if (next == count) return;
      at = origin;
      locate(next, 0, at);
    }
  }

  /// Visits the whole batches of one such sweep, and moves `at` past them.
  template <int U, class Visit>
  STRIDEWISE_FN void for_each_batch(offsets<K, int32_t>& at, Visit visit) const {
    STRIDEWISE_DETAIL_ROLLED
    for (uint32_t left = sweep_extent.whole / U; left > 0; --left) visit(take<U>(at));
  }

 private:
  template <int U, class Visit>
  STRIDEWISE_FN void for_the_rest(offsets<K, int32_t>& at, Visit visit) const {
    if ((sweep_extent.whole & U) != 0) visit(take<U>(at));
    if constexpr (U > 1) for_the_rest<U / 2>(at, visit);
  }

  template <int U>
  STRIDEWISE_FN batch<offsets<K, int32_t>, U> take(offsets<K, int32_t>& at) const {
    static_assert(U <= max_sweep_unroll);
    batch<offsets<K, int32_t>, U> places;
    for (int u = 0; u < U; ++u) places[u] = u == 0 ? at : plus(at, after_steps[u]);
    at = plus(at, after_steps[U]);
    return places;
  }
};

}  // namespace stridewise::detail
