// sw::random_bits: the Toolkit's Philox, with each element's position as its counter.
#pragma once

#include "evaluate.hpp"

// A minimal Toolkit lacks cuRAND, which nothing else needs.
#if __has_include(<curand_philox4x32_x.h>)

#include <nv/target>

// cuRAND marks these functions for the device alone. This reading of them is for the host too, and leaves no trace
// in a file that includes cuRAND before or after.
#pragma push_macro("CURAND_PHILOX4X32_X__H_")
#pragma push_macro("QUALIFIERS")
#undef CURAND_PHILOX4X32_X__H_
#undef QUALIFIERS
#define QUALIFIERS STRIDEWISE_FN inline
namespace stridewise::detail::toolkit {

// With CUDA's own vector types, argument-dependent lookup would find cuRAND's own functions too.
struct uint2 {
  uint32_t x, y;
};
struct uint4 {
  uint32_t x, y, z, w;
};

#include <curand_philox4x32_x.h>

}  // namespace stridewise::detail::toolkit
#pragma pop_macro("QUALIFIERS")
#pragma pop_macro("CURAND_PHILOX4X32_X__H_")

namespace stridewise::detail {

/// A place in one of Philox's sequences.
struct philox_place {
  uint64_t seed;
  uint64_t subsequence;
  uint64_t position;
};

/// Inlined, these would be predicated loads that share a scoreboard with the inputs', and Philox would wait for those.
[[gnu::noinline]] STRIDEWISE_FN inline philox_place load_place(key_word seed, key_word offset, uint32_t shift,
                                                               uint64_t counter) {
  return {seed.address ? seed.address[counter & seed.value] : seed.value,
          offset.address ? offset.address[counter & offset.value] : offset.value, counter >> shift};
}

template <class Seen, int N>
struct fetched<philox_input<Seen>, N> : fetch_steps {
  template <class Memory, class Int>
  STRIDEWISE_FN fetched(const philox_input<Seen>& input, const Memory& memory, int k, Int offset)
      : key_(input.key),
        counter_(key_.first_count + static_cast<uint64_t>(memory.count(k, offset))),
        step_(static_cast<uint64_t>(memory.step(k))),
        first_(place_of(counter_)) {}

  STRIDEWISE_FN void draw() {  // NOLINT(bugprone-derived-method-shadowing-base-method)
    if constexpr (N % 4 == 0) {
      if (step_ == uint64_t{1} << key_.shift && first_.position % 4 == 0) return take_whole_blocks();
    }
    take_a_word_of_each();
  }

  STRIDEWISE_FN Seen operator[](int j) const { return stridewise::convert<Seen>(words_[j]); }

 private:
  STRIDEWISE_FN philox_place place_of(uint64_t counter) const {
    if (key_.seed.address || key_.offset.address) return load_place(key_.seed, key_.offset, key_.shift, counter);
    return {key_.seed.value, key_.offset.value, counter};
  }

  /// The words of four neighbouring positions.
  STRIDEWISE_FN static toolkit::uint4 block(const philox_place& at, uint64_t later = 0) {
    const auto low = [](uint64_t both) { return static_cast<uint32_t>(both); };
    const uint64_t number = at.position / 4 + later;
    return toolkit::curand_Philox4x32_10(
        {low(number), low(number >> 32), low(at.subsequence), low(at.subsequence >> 32)},
        {low(at.seed), low(at.seed >> 32)});
  }

  STRIDEWISE_FN void take_whole_blocks() {
    STRIDEWISE_DETAIL_UNROLL
    for (int j = 0; j < N; j += 4) {
      const toolkit::uint4 four = block(first_, j / 4);
      memcpy(&words_[j], &four, sizeof four);
    }
  }

  /// The words shift along, since an index in a rolled loop would put them in local memory.
  STRIDEWISE_FN void take_a_word_of_each() {
    philox_place at = first_;
    STRIDEWISE_DETAIL_ROLLED
    for (int left = N; left > 0; --left) {
      for (int j = 1; j < N; ++j) words_[j - 1] = words_[j];
      const toolkit::uint4 four = block(at);
      const bool is_odd = at.position % 2 != 0;
      words_[N - 1] = at.position % 4 < 2 ? (is_odd ? four.y : four.x) : (is_odd ? four.w : four.z);
      if (left > 1) at = place_of(counter_ += step_);
    }
  }

  random_key key_;
  uint64_t counter_;
  uint64_t step_;
  philox_place first_;
  batch<uint32_t, N> words_{};
};

}  // namespace stridewise::detail

#else

template <class Seen, int N>
struct stridewise::detail::fetched<stridewise::detail::philox_input<Seen>, N> {
  static_assert(never<Seen>, "Stridewise: sw::random_bits needs cuRAND's headers, and this Toolkit has none");
};

#endif
