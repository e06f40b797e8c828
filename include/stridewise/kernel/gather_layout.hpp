// Where a gathered operand's elements lie. To a kernel the operand is a counter, whose offset is a position with three
// fields of bits. So it needs no more of the planners than sw::index does.
#pragma once

#include "../functor/operand_types.hpp"

namespace stridewise::detail {

/// Some bits of a position, which count an offset from the lowest address.
struct position_field {
  uint64_t mask;
  int64_t unit;  // in bytes
  uint32_t shift;

  STRIDEWISE_FN int64_t count(uint64_t position) const { return static_cast<int64_t>(position >> shift & mask); }
  STRIDEWISE_FN int64_t offset(uint64_t position) const { return count(position) * unit; }
};

struct gather_layout {
  const char* table;
  const char* ids;
  int64_t origin;          // added to a counter, so that no field is negative
  position_field inner;    // the table's axes that lie within a row,
  position_field of_ids;   // the axes of the ids,
  position_field outer;    // and the table's others
  int64_t inner_elements;  // 0 unless the inner field counts neighbours
  int64_t rows;
  int64_t row_stride;  // in bytes
  bool are_wide;
  bool are_padded;

  STRIDEWISE_FN int64_t read_id(const char* address) const {
    return are_wide ? *reinterpret_cast<const int64_t*>(address) : *reinterpret_cast<const int32_t*>(address);
  }

  STRIDEWISE_FN int64_t id_at(uint64_t position) const { return read_id(ids + of_ids.offset(position)); }
  STRIDEWISE_FN bool has_row(int64_t id) const { return static_cast<uint64_t>(id) < static_cast<uint64_t>(rows); }
  STRIDEWISE_FN bool allows(int64_t id) const { return has_row(id) || (are_padded && id < 0); }

  STRIDEWISE_FN const char* address(uint64_t position, int64_t id) const {
    return table + (inner.offset(position) + outer.offset(position) + id * row_stride);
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

}  // namespace stridewise::detail
