// The inputs that are made on the host and are no arrays: sw::random_bits and sw::index.
#pragma once

#include <optional>

#include "../bind/arguments.hpp"
#include "any_view.hpp"

namespace stridewise {
namespace detail {

/// `sw::random_bits`, with what only the host needs to know.
struct random_argument : random_input {
  std::optional<layout> keys;  // of the seeds or the offsets, if there are several
  bool is_several[2];

  /// Sets the seed (0) or the offset (1).
  template <class Given>
  void set(int which, const Given& given) {
    key_word& word = which == 0 ? key.seed : key.offset;
    if constexpr (cstd::is_integral_v<Given>) {
      word.value = static_cast<uint64_t>(given);
    } else if constexpr (cstd::is_convertible_v<Given, view<const int64_t>> ||
                         cstd::is_convertible_v<Given, view<const uint64_t>>) {
      word.address = reinterpret_cast<const uint64_t*>(given.data());
      if (given.size() > 0 && (!word.address || reinterpret_cast<uintptr_t>(word.address) % alignof(uint64_t) != 0))
        fail("the ", which == 0 ? "seed" : "offset", " of sw::random_bits has a null or misaligned pointer");
      is_several[which] = given.size() != 1;
      if (is_several[which]) count_among(word, layout_of(given));
    } else {
      static_assert(never<Given>,
                    "Stridewise: the seed and the offset of sw::random_bits are integers, or views of 64-bit ones");
    }
  }

  /// The first element of the seeds or of the offsets.
  const uint64_t* data(int which) const {
    return (which == 0 ? key.seed : key.offset).address + (is_several[which] ? key.first_count : 0);
  }

 private:
  /// The counter's low bits count from the lowest address.
  void count_among(key_word& word, const layout& own) {
    constexpr int64_t size = sizeof(uint64_t);
    for (int axis = 0; keys && axis < own.rank(); ++axis) {
      if (own.shape() != keys->shape() || (own.shape()[axis] > 1 && own.strides()[axis] != keys->strides()[axis]))
        fail(
            "the seeds and the offsets of sw::random_bits must have one shape and the same strides, unless one is "
            "single");
    }
    keys = own;
    key.first_count = static_cast<uint64_t>(-own.begin_byte() / size);
    while (size << key.shift < own.end_byte() - own.begin_byte()) ++key.shift;
    word = {(uint64_t{1} << key.shift) - 1, word.address - key.first_count};
  }
};

}  // namespace detail

/// An input: 32 random bits for each position of the broadcast shape, whatever the layout. Each pair of seed and
/// offset gives a sequence of its own. Either may be a view, which is read when the call runs. One of several elements
/// broadcasts, and then the positions are counted along the other axes alone.
template <class Seed, class Offset>
detail::random_argument random_bits(const Seed& seed, const Offset& offset) {
  detail::random_argument bits{};
  bits.set(0, seed);
  bits.set(1, offset);
  return bits;
}

/// An input: the element's int64 position along one axis of the broadcast shape.
inline detail::index_input index(detail::integer axis) {
  return {axis.value};
}

}  // namespace stridewise
