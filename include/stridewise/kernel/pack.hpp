// N neighbouring elements, moved with the widest accesses that their size allows.
#pragma once

#include "../scalar/element_pair.hpp"
#include "indexer.hpp"

namespace stridewise::detail {

/// The widest access, in bytes.
inline constexpr int chunk_bytes = 16;

/// The width of the accesses that move `bytes` bytes, and so the alignment that they need.
STRIDEWISE_FN constexpr int64_t access_width(int64_t bytes) {
  return bytes % chunk_bytes == 0 ? chunk_bytes : bytes & -bytes;
}

template <int64_t Bytes>
using word = cstd::conditional_t<
    Bytes == 16, uint4,
    cstd::conditional_t<Bytes == 8, uint2,
                        cstd::conditional_t<Bytes == 4, uint32_t, cstd::conditional_t<Bytes == 2, uint16_t, uint8_t>>>>;

/// Read as a word, a struct of two bytes is one load.
template <class T>
using whole = cstd::conditional_t<sizeof(T) == alignof(T) && sizeof(T) <= chunk_bytes, word<sizeof(T)>, T>;

/// Held as 32-bit registers, so that a load has nothing to unpack and the thread can go on to the next.
template <class T, int N>
class pack {
 public:
  STRIDEWISE_FN T operator[](int j) const {
    if constexpr (is_part<T>) {
      const auto part = static_cast<word<sizeof(T)>>(registers_[j * sizeof(T) / 4] >> shift_of(j));
      return detail::from_bytes<T>(&part);
    } else {
      return detail::from_bytes<T>(reinterpret_cast<const char*>(registers_) + j * sizeof(T));
    }
  }

  STRIDEWISE_FN uint32_t& first_register() { return registers_[0]; }

  /// Sets element `j`, or from `j` on as many as `value` holds. Elements are set in order.
  /// From a reference into global memory, `memcpy` would load a byte at a time.
  template <class Value>
  STRIDEWISE_FN void set(int j, Value value) {
    if constexpr (is_part<Value>) {
      uint32_t& shared = registers_[j * sizeof(T) / 4];
      shared = (shift_of(j) == 0 ? 0 : shared) | uint32_t{detail::from_bytes<word<sizeof(Value)>>(&value)}
                                                     << shift_of(j);
    } else {
      memcpy(reinterpret_cast<char*>(registers_) + j * sizeof(T), &value, sizeof(Value));
    }
  }

  /// Drops the first element, and appends one. In a rolled loop an index would put the pack in local memory.
  STRIDEWISE_FN void shift_in(T last) {
    pack shifted{};
    for (int j = 1; j < N; ++j) shifted.set(j - 1, (*this)[j]);
    shifted.set(N - 1, last);
    *this = shifted;
  }

  STRIDEWISE_FN void fill(const pack<T, 1>& one) {
    if constexpr (is_part<T>) {
      for (uint32_t& each : registers_) each = one.registers_[0] * (sizeof(T) == 1 ? 0x01010101U : 0x00010001U);
    } else {
      for (int j = 0; j < N; ++j) set(j, one[0]);
    }
  }

  STRIDEWISE_FN void load(const char* from) {
    if constexpr (is_part<char[bytes]>) {
      registers_[0] = *reinterpret_cast<const access*>(from);
    } else {
      for (size_t at = 0; at < bytes; at += sizeof(access)) {
        const access loaded = *reinterpret_cast<const access*>(from + at);
        memcpy(reinterpret_cast<char*>(registers_) + at, &loaded, sizeof(access));
      }
    }
  }

  STRIDEWISE_FN void store(char* to) const {
    for (size_t at = 0; at < bytes; at += sizeof(access)) {
      *reinterpret_cast<access*>(to + at) = detail::from_bytes<access>(reinterpret_cast<const char*>(registers_) + at);
    }
  }

 private:
  template <class, int>
  friend class pack;

  static constexpr size_t bytes = N * sizeof(T);
  using access = word<access_width(bytes)>;

  /// Whether a value is a part of a register, which shifts reach in fewer instructions than `memcpy` does.
  template <class Value>
  static constexpr bool is_part = sizeof(Value) <= 2;

  STRIDEWISE_FN static uint32_t shift_of(int j) { return j * sizeof(T) % 4 * 8; }

  uint32_t registers_[(bytes + 3) / 4];
};

template <class To, class From>
inline constexpr bool converts_in_pairs =
    cstd::is_same_v<From, float> && is_one_of<To, __half, __nv_bfloat16, __nv_fp8_e4m3>;

/// Two `convert`s in one instruction.
template <class To>
STRIDEWISE_FN auto convert_pair(float2 pair) {
  if constexpr (cstd::is_same_v<To, __half>) return __half2_raw(__float22half2_rn(pair));
  else if constexpr (cstd::is_same_v<To, __nv_bfloat16>) return __nv_bfloat162_raw(__float22bfloat162_rn(pair));
  else return __nv_cvt_float2_to_fp8x2(pair, __NV_SATFINITE, __NV_E4M3);
}

/// Member `I` of the results as a `T`, or two from there on as a pair.
template <class T, int I, class Tuple>
STRIDEWISE_FN T stored_value(const Tuple& results) {
  using Element = unpaired_t<T>;
  if constexpr (!is_pair<T>) {
    return stridewise::convert<T>(get<I>(results));
  } else if constexpr (converts_in_pairs<Element, element_t<I, Tuple>> &&
                       converts_in_pairs<Element, element_t<I + 1, Tuple>>) {
    const auto both = convert_pair<Element>({get<I>(results), get<I + 1>(results)});
    return detail::from_bytes<T>(&both);
  } else {
    return {stridewise::convert<Element>(get<I>(results)), stridewise::convert<Element>(get<I + 1>(results))};
  }
}

/// Member `I` of each tuple, as elements of type `T`.
template <class T, int I, class Tuple, size_t N>
STRIDEWISE_FN pack<T, N> pack_of(const cstd::array<Tuple, N>& results) {
  pack<T, N> values;
  if constexpr (converts_in_pairs<T, element_t<I, Tuple>>) {
    STRIDEWISE_DETAIL_UNROLL
    for (int j = 0; j < int{N}; j += 2) values.set(j, convert_pair<T>({get<I>(results[j]), get<I>(results[j + 1])}));
  } else {
    STRIDEWISE_DETAIL_UNROLL
    for (int j = 0; j < int{N}; ++j) values.set(j, detail::stored_value<T, I>(results[j]));
  }
  return values;
}

/// Stores those as neighbours.
template <class T, int I, class Tuple, size_t N>
STRIDEWISE_FN void store_pack(char* to, const cstd::array<Tuple, N>& results) {
  if constexpr (N == 1) *reinterpret_cast<T*>(to) = detail::stored_value<T, I>(results[0]);
  else detail::pack_of<T, I>(results).store(to);
}

}  // namespace stridewise::detail
