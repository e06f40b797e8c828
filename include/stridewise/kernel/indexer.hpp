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

/// Numbers the positions of some axes, the fastest first. With a 32-bit `Index`, an axis costs one
/// multiply-add for each operand.
template <class Index, int K>
struct indexer {
  static constexpr int most_axes = sizeof(Index) == 4 ? max_fast_rank : max_rank;
  using carry = cstd::make_signed_t<Index>;

  int rank;
  divisor<Index> extents[most_axes - 1];

  // What an axis's stride adds to running on along the faster axes. With these an offset is a sum
  // over quotients, and no remainder is needed.
  carry carries[most_axes][K];

  /// The offsets of several positions, each added to `base`.
  template <size_t U, class Base>
  STRIDEWISE_FN cstd::array<offsets<K>, U> locate(cstd::array<Index, U> index, const Base& base) const {
    cstd::array<offsets<K>, U> at;
    for (size_t u = 0; u < U; ++u) {
      for (int k = 0; k < K; ++k) at[u][k] = advance(base[k], index[u], carries[0][k]);
    }
    STRIDEWISE_DETAIL_ROLLED
    for (int axis = 1; axis < rank; ++axis) {
      for (size_t u = 0; u < U; ++u) {
        index[u] = extents[axis - 1].divide(index[u]);
        for (int k = 0; k < K; ++k) at[u][k] = advance(at[u][k], index[u], carries[axis][k]);
      }
    }
    return at;
  }

  STRIDEWISE_FN offsets<K> locate(Index index) const { return locate(batch<Index, 1>{index}, offsets<K>{})[0]; }

 private:
  /// Unsigned, since the sum may wrap on its way.
  STRIDEWISE_FN static int64_t advance(int64_t from, Index count, carry stride) {
    return static_cast<int64_t>(static_cast<uint64_t>(from) +
                                static_cast<uint64_t>(static_cast<carry>(count)) * static_cast<uint64_t>(stride));
  }
};

/// Packs are counted in 32 bits. What outgrows that goes to the kernels that take single elements.
template <int N>
using pack_index = cstd::conditional_t<(N > 1), uint32_t, uint64_t>;

/// The operands in global memory.
template <int K>
struct global_memory {
  char* data[K];
  int64_t steps[K];  // from one element of a pack to the next

  STRIDEWISE_FN char* address(int k, int64_t offset) const { return data[k] + offset; }
  STRIDEWISE_FN int64_t count(int /*k*/, int64_t offset) const { return offset; }
  STRIDEWISE_FN int64_t step(int k) const { return steps[k]; }

  STRIDEWISE_FN offsets<K> step_from(offsets<K> at, int64_t elements) const {
    for (int k = 0; k < K; ++k) at[k] += elements * steps[k];
    return at;
  }
};

}  // namespace stridewise::detail
