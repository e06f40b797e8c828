// Whether arrays share bytes.
//
// Two arrays meet if a sum of multiples of their strides can bridge the distance between them.
// That is a knapsack problem, so the search has a budget. Slices and permutations of one dense
// array stay far within it: taken an axis at a time, they leave two or three ways to go on.
#pragma once

#include <numeric>
#include <utility>

#include "operand.hpp"

namespace stridewise::detail {

enum class overlap : uint8_t { no, yes, unknown };

/// Any multiple of `stride` from 0 to `most` times.
struct multiples {
  int64_t stride;
  int64_t most;
};

class stride_sums {
 public:
  /// Keeps the strides distinct and in descending order.
  void add(int64_t stride, int64_t most) {
    if (stride == 0 || most == 0) return;
    multiples* const end = terms_ + count_;
    multiples* const place = std::find_if(terms_, end, [&](multiples term) { return term.stride <= stride; });
    if (place != end && place->stride == stride) {
      place->most += most;
      return;
    }
    std::copy_backward(place, end, end + 1);
    *place = {stride, most};
    ++count_;
  }

  void add(const layout& array) {
    for (int axis = 0; axis < array.rank(); ++axis) {
      const int64_t extent = array.shape()[axis];
      if (extent > 1) add(std::abs(array.strides()[axis]) * array.element_size(), extent - 1);
    }
  }

  overlap can_reach(int64_t target) {
    for (int i = count_ - 1; i >= 0; --i) reach_[i] = reach_[i + 1] + terms_[i].stride * terms_[i].most;
    if (search(0, target)) return overlap::yes;
    return budget_ > 0 ? overlap::no : overlap::unknown;
  }

 private:
  /// Tries each total that the next one or two terms could contribute. Two views that step through
  /// one axis differently give two terms, and only their total matters to the faster axes.
  [[gnu::cold]] bool search(int first, int64_t target) {
    if (target < 0 || target > reach_[first]) return false;
    if (first == count_) return true;
    const multiples a = terms_[first];
    const multiples b = first + 1 < count_ ? terms_[first + 1] : multiples{a.stride, 0};
    const int64_t common = std::gcd(a.stride, b.stride);
    const bool as_pair = b.most > 0 && reach_[first + 2] / common < std::min(a.most, reach_[first + 1] / a.stride);
    const int next = first + (as_pair ? 2 : 1);
    const int64_t unit = as_pair ? common : a.stride;
    int64_t total = std::min(target, reach_[first] - reach_[next]) / unit * unit;
    for (; total >= 0 && target - total <= reach_[next] && --budget_ > 0; total -= unit) {
      if (as_pair && !pair_reaches({a.stride / unit, a.most}, {b.stride / unit, b.most}, total / unit)) continue;
      if (search(next, target - total)) return true;
    }
    return false;
  }

  /// Whether x a + y b = total has a solution within bounds, for strides with no common factor.
  static bool pair_reaches(multiples a, multiples b, int64_t total) {
    int64_t inverse = 0;  // of a modulo b, by Euclid
    int64_t next_inverse = 1;
    for (int64_t rest = b.stride, next_rest = a.stride % b.stride; next_rest != 0;) {
      inverse = std::exchange(next_inverse, inverse - rest / next_rest * next_inverse);
      rest = std::exchange(next_rest, rest % next_rest);
    }
    const int64_t shortfall = std::max<int64_t>(total - b.stride * b.most, 0);
    const int64_t least = (shortfall + a.stride - 1) / a.stride;
    __extension__ const auto beyond = static_cast<int64_t>((static_cast<__int128>(total) * inverse - least) % b.stride);
    return least + (beyond < 0 ? beyond + b.stride : beyond) <= std::min(a.most, total / a.stride);
  }

  static constexpr int capacity = 2 * max_rank + 1;
  multiples terms_[capacity] = {};
  int64_t reach_[capacity + 1] = {};  // of the terms from each one on
  int count_ = 0;
  int budget_ = 1 << 18;
};

[[gnu::noinline]] inline overlap find_overlap(const char* a_data, const layout& a, const char* b_data,
                                              const layout& b) {
  if (a.size() == 0 || b.size() == 0) return overlap::no;
  const auto distance = static_cast<int64_t>(reinterpret_cast<uintptr_t>(b_data) - reinterpret_cast<uintptr_t>(a_data));
  if (distance >= a.end_byte() - b.begin_byte() || distance <= a.begin_byte() - b.end_byte()) return overlap::no;

  // Go up from the first byte of `a`, and down from the last byte of `b`.
  stride_sums sums;
  sums.add(a);
  sums.add(b);
  sums.add(1, a.element_size() + b.element_size() - 2);
  return sums.can_reach(distance + b.end_byte() - 1 - a.begin_byte());
}

/// True if each stride clears all that the smaller ones reach, as in any slice of a dense array.
[[gnu::noinline]] inline bool elements_are_distinct(const layout& array) {
  if (array.size() == 0) return true;
  const dims& shape = array.shape();
  const dims& strides = array.strides();
  for (int axis = 0; axis < array.rank(); ++axis) {
    if (shape[axis] == 1) continue;
    int64_t reach = 0;
    for (int other = 0; other < array.rank(); ++other) {
      if (other == axis || shape[other] == 1 || std::abs(strides[other]) > std::abs(strides[axis])) continue;
      reach += std::abs(strides[other]) * (shape[other] - 1);
    }
    if (std::abs(strides[axis]) <= reach) return false;
  }
  return true;
}

}  // namespace stridewise::detail
