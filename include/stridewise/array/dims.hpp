// A short list of integers: a shape, strides or axes.
#pragma once

#include <algorithm>
#include <initializer_list>
#include <iterator>
#include <limits>

#include "../scalar/config.hpp"
#include "error.hpp"

namespace stridewise {
namespace detail {

/// Takes any integer, so that a braced list may mix types with no narrowing error.
struct integer {
  template <class Int, cstd::enable_if_t<cstd::is_integral_v<Int>, int> = 0>
  constexpr integer(Int from) : value(static_cast<int64_t>(from)) {
    if (cstd::is_unsigned_v<Int> && value < 0) fail("an extent, stride or index of ", +from, " overflows int64");
  }
  int64_t value;
};

template <class Range>
using integer_range_t = decltype(integer(*std::begin(cstd::declval<const Range&>())));

}  // namespace detail

/// Up to `max_rank` integers, from a braced list or any range.
class dims {
 public:
  // Ones take a few stores, where GCC would clear with an instruction that is slow to start. A call makes several.
  dims() { std::fill_n(values_, max_rank, 1); }
  dims(std::initializer_list<detail::integer> values) : dims() { assign(values); }

  template <class Range, class = detail::integer_range_t<Range>>
  dims(const Range& values) : dims() {
    assign(values);
  }

  int size() const { return size_; }
  detail::int64_t operator[](int i) const { return values_[i]; }
  detail::int64_t& operator[](int i) { return values_[i]; }
  const detail::int64_t* begin() const { return values_; }
  const detail::int64_t* end() const { return values_ + size_; }

  void push_back(detail::integer value) {
    require_room(size_ + 1);
    values_[size_++] = value.value;
  }

  friend bool operator==(const dims& a, const dims& b) { return std::equal(a.begin(), a.end(), b.begin(), b.end()); }
  friend bool operator!=(const dims& a, const dims& b) { return !(a == b); }

  friend std::ostream& operator<<(std::ostream& out, const dims& list) {
    out << '[';
    for (int i = 0; i < list.size(); ++i) out << (i == 0 ? "" : ", ") << list[i];
    return out << ']';
  }

 private:
  static void require_room(detail::int64_t count) {
    if (count > max_rank)
      detail::fail("a shape, strides or axes of rank ", count, " were given; the limit is ", max_rank);
  }

  template <class Range>
  void assign(const Range& values) {
    require_room(std::distance(std::begin(values), std::end(values)));
    for (const detail::integer value : values) values_[size_++] = value.value;
  }

  detail::int64_t values_[max_rank];
  int size_ = 0;
};

/// The axes to reduce. Negative ones count from the last.
class axes {
 public:
  axes() = default;
  axes(std::initializer_list<detail::integer> list) : list_(list) {}
  explicit axes(const dims& list) : list_(list) {}
  const dims& list() const { return list_; }

 private:
  dims list_;
};

struct all_axes_t {};

/// Every axis, whatever the rank.
inline constexpr all_axes_t all_axes{};

}  // namespace stridewise
