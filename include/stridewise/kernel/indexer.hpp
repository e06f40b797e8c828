// From a flat index to each operand's offset, with no division instruction.
#pragma once

#include "../functor/call.hpp"

namespace stridewise::detail {

/// Divides by multiplying (Granlund and Montgomery). The dividend's top bit must be clear.
template <class UInt>
struct divisor {
  static constexpr uint32_t bits = 8 * sizeof(UInt);
  using wide = cstd::conditional_t<bits == 32, uint64_t, __uint128_t>;

  UInt value;
  UInt multiplier;
  uint32_t shift;

  STRIDEWISE_FN static divisor of(UInt value) {
    uint32_t shift = 0;
    while ((UInt{1} << shift) < value) ++shift;
    return {value, static_cast<UInt>((wide{(UInt{1} << shift) - value} << bits) / value + 1), shift};
  }

  STRIDEWISE_FN UInt divide(UInt n) const { return (static_cast<UInt>((wide{n} * multiplier) >> bits) + n) >> shift; }

  /// Takes the lowest digit off `n`, and returns it.
  STRIDEWISE_FN UInt pop_digit(UInt& n) const {
    const UInt whole = n;
    n = divide(n);
    return whole - n * value;
  }
};

/// Where one element lies in each of `K` operands: in bytes, or for a counter in its own units.
template <int K, class Int = int64_t>
using offsets = batch<Int, K>;

template <class Int, size_t K>
STRIDEWISE_FN cstd::array<Int, K> plus(cstd::array<Int, K> a, const cstd::array<Int, K>& b) {
  for (size_t k = 0; k < K; ++k) a[k] += b[k];
  return a;
}

/// The most merged axes that the packed and tiled kernels take.
inline constexpr int max_fast_rank = 6;

/// How every kernel's record of an operand starts.
struct global_operand {
  char* data;
  int64_t step;  // from one element of a pack to the next
};

/// A kernel's last argument: a record for each operand. Through it the kernel reaches global memory.
template <class Record, int K>
struct records {
  static constexpr int size = K;
  Record each[K];

  STRIDEWISE_FN const Record& operator[](int k) const { return each[k]; }
  STRIDEWISE_FN char* data(int k) const { return each[k].data; }
  STRIDEWISE_FN char* address(int k, int64_t offset) const { return each[k].data + offset; }
  STRIDEWISE_FN int64_t count(int /*k*/, int64_t offset) const { return offset; }
  STRIDEWISE_FN int64_t step(int k) const { return each[k].step; }

  template <size_t Count>
  STRIDEWISE_FN batch<int64_t, Count> step_from(cstd::array<int64_t, Count> at, int64_t elements) const {
    for (size_t k = 0; k < Count; ++k) at[k] += elements * each[k].step;
    return at;
  }
};

/// Packs are counted in 32 bits. What outgrows that goes to the kernels that take single elements.
template <int N>
using pack_index = cstd::conditional_t<(N > 1), uint32_t, uint64_t>;

template <class Index>
inline constexpr int most_axes = sizeof(Index) == 4 ? max_fast_rank : max_rank;

/// What an operand's stride along each axis adds to running on along the faster axes. With these an offset is a sum
/// over quotients, and no remainder is needed.
template <class Index>
using carries = batch<cstd::make_signed_t<Index>, most_axes<Index>>;

/// Numbers the positions of some axes, the fastest first. `Carries` is its member in each operand's record.
/// With a 32-bit `Index`, an axis costs one multiply-add for each operand.
template <class Index, auto Carries>
struct indexer {
  int rank;
  divisor<Index> extents[most_axes<Index> - 1];

  /// The offsets of several positions in the first `K` operands, each added to `base`.
  template <int K, class Records, size_t U, class Base>
  STRIDEWISE_FN cstd::array<offsets<K>, U> locate(const Records& operands, cstd::array<Index, U> index,
                                                  const Base& base) const {
    cstd::array<offsets<K>, U> at;
    for (size_t u = 0; u < U; ++u) {
      for (int k = 0; k < K; ++k) at[u][k] = advance(base[k], index[u], (operands[k].*Carries)[0]);
    }
    STRIDEWISE_DETAIL_ROLLED
    for (int axis = 1; axis < rank; ++axis) {
      for (size_t u = 0; u < U; ++u) {
        index[u] = extents[axis - 1].divide(index[u]);
        for (int k = 0; k < K; ++k) at[u][k] = advance(at[u][k], index[u], (operands[k].*Carries)[axis]);
      }
    }
    return at;
  }

  template <class Record, int K>
  STRIDEWISE_FN offsets<K> locate(const records<Record, K>& operands, Index index) const {
    return locate<K>(operands, batch<Index, 1>{index}, offsets<K>{})[0];
  }

 private:
  using carry = cstd::make_signed_t<Index>;

  /// Unsigned, since the sum may wrap on its way.
  STRIDEWISE_FN static int64_t advance(int64_t from, Index count, carry stride) {
    return static_cast<int64_t>(static_cast<uint64_t>(from) +
                                static_cast<uint64_t>(static_cast<carry>(count)) * static_cast<uint64_t>(stride));
  }
};

/// The order in which a grid takes the pieces of a map. They make up matrices, in which each shares data with the one
/// below it. L2 would lose that in the course of a long row, so the grid goes down a band of columns at a time.
template <class Index>
struct band_order {
  Index turns;       // a few more than the pieces, if the last band is narrower
  Index row_length;  // 0 if the pieces keep their own order
  divisor<Index> width;
  divisor<Index> rows;
  divisor<Index> bands;

  /// The piece that a turn takes, which is past the last if it takes none.
  STRIDEWISE_FN Index piece(Index turn) const {
    if (row_length == 0) return turn;
    Index column = width.pop_digit(turn);
    const Index row = rows.pop_digit(turn);
    column += bands.pop_digit(turn) * width.value;
    return column < row_length ? (turn * rows.value + row) * row_length + column : turns;
  }
};

}  // namespace stridewise::detail
