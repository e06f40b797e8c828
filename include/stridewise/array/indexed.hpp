// Operands whose positions along one axis are given by an array of ids; and sw::gathered, which is such an input.
#pragma once

#include <numeric>

#include "../kernel/call_facts.hpp"
#include "../kernel/empty_value.hpp"
#include "operands.hpp"

namespace stridewise {
namespace detail {

/// A table and its ids with their types erased, and the layout in which kernels find an element.
class indexed_arrays {
 public:
  const void* data;
  layout table;
  int64_t alignment;
  any_view ids;
  int axis;
  bool is_sorted;                         // since they may repeat in an output
  std::optional<empty_value> if_empty{};  // for a reduced output's row that no id names
  gather_layout located{};
  layout positions;  // with the operand's shape

  indexed_arrays(const void* address, const layout& array, int64_t aligned, int64_t along, const any_view& given,
                 bool are_padded, bool sorts = false, bool keeps_strides = false)
      : data(address),
        table(array),
        alignment(aligned),
        ids(given),
        axis(table.axis(along)),
        is_sorted(sorts),
        positions(lay_out(keeps_strides)) {
    if (ids.dtype() != dtype::int32 && ids.dtype() != dtype::int64)
      fail("an operand has ids of dtype ", name_of(ids.dtype()), "; expected int32 or int64");
    located.are_wide = ids.dtype() == dtype::int64;
    located.are_padded = are_padded;
  }

 private:
  /// The axes that make up a field are a set of the operand's.
  struct field_axes {
    position_field& field;
    int64_t element_size;
    uint32_t axes = 0;
    int64_t lowest = 0;  // offset, in bytes
  };

  /// Fills in `located`, and returns the positions. With `keeps_strides` those have the table's own along its axes.
  layout lay_out(bool keeps_strides) {
    located.table = static_cast<char*>(const_cast<void*>(data));
    located.ids = static_cast<const char*>(ids.data());
    located.rows = table.shape()[axis];
    const auto stride_along = [&](int own) { return table.size() > 0 ? table.strides()[own] : 0; };
    const int64_t row_stride = located.rows > 1 ? stride_along(axis) : 0;
    located.row_stride = row_stride * table.element_size();

    field_axes inner{located.inner, table.element_size()};
    field_axes of_ids{located.of_ids, layout_of(ids).element_size()};
    field_axes outer{located.outer, table.element_size()};
    if (table.rank() - 1 + ids.rank() > max_rank)
      fail("a table of shape ", table.shape(), " by ids of shape ", ids.shape(), " has over ", max_rank, " axes");
    const layout of_kernel = is_sorted ? layout(ids.shape(), 1) : layout_of(ids);  // the winners are dense
    dims shape;
    dims strides;
    const auto add = [&](field_axes& to, int64_t extent, int64_t stride) {
      to.axes |= 1U << shape.size();
      shape.push_back(extent);
      strides.push_back(extent > 1 ? stride : 0);
    };
    for (int own = 0; own < table.rank(); ++own) {
      for (int i = 0; own == axis && i < ids.rank(); ++i) add(of_ids, ids.extent(i), of_kernel.strides()[i]);
      const bool is_inner = keeps_strides || row_stride == 0 || std::abs(stride_along(own)) <= std::abs(row_stride);
      if (own != axis) add(is_inner ? inner : outer, table.shape()[own], stride_along(own));
    }
    if (count_elements(shape) == 0) return {shape, 1};

    uint32_t shift = 0;
    const int64_t inner_count = place(inner, shape, strides, shift, keeps_strides ? 1 : 0);
    located.inner_elements = located.inner.unit == table.element_size() ? inner_count : 0;
    place(of_ids, shape, strides, shift);
    place(outer, shape, strides, shift);
    if (data) located.table += inner.lowest + outer.lowest;
    if (ids.data()) located.ids += of_ids.lowest;
    return {shape, strides, 1};
  }

