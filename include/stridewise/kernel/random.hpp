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

/// Inlined, it would be a predicated load that shares a scoreboard with the inputs', and Philox would wait for those.
[[gnu::noinline]] STRIDEWISE_FN inline uint64_t load_word(const uint64_t* address) {
  return *address;
}

STRIDEWISE_FN inline uint64_t value_of(const key_word& word) {
  return word.address ? load_word(word.address) : word.value;
}

template <class Seen, int N>
struct fetched<philox_input<Seen>, N> : fetch_steps {
  template <class Memory, class Int>
  STRIDEWISE_FN fetched(const philox_input<Seen>& input, const Memory& memory, int k, Int offset)
      : seed_(value_of(input.key.seed)),
        subsequence_(value_of(input.key.offset)),
        first_(input.key.first_position + static_cast<uint64_t>(memory.count(k, offset))),
        step_(static_cast<uint64_t>(memory.step(k))) {}

  STRIDEWISE_FN void draw() {
    if constexpr (N % 4 == 0) {
      if (step_ == 1 && first_ % 4 == 0) return take_whole_blocks();
    }
    take_a_word_of_each();
  }

  STRIDEWISE_FN Seen operator[](int j) const { return stridewise::convert<Seen>(words_[j]); }

 private:
  /// The words of four neighbouring positions.
  STRIDEWISE_FN toolkit::uint4 block(uint64_t number) const {
    const auto low = [](uint64_t both) { return static_cast<uint32_t>(both); };
    return toolkit::curand_Philox4x32_10({low(number), low(number >> 32), low(subsequence_), low(subsequence_ >> 32)},
                                         {low(seed_), low(seed_ >> 32)});
  }

  STRIDEWISE_FN void take_whole_blocks() {
    STRIDEWISE_DETAIL_UNROLL
    for (int j = 0; j < N; j += 4) {
      const toolkit::uint4 four = block(first_ / 4 + j / 4);
      memcpy(&words_[j], &four, sizeof four);
    }
  }

  /// The words shift along, since an index in a rolled loop would put them in local memory.
  STRIDEWISE_FN void take_a_word_of_each() {
    uint64_t position = first_;
    STRIDEWISE_DETAIL_ROLLED
    for (int left = N; left > 0; --left, position += step_) {
      for (int j = 1; j < N; ++j) words_[j - 1] = words_[j];
      const toolkit::uint4 four = block(position / 4);
      const bool is_odd = position % 2 != 0;
      words_[N - 1] = position % 4 < 2 ? (is_odd ? four.y : four.x) : (is_odd ? four.w : four.z);
    }
  }

  uint64_t seed_;
  uint64_t subsequence_;
  uint64_t first_;
  uint64_t step_;
  batch<uint32_t, N> words_{};
};

}  // namespace stridewise::detail

#else

template <class Seen, int N>
struct stridewise::detail::fetched<stridewise::detail::philox_input<Seen>, N> {
  static_assert(never<Seen>, "Stridewise: sw::random_bits needs cuRAND's headers, and this Toolkit has none");
};

#endif
