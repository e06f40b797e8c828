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

/// An operand's offset from a tile to the next, along each axis of a `tile_grid`.
using grid_strides = batch<int64_t, max_fast_rank>;

struct tile_axes {
  struct axis {
    divisor<uint32_t> tiles;
    uint32_t axis_bit;
  };
  uint32_t count;
  int rank;
  axis axes[max_fast_rank];
};

/// Numbers the tiles along some of the axes. `Strides` is its member in each operand's record.
template <auto Strides>
struct tile_grid : tile_axes {
  template <int K, class Records>
  STRIDEWISE_FN tile<K> locate(const Records& operands, uint32_t index, tile<K> from = {}) const {
    STRIDEWISE_DETAIL_ROLLED
    for (int d = 0; d < rank; ++d) {
      const uint32_t digit = axes[d].tiles.pop_digit(index);
      if (digit + 1 == axes[d].tiles.value) from.last_along |= axes[d].axis_bit;
      for (int k = 0; k < K; ++k) from.origin[k] += digit * (operands[k].*Strides)[d];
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
inline constexpr int max_traversal_unroll = 8;

/// An operand's offsets in shared memory, for a `tile_items`.
struct item_strides {
  int32_t digits[max_fast_rank];
  int32_t after_steps[max_traversal_unroll + 1];  // tabulated, so that each is one operand of a load
};

struct item_digits {
  struct digit {
    divisor<uint32_t> radix;
    clipped extent;
  };
  uint32_t count;
  int rank;
  digit digits[max_fast_rank];

  int stepped;  // the digit that a thread goes on from, in steps of its radix
  uint32_t step;
  clipped line_extent;
};

/// Numbers items within a tile. A thread takes an item, and may step from there along one axis.
/// `Strides` is its member in each operand's record, and `At` an array of the first few operands' offsets.
template <auto Strides>
struct tile_items : item_digits {
  template <class Records>
  STRIDEWISE_FN int32_t step_of(const Records& operands, int k) const {
    return (operands[k].*Strides).after_steps[1];
  }

  /// Moves `at` to an item. Returns the extent that its line has left: 0 if the tile has no such item.
  template <class Records, class At>
  STRIDEWISE_FN uint32_t locate(const Records& operands, uint32_t item, uint32_t last_along, At& at) const {
    uint32_t left = line_extent.in(last_along);
    STRIDEWISE_DETAIL_UNROLL
    for (int d = 0; d < max_fast_rank; ++d) {
      if (d == rank) break;
      const uint32_t value = digits[d].radix.pop_digit(item);
      if (value >= digits[d].extent.in(last_along)) return 0;
      if (d == stepped) left -= value;
      for (int k = 0; k < length_of<At>; ++k) at[k] += static_cast<int32_t>(value) * (operands[k].*Strides).digits[d];
    }
    return left;
  }

  /// Steps from every `every`th item from `first` on. `visit` gets the places `U` at a time, then the rest singly.
  template <int U, class Records, class At, class Visit>
  STRIDEWISE_FN void for_each(const Records& operands, uint32_t first, uint32_t every, uint32_t last_along,
                              const At& origin, Visit visit) const {
    const auto stride = static_cast<int32_t>(step);
    STRIDEWISE_DETAIL_ROLLED
    for (uint32_t item = first; item < count; item += every) {
      At at = origin;
      auto left = static_cast<int32_t>(locate(operands, item, last_along, at));
      if constexpr (U > 1) {
        STRIDEWISE_DETAIL_ROLLED
        for (; left > (U - 1) * stride; left -= U * stride) visit(take<U>(operands, at));
      }
      STRIDEWISE_DETAIL_ROLLED
      for (; left > 0; left -= stride) visit(take<1>(operands, at));
    }
  }

  /// The same for lines that may be short. The first is not located, and what is left after the batches of `U` takes
  /// no loop.
  template <int U, class Records, class At, class Visit>
  STRIDEWISE_FN void for_each_short(const Records& operands, uint32_t first, uint32_t every, uint32_t last_along,
                                    const At& origin, Visit visit) const {
    STRIDEWISE_DETAIL_ROLLED
    for (uint32_t item = first; item < count; item += every) {
      At at = origin;
      auto left = static_cast<int32_t>(item == 0 ? line_extent.in(last_along) : locate(operands, item, last_along, at));
      STRIDEWISE_DETAIL_ROLLED
      while (take_if_left<U>(operands, at, left, visit)) {
      }
      for_the_rest<U / 2>(operands, at, left, visit);
    }
  }

  /// Visits a whole line that is one thread's alone, in batches of `U`.
  template <int U, class Records, class At, class Visit>
  STRIDEWISE_FN void for_each_batch(const Records& operands, At& at, Visit visit) const {
    STRIDEWISE_DETAIL_ROLLED
    for (uint32_t left = line_extent.whole / U; left > 0; --left) visit(take<U>(operands, at));
  }

  /// The same with what is left after those. Unlike `for_each_short`, it has no branch that can diverge.
  template <int U, class Records, class At, class Visit>
  STRIDEWISE_FN void for_whole_line(const Records& operands, At& at, Visit visit) const {
    for_each_batch<U>(operands, at, visit);
    for_the_low_bits<U / 2>(operands, at, visit);
  }

  /// The places of the next `U` steps, which `at` moves past.
  template <int U, class Records, class At>
  STRIDEWISE_FN batch<At, U> take(const Records& operands, At& at) const {
    static_assert(U <= max_traversal_unroll);
    batch<At, U> places;
    for (int k = 0; k < length_of<At>; ++k) {
      const int32_t* const after = (operands[k].*Strides).after_steps;
      for (int u = 0; u < U; ++u) places[u][k] = u == 0 ? at[k] : at[k] + after[u];
      at[k] += after[U];
    }
    return places;
  }

 private:
  template <int U, class Records, class At, class Visit>
  STRIDEWISE_FN void for_the_low_bits(const Records& operands, At& at, const Visit& visit) const {
    if ((line_extent.whole & U) != 0) visit(take<U>(operands, at));
    if constexpr (U > 1) for_the_low_bits<U / 2>(operands, at, visit);
  }

  template <int U, class Records, class At, class Visit>
  STRIDEWISE_FN bool take_if_left(const Records& operands, At& at, int32_t& left, const Visit& visit) const {
    if (left <= (U - 1) * static_cast<int32_t>(step)) return false;
    visit(take<U>(operands, at));
    left -= U * static_cast<int32_t>(step);
    return true;
  }

  template <int U, class Records, class At, class Visit>
  STRIDEWISE_FN void for_the_rest(const Records& operands, At& at, int32_t left, const Visit& visit) const {
    take_if_left<U>(operands, at, left, visit);
    if constexpr (U > 1) for_the_rest<U / 2>(operands, at, left, visit);
  }
};

}  // namespace stridewise::detail
