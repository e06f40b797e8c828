// sw::scattered: an output whose positions along one axis are given by an array of ids.
#pragma once

#include "indexed.hpp"
#include "pairs.hpp"
#include "quantized.hpp"

namespace stridewise {
namespace detail {

template <class Array, class Repeats>
struct scattered_view : scattered_of<Array, Repeats> {
  indexed_arrays arrays;
};

/// What `sw::scattered` was given. The array and the ids are views, or what an adapter has in their place.
template <class Array, class Ids, class Repeats>
struct scattered_operand {
  Array array;
  int64_t axis;
  Ids ids;
  bool are_padded;
  std::optional<empty_value> when_empty{};

  /// Under `sw::reduced`, a row that no id names gets this value, or is `sw::unchanged`. No `.then` sees it.
  [[nodiscard]] scattered_operand if_empty(empty_value value) const { return {array, axis, ids, are_padded, value}; }

  template <class Other, class OtherIds>
  scattered_operand<Other, OtherIds, Repeats> into(const Other& other, const OtherIds& by) const {
    return {other, axis, by, are_padded, when_empty};
  }

  template <class Other>
  auto into(const Other& other) const {
    return into(other, ids);
  }

  template <class Own>
  indexed_arrays arrays_of(const void* data, const layout& table, int64_t alignment, bool keeps_strides = false) const {
    indexed_arrays arrays(data, table, alignment, axis, ids, are_padded, !cstd::is_same_v<Own, unique_rows>,
                          keeps_strides);
    arrays.if_empty = when_empty;
    return arrays;
  }

  /// Its table is the positions among the codes, by whose strides planners find the axes of the blocks.
  template <class Own>
  indexed_arrays arrays_of(const quantized_arrays& codes) const {
    return arrays_of<Own>(nullptr, codes.positions.value_or(layout_of(codes.codes)), 1, true);
  }

  /// As the binders take it.
  template <class Own = Repeats>
  auto resolved() const {
    const auto own = resolver{}(array);
    using Resolved = cstd::remove_const_t<decltype(own)>;
    if constexpr (has_ids<Ids>() && is_view<Resolved>) {
      using Element = typename element_in<Resolved>::type;
      const indexed_arrays arrays = arrays_of<Own>(own.data(), layout_of(own), alignof(Element));
      return scattered_view<array_of<Element>, Own>{{{}, arrays.located}, arrays};
    } else if constexpr (has_ids<Ids>() && is_quantized<Resolved>) {
      const indexed_arrays arrays = arrays_of<Own>(own);
      return scattered_view<Resolved, Own>{{own, arrays.located}, arrays};
    } else {
      static_assert(never<Array>,
                    "Stridewise: sw::scattered takes a view or an sw::quantized, an axis, and a view of ids; it takes "
                    "sw::pairs too, but not under sw::reduced");
      return view<char>(nullptr, {0});
    }
  }
};

}  // namespace detail

/// Ids of which none comes twice, unless it is padding. It is the caller's promise, and saves `sw::scattered` a sort.
template <class Ids>
detail::unique_ids<Ids> unique(const Ids& ids) {
  return {ids};
}

/// An output that has the shape of `sw::gathered(array, axis, ids)`, and writes where that would read. Of ids that
/// repeat, the last in C order wins. Under `sw::reduced`, each row gets the reduction of all the terms that name it.
template <class Array, class Ids>
auto scattered(const Array& array, int64_t axis, const Ids& ids) {
  using Bare = detail::bare_ids<Ids>;
  using Repeats = detail::cstd::conditional_t<Bare::are_unique, detail::unique_rows, detail::last_rows>;
  return detail::scattered_operand<Array, typename Bare::type, Repeats>{array, axis, Bare::of(ids), Bare::are_padded};
}

}  // namespace stridewise
