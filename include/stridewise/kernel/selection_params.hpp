// The parameters of the selection's kernel, and the arithmetic that it shares with the host's loops.
#pragma once

#include "../scalar/math.hpp"
#include "params.hpp"

namespace stridewise::detail {

inline constexpr int max_selection_threads = 1024;
inline constexpr int selection_header_bytes = 16;
inline constexpr int64_t max_cutoff_length = 1 << 23;  // so that sums of fixed-point weights fit 64 bits

template <class Index>
struct selection_params {
  struct record : global_operand {
    carries<Index> rows;
    carries<Index> along;
  };
  indexer<Index, &record::rows> rows;
  indexer<Index, &record::along> along;  // a row's packs
  uint64_t row_count;
  uint32_t length;
  uint32_t packs;
  uint32_t k;

  // Few long rows are split among blocks. With a top-k each leaves its k best entries in scratch, for a second launch.
  // With none they are a cluster.
  uint32_t splits;
  uint32_t split_packs;  // the last split also takes the rest
  void* candidates;
  uint32_t candidate_count;  // of a row, in the second launch; else 0

  // In shared memory, after the header and a state for each warp.
  uint32_t entries_offset;
  uint32_t capacity;
  uint32_t bins_offset;
};

template <class Key>
using key_bits = cstd::conditional_t<sizeof(Key) <= 4, uint32_t, uint64_t>;

template <class Key>
inline constexpr key_bits<Key> sign_bit = key_bits<Key>{cstd::is_signed_v<Key>} << (8 * sizeof(key_bits<Key>) - 1);

/// Unsigned integers in the keys' order, where the two zeros are equal and NaN is the greatest.
template <class Key>
STRIDEWISE_FN key_bits<Key> to_ordered(Key key) {
  using Bits = key_bits<Key>;
  using Signed = cstd::make_signed_t<Bits>;
  if constexpr (cstd::is_floating_point_v<Key>) {
    const Key unsigned_zero = key + Key{0};
    const auto bits = detail::from_bytes<Signed>(&unsigned_zero);
    return stridewise::isnan(key)
               ? ~Bits{0}
               : static_cast<Bits>(bits) ^ (static_cast<Bits>(bits >> (8 * sizeof(Bits) - 1)) | sign_bit<Key>);
  } else {
    return static_cast<Bits>(static_cast<Signed>(key)) ^ sign_bit<Key>;
  }
}

template <class Key>
STRIDEWISE_FN Key from_ordered(key_bits<Key> ordered) {
  const bool is_inverted = cstd::is_floating_point_v<Key> && (ordered & sign_bit<Key>) == 0;
  const key_bits<Key> bits = is_inverted ? ~ordered : ordered ^ sign_bit<Key>;
  if constexpr (cstd::is_floating_point_v<Key>) return detail::from_bytes<Key>(&bits);
  else return static_cast<Key>(bits);
}

/// A key above its inverted position, so that the greater entry is the better one. None is 0.
template <class Bits>
using entry_of = cstd::conditional_t<sizeof(Bits) == 4, uint64_t, __uint128_t>;

template <class Bits>
STRIDEWISE_FN entry_of<Bits> make_entry(Bits key, uint32_t position) {
  return entry_of<Bits>{key} << 32U | ~position;
}

template <class Entry>
STRIDEWISE_FN uint32_t position_in(Entry entry) {
  return ~static_cast<uint32_t>(entry);
}

/// A cutoff's weights in fixed point, where the budget has 40 bits. Their sums are the same in any order.
template <class Weight>
class fixed_weights {
 public:
  STRIDEWISE_FN explicit fixed_weights(Weight budget) : is_met_at_once_(budget <= 0) {
    if (is_met_at_once_ || !stridewise::isfinite(budget)) return;
    int exponent = 0;
    const Weight fraction = cstd::frexp(budget, &exponent);
    budget_ = static_cast<uint64_t>(fraction * most);
    scales_ = {cstd::ldexp(Weight{1}, (40 - exponent) / 2),
               cstd::ldexp(Weight{1}, 40 - exponent - (40 - exponent) / 2)};
  }

  /// It is 0 where the greatest key meets it, or none can.
  STRIDEWISE_FN uint64_t budget() const { return budget_; }
  STRIDEWISE_FN bool is_met_at_once() const { return is_met_at_once_; }

  STRIDEWISE_FN uint64_t operator()(Weight weight) const {
    const Weight scaled = weight * scales_[0] * scales_[1];
    return scaled > 0 ? static_cast<uint64_t>(stridewise::ceil(scaled < most ? scaled : most)) : 0;
  }

 private:
  static constexpr Weight most = 0x1p40;
  bool is_met_at_once_;
  uint64_t budget_ = 0;
  batch<Weight, 2> scales_{};  // whose product may be out of range
};

/// Where one of the k elements lies. The operands with a bit in `Narrow` have only those.
template <uint64_t Narrow, class Records, class Offsets>
STRIDEWISE_FN Offsets locate_kept(const Records& operands, Offsets at, uint32_t position, uint32_t rank) {
  for (int k = 0; k < Records::size; ++k) at[k] += ((Narrow >> k & 1) != 0 ? rank : position) * operands.step(k);
  return at;
}

}  // namespace stridewise::detail
