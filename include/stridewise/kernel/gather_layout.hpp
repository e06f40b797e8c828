// Where a gathered or a scattered operand's elements lie. To a kernel the operand is a counter, whose offset is a
// position with three fields of bits. So it needs no more of the planners than sw::index does.
#pragma once

#include "../functor/operand_types.hpp"
#include "pack.hpp"

namespace stridewise::detail {

/// An id or an offset.
STRIDEWISE_FN inline int64_t read_integer(const char* address, bool is_wide) {
  return is_wide ? *reinterpret_cast<const int64_t*>(address) : *reinterpret_cast<const int32_t*>(address);
}

/// Some bits of a position, which count an offset from the lowest address.
struct position_field {
  uint64_t mask;
  int64_t unit;  // in bytes
  uint32_t shift;

  STRIDEWISE_FN int64_t count(uint64_t position) const { return static_cast<int64_t>(position >> shift & mask); }
  STRIDEWISE_FN int64_t offset(uint64_t position) const { return count(position) * unit; }
};

/// The form of some ids, and the rows that they may name.
struct id_range {
  int64_t rows;
  bool are_wide;
  bool are_padded;

  STRIDEWISE_FN int64_t read_id(const char* address) const { return read_integer(address, are_wide); }
  STRIDEWISE_FN bool has_row(int64_t id) const { return static_cast<uint64_t>(id) < static_cast<uint64_t>(rows); }
  STRIDEWISE_FN bool allows(int64_t id) const { return has_row(id) || (are_padded && id < 0); }
};

struct gather_layout : id_range {
  char* table;
  const char* ids;
  int64_t origin;          // added to a counter, so that no field is negative
  position_field inner;    // the table's axes that lie within a row,
  position_field of_ids;   // the axes of the ids,
  position_field outer;    // and the table's others
  int64_t inner_elements;  // 0 unless the inner field counts neighbours
  int64_t row_stride;      // in bytes

  STRIDEWISE_FN int64_t id_at(uint64_t position) const { return read_id(ids + of_ids.offset(position)); }

  STRIDEWISE_FN int64_t offset(uint64_t position, int64_t id) const {
    return inner.offset(position) + outer.offset(position) + id * row_stride;
  }

  STRIDEWISE_FN char* address(uint64_t position, int64_t id) const { return table + offset(position, id); }

  /// Whether one access can take `N` elements from `position` on, of which the first is at `first`.
  template <class T, int N>
  STRIDEWISE_FN bool has_pack(uint64_t position, int64_t step, const char* first) const {
    return step == 1 && inner.count(position) + N <= inner_elements &&
           reinterpret_cast<uintptr_t>(first) % access_width(N * sizeof(T)) == 0;
  }
};

/// An input that is read through ids.
template <class Stored, class Seen>
struct gathered_input {
  using stored = void;
  using seen = Seen;
  using element = Stored;
  gather_layout layout;
};

/// An output that is written through ids. Its layout is among its mapping's `targets`, but its record has the ids'
/// address, since the driver may put others in their place.
template <int Result, class Stored, class Repeats>
struct scattered_output {
  using stored = void;
  using element = Stored;
  using repeats = Repeats;
  static constexpr int result = Result;
};

/// A quantised output whose layout there gives positions among the codes, or a reduced one, which needs none.
template <class Output, class Repeats>
struct through_ids : Output {
  using repeats = Repeats;
};

/// `count` + 1 offsets, between which lie the segments.
struct segment_offsets {
  const char* data;
  int64_t stride;  // in bytes
  int64_t count;
  bool are_wide;

  STRIDEWISE_FN int64_t operator[](int64_t segment) const { return read_integer(data + segment * stride, are_wide); }

  /// Whether offset `i` lies between the one before it and the end of an axis.
  STRIDEWISE_FN bool is_in_order(int64_t i, int64_t length) const {
    return (*this)[i] >= (i > 0 ? (*this)[i - 1] : 0) && (*this)[i] <= length;
  }

  /// The segment that holds a position: -1 before the first, and `count` after the last. Each step cuts the range
  /// into `Ways` parts, so more of them take more loads but wait for fewer.
  template <int Ways = 2>
  STRIDEWISE_FN int64_t segment_at(int64_t position) const {
    return segment_at<Ways>(position, -1, count);
  }

  /// The same, where it is known to be from `below` to `highest`.
  template <int Ways = 2>
  STRIDEWISE_FN int64_t segment_at(int64_t position, int64_t below, int64_t highest) const {
    STRIDEWISE_DETAIL_ROLLED
    for (int64_t part = highest - below + 1; part > 1;) {
      part = static_cast<int64_t>(static_cast<uint64_t>(part + Ways - 1) / Ways);
      int passed = 0;
      STRIDEWISE_DETAIL_UNROLL
      for (int way = 1; way < Ways; ++way) {
        const int64_t probe = below + way * part;
        passed += static_cast<int>((*this)[probe < count ? probe : count] <= position);
      }
      below += passed * part;
    }
    return below < count ? below : count;
  }
};

/// `sw::segment_of`: a counter along the segments' axis, which is looked up among their offsets.
template <class Seen>
struct segment_input {
  using stored = void;
  using seen = Seen;
  segment_offsets layout;
};

}  // namespace stridewise::detail
