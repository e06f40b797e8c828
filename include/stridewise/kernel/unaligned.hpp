// Fetches packs that start at any element. No byte outside a pack is read, so it may lie at the edge of its view.
#pragma once

#include "evaluate.hpp"

namespace stridewise::detail {

/// At any stride. L1 joins the loads of a warp. With `MayBeWhole`, a pack that is aligned after all is loaded at once.
template <class Stored, class Seen, int N, bool MayBeWhole = false>
class fetched_by_element : public fetch_steps {
 public:
  template <class Memory, class Int>
  STRIDEWISE_FN fetched_by_element(array_input<Stored, Seen>, const Memory& memory, int k, Int offset) {
    const char* const first = memory.address(k, offset);
    if (MayBeWhole && memory.step(k) == sizeof(Stored) &&
        reinterpret_cast<uintptr_t>(first) % access_width(N * sizeof(Stored)) == 0) {
      values_.load(first);
      return;
    }
    STRIDEWISE_DETAIL_UNROLL
    for (int j = 0; j < N; ++j) values_.set(j, *reinterpret_cast<const whole<Stored>*>(first + j * memory.step(k)));
  }

  STRIDEWISE_FN Seen operator[](int j) const { return stridewise::convert<Seen>(values_[j]); }

 private:
  pack<Stored, N> values_;
};

/// For elements smaller than a word. A pack holds an aligned word for each of its own but one. The other four bytes lie
/// at its ends, and are loaded by the element.
template <class Stored, class Seen, int N>
class fetched_by_word : public fetch_steps {
 public:
  template <class Memory, class Int>
  STRIDEWISE_FN fetched_by_word(array_input<Stored, Seen>, const Memory& memory, int k, Int offset)
      : is_broadcast_(memory.step(k) == 0) {
    const char* const first = memory.address(k, offset);
    head_ = -static_cast<uint32_t>(reinterpret_cast<uintptr_t>(first)) % 4;
    STRIDEWISE_DETAIL_UNROLL
    for (int i = 0; i < inner_words; ++i) {
      if (!is_broadcast_) inner_[i] = reinterpret_cast<const uint32_t*>(first + head_)[i];
    }
    STRIDEWISE_DETAIL_UNROLL
    for (uint32_t at = 0; at < 4; at += size) {
      const bool is_in_head = at + size < 4 && at < head_;  // the last never is, which the compiler should know
      const uint32_t from = is_in_head ? at : at + 4 * inner_words;
      ends_[at / size].load(first + (is_broadcast_ ? 0 : from));
    }
  }

  /// Moves each inner word up by the head's bytes. `around` has what that leaves for the first word and the last.
  STRIDEWISE_FN void settle() {  // NOLINT(bugprone-derived-method-shadowing-base-method)
    pack<Stored, per_word> joined;
    STRIDEWISE_DETAIL_UNROLL
    for (int j = 0; j < per_word; ++j) joined.set(j, ends_[j][0]);
    const auto ends = detail::from_bytes<uint32_t>(&joined);
    STRIDEWISE_DETAIL_UNROLL
    for (uint32_t& each : inner_)
      each = is_broadcast_ ? ends : each;  // which a shift by whole elements leaves as it is
    const uint32_t in_head = (1U << 8 * head_) - 1;
    const uint32_t around = shifted(inner_[inner_words - 1], inner_[0]);
    values_.set(0, (ends & in_head) | (around & ~in_head));
    STRIDEWISE_DETAIL_UNROLL
    for (int i = 1; i < inner_words; ++i) values_.set(i * per_word, shifted(inner_[i - 1], inner_[i]));
    values_.set(inner_words * per_word, (around & in_head) | (ends & ~in_head));
  }

  STRIDEWISE_FN Seen operator[](int j) const { return stridewise::convert<Seen>(values_[j]); }

 private:
  static constexpr uint32_t size = sizeof(Stored);
  static constexpr int per_word = 4 / size;
  static constexpr int inner_words = N / per_word - 1;

  /// The last `head_` bytes of one word, then the first of the next.
  STRIDEWISE_FN uint32_t shifted(uint32_t word, uint32_t next) const {
    return static_cast<uint32_t>((uint64_t{next} << 32 | word) << 8 * head_ >> 32);
  }

  bool is_broadcast_;
  uint32_t head_;  // bytes before the first aligned word
  uint32_t inner_[inner_words] = {};
  pack<Stored, 1> ends_[per_word];  // the head's elements, then the tail's
  pack<Stored, N> values_{};
};

template <class Operand, int N>
struct unaligned : type_tag<fetched<Operand, N>> {};

template <class Stored, class Seen, int N>
struct unaligned<array_input<Stored, Seen>, N>
    : cstd::conditional<sizeof(Stored) <= 2 && sizeof(Stored) == alignof(Stored) && N * sizeof(Stored) >= 8,
                        fetched_by_word<Stored, Seen, N>, fetched_by_element<Stored, Seen, N>> {};

/// Takes the place of `fetched`.
template <class Operand, int N>
using fetched_unaligned = typename unaligned<Operand, N>::type;

template <class Operand, int N>
struct anywhere : type_tag<fetched<Operand, N>> {};

template <class Stored, class Seen, int N>
struct anywhere<array_input<Stored, Seen>, N> : type_tag<fetched_by_element<Stored, Seen, N, true>> {};

/// The same for every layout, so that all run the same instructions on what was loaded.
template <class Operand, int N>
using fetched_anywhere = typename anywhere<Operand, N>::type;

}  // namespace stridewise::detail
