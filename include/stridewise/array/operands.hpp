// The inputs that are made on the host and are no arrays: sw::random_bits and sw::index.
#pragma once

#include "../bind/arguments.hpp"
#include "any_view.hpp"

namespace stridewise {
namespace detail {

/// A seed or an offset, which `name` says.
template <class Given>
key_word make_key_word(const Given& given, [[maybe_unused]] const char* name) {
  if constexpr (cstd::is_integral_v<Given>) {
    return {static_cast<uint64_t>(given), nullptr};
  } else if constexpr (cstd::is_convertible_v<Given, view<const int64_t>> ||
                       cstd::is_convertible_v<Given, view<const uint64_t>>) {
    const auto* const address = reinterpret_cast<const uint64_t*>(given.data());
    if (given.size() != 1)
      fail("the ", name, " of sw::random_bits has shape ", given.shape(), "; expected one element");
    if (!address || reinterpret_cast<uintptr_t>(address) % alignof(uint64_t) != 0)
      fail("the ", name, " of sw::random_bits has a null or misaligned pointer");
    return {0, address};
  } else {
    static_assert(never<Given>,
                  "Stridewise: the seed and the offset of sw::random_bits are integers, or views of 64-bit ones");
    return {};
  }
}

}  // namespace detail

/// An input: 32 random bits for each position of the broadcast shape, whatever the layout. Each pair of seed and
/// offset gives a sequence of its own. Either may be a view of rank 0, which is read when the call runs.
template <class Seed, class Offset>
detail::random_input random_bits(const Seed& seed, const Offset& offset) {
  return {{detail::make_key_word(seed, "seed"), detail::make_key_word(offset, "offset"), 0}};
}

/// An input: the element's int64 position along one axis of the broadcast shape.
inline detail::index_input index(detail::integer axis) {
  return {axis.value};
}

}  // namespace stridewise