  /// Gives a field the bits from `shift` on, and turns its axes' strides into those of a position. It counts in their
  /// greatest common divisor, so that positions stay small. Returns how many values it has.
  int64_t place(field_axes& own, const dims& shape, dims& strides, uint32_t& shift, int64_t unit = 0) {
    const auto is_own = [&](int i) { return (own.axes >> i & 1U) != 0; };
    for (int i = 0; i < shape.size(); ++i) unit = std::gcd(unit, is_own(i) ? strides[i] : 0);
    if (unit == 0) return 1;

    int64_t below = 0;
    int64_t count = 1;
    int64_t past = 1;  // where an axis would run on to, if that is further
    for (int i = 0; i < shape.size(); ++i) {
      const int64_t reach = is_own(i) ? strides[i] / unit * (shape[i] - 1) : 0;
      below -= std::min<int64_t>(reach, 0);
      count += std::abs(reach);
      past = std::max(past, is_own(i) ? std::abs(strides[i]) / unit * shape[i] : 0);
    }
    const uint32_t bits =
        floor_log2(std::max(count, past)) + 1;  // with room to spare, so that planners do not merge two fields
    if (shift + bits >= floor_log2(max_span)) {
      fail("an operand with ids has the shape ", shape,
           ", and its strides spread it too far: the limit is about 2^56 elements");
    }
    for (int i = 0; i < shape.size(); ++i) {
      if (is_own(i)) strides[i] = strides[i] / unit * (int64_t{1} << shift);
    }
    own.field = {(uint64_t{1} << bits) - 1, unit * own.element_size, shift};
    own.lowest = -below * own.field.unit;
    located.origin += below << shift;
    shift += bits;
    return count;
  }
};

/// A gathered operand as the binders take it.
template <class T>
struct gathered_view : indexed_arrays {};

template <>
struct gathered_view<any_view> : indexed_arrays {
  dtype type;
};

template <class Ids>
constexpr bool has_ids() {
  static_assert(!is_view<Ids> || same_dtype<stored_t<Ids>, int32_t>() || same_dtype<stored_t<Ids>, int64_t>(),
                "Stridewise: ids and offsets are int32 or int64");
  return is_view<Ids> || cstd::is_same_v<Ids, any_view>;
}

/// What lies within `sw::padded` and `sw::unique`, and which of the two were there.
template <class Ids>
struct bare_ids : type_tag<Ids> {
  static constexpr bool are_padded = false;
  static constexpr bool are_unique = false;
  static Ids of(const Ids& ids) { return ids; }
};
template <class Ids>
struct bare_ids<padded_ids<Ids>> : bare_ids<Ids> {
  static constexpr bool are_padded = true;
  static auto of(const padded_ids<Ids>& given) { return bare_ids<Ids>::of(given.ids); }
};
template <class Ids>
struct bare_ids<unique_ids<Ids>> : bare_ids<Ids> {
  static constexpr bool are_unique = true;
  static auto of(const unique_ids<Ids>& given) { return bare_ids<Ids>::of(given.ids); }
};

template <class Table, class Ids>
auto gather(const Table& table, int64_t axis, const Ids& ids, bool are_padded) {
  if constexpr (has_ids<Ids>() && is_view<Table>) {
    using T = stored_t<Table>;
    return gathered_view<T>{{table.data(), layout_of(table), alignof(T), axis, ids, are_padded}};
  } else if constexpr (has_ids<Ids>() && cstd::is_same_v<Table, any_view>) {
    return gathered_view<any_view>{{table.data(), layout_of(table), alignment_of(table.dtype()), axis, ids, are_padded},
                                   table.dtype()};
  } else {
    return gathered_operand<Table, Ids>{table, axis, ids, are_padded};
  }
}

}  // namespace detail

/// For `.if_empty`: the result stays as it is.
inline constexpr detail::unchanged_t unchanged{};

/// Ids among which a negative one stands for no row. It reads as 0, and writes nothing.
template <class Ids>
detail::padded_ids<Ids> padded(const Ids& ids) {
  return {ids};
}

/// An input that is `table` with the axes of `ids` in place of `axis`, as NumPy's `take` gives it.
template <class Table, class Ids>
auto gathered(const Table& table, int64_t axis, const Ids& ids) {
  return detail::gather(table, axis, detail::bare_ids<Ids>::of(ids), detail::bare_ids<Ids>::are_padded);
}

}  // namespace stridewise
