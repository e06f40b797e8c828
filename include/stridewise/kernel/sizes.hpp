// Arithmetic on sizes and counts, for planners and for constants.
#pragma once

#include "../scalar/config.hpp"

namespace stridewise::detail {

/// With a reduction's counters, and what a row's passes add.
inline constexpr size_t max_operands = 64;

constexpr int64_t ceil_div(int64_t a, int64_t b) {
  return (a + b - 1) / b;
}

constexpr int64_t round_up(int64_t a, int64_t multiple) {
  return ceil_div(a, multiple) * multiple;
}

/// 0 at least.
constexpr uint32_t floor_log2(int64_t n) {
  uint32_t log = 0;
  while (n >> log > 1) ++log;
  return log;
}

constexpr int64_t floor_pow2(int64_t n) {
  return int64_t{1} << floor_log2(n);
}

constexpr int64_t ceil_pow2(int64_t n) {
  return floor_pow2(2 * n - 1);
}

// NVRTC has no <algorithm>.
constexpr int64_t smaller(int64_t a, int64_t b) {
  return a < b ? a : b;
}

constexpr int64_t larger(int64_t a, int64_t b) {
  return a < b ? b : a;
}

}  // namespace stridewise::detail
