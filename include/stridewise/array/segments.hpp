// sw::segments and sw::segment_of: an axis that an array of offsets cuts into rows of different lengths.
#pragma once

#include "indexed.hpp"
#include "pairs.hpp"

namespace stridewise {
namespace detail {

inline segment_offsets locate_offsets(const any_view& offsets) {
  if (offsets.dtype() != dtype::int32 && offsets.dtype() != dtype::int64)
    fail("the offsets of segments have dtype ", name_of(offsets.dtype()), "; expected int32 or int64");
  if (offsets.rank() != 1 || offsets.size() == 0)
    fail("the offsets of segments have shape ", offsets.shape(),
         "; expected one axis, with n + 1 offsets for n segments");
  const int64_t size = layout_of(offsets).element_size();
  if (!offsets.data() || reinterpret_cast<uintptr_t>(offsets.data()) % static_cast<uintptr_t>(size) != 0)
    fail("the offsets of segments have a null or misaligned pointer");
  return {static_cast<const char*>(offsets.data()), offsets.stride(0) * size, offsets.size() - 1,
          offsets.dtype() == dtype::int64};
}

struct segment_axis {
  axes axis;
  any_view offsets;
  std::optional<empty_value> when_empty{};
  segment_offsets located = locate_offsets(offsets);

  /// A segment with no positions gives this value for each of its results, or leaves them `sw::unchanged`.
  [[nodiscard]] segment_axis if_empty(empty_value value) const { return {axis, offsets, value}; }
};

/// The same, where an adapter's array takes the place of the view.
template <class Offsets>
struct segments_by {
  axes axis;
  Offsets offsets;
  std::optional<empty_value> when_empty{};

  [[nodiscard]] segments_by if_empty(empty_value value) const { return {axis, offsets, value}; }
};

/// `sw::segment_of` as the binders take it.
struct segment_argument : segment_number {
  any_view offsets;
  int64_t axis;
};

template <class Offsets>
struct segment_operand {
  Offsets offsets;
  int64_t axis;

  segment_argument resolved() const {
    static_assert(has_ids<Offsets>(), "Stridewise: sw::segment_of takes a view of offsets, then an axis");
    return {{locate_offsets(offsets)}, offsets, axis};
  }
};

}  // namespace detail

/// In place of the axes of `reduce` or `rowwise`: segment i is the positions along `axis` from `offsets[i]` to before
/// `offsets[i + 1]`. What has an element for each row has the call's shape, with the number of segments along that
/// axis.
template <class Offsets>
auto segments(int64_t axis, const Offsets& offsets) {
  if constexpr (detail::has_ids<Offsets>()) return detail::segment_axis{{axis}, offsets};
  else return detail::segments_by<Offsets>{{axis}, offsets};
}

/// Two int64 inputs: the number of the segment that holds the element's position along `axis`, and its position within
/// that. They are -1 and 0 where no segment holds it.
template <class Offsets>
detail::paired<detail::segment_operand<Offsets>> segment_of(const Offsets& offsets, int64_t axis) {
  return {{offsets, axis}};
}

}  // namespace stridewise
