// What a segment with no terms gives, or a row that no id names.
#pragma once

#include "../scalar/convert.hpp"

namespace stridewise::detail {

struct unchanged_t {};

/// What `.if_empty` was given. A double alone would round the largest integers.
struct empty_value {
  double real = 0;
  int64_t whole = 0;
  bool is_whole = false;
  bool is_unchanged = false;

  empty_value() = default;
  STRIDEWISE_FN empty_value(unchanged_t) : is_unchanged(true) {}
  STRIDEWISE_FN empty_value(double value) : real(value) {}

  template <class T, class = cstd::enable_if_t<cstd::is_integral_v<T>>>
  STRIDEWISE_FN empty_value(T value)
      : real(static_cast<double>(value)), whole(static_cast<int64_t>(value)), is_whole(true) {}

  template <class T>
  STRIDEWISE_FN T as() const {
    if constexpr (cstd::is_integral_v<T> && sizeof(T) == sizeof whole) {
      if (is_whole && (cstd::is_signed_v<T> ? (real < 0) == (whole < 0) : real >= 0)) return static_cast<T>(whole);
    }
    return stridewise::convert<T>(real);
  }
};

enum class empty_rule : uint8_t { finish, fill, skip, stop };

}  // namespace stridewise::detail
