// Refuses an output that shares bytes with an operand at another position of the lists.
//
// To compare every pair would take quadratic time, so the arrays are first parted into groups that cannot meet. Each
// array lies within a window, at first its range of addresses, and a gap between windows parts a group. Where there is
// no gap, the windows are folded: modulo the stride of a matrix's rows, each of its columns is one element wide.
#pragma once

#include <cuda/std/span>
#include <vector>

#include "overlap.hpp"

namespace stridewise::detail {

/// A template, so that a file with no lists does not compile its sorting.
template <class = void>
class list_overlap_check {
 public:
  /// The position of a call's own results, which belong to no member.
  static constexpr size_t no_position = ~size_t{0};

  /// The operands of one position, which have been checked against one another.
  void add(const operand_list& operands, size_t position) {
    for (const operand& each : operands) {
      if (!each.is_array() || each.array->size() == 0) continue;
      const auto overwrites = [&](const operand& other) { return is_stored(other) && other.data == each.data; };
      if (each.kind == role::input && any_of(operands, overwrites)) continue;
      arrays_.push_back({each.data, each.array, each.kind, each.number, position});
    }
  }

  void run() const {
    std::vector<window> windows = windows_near_outputs();
    std::vector<group> pending{group(windows.data(), windows.size())};
    while (!pending.empty()) {
      const group next = pending.back();
      pending.pop_back();
      if (!part(next, pending)) compare_pairs(next);
    }
  }

 private:
  struct placed_array {
    const char* data;
    const layout* array;
    role kind;
    int number;
    size_t position;

    std::string name() const {
      return text(kind == role::output ? "output " : "input ", number,
                  position == no_position ? "" : text(" at position ", position));
    }
  };

  struct window {
    const placed_array* of;
    int64_t begin;
    int64_t end;
    axis_set folded = 0;

    explicit window(const placed_array* whole)
        : of(whole),
          begin(static_cast<int64_t>(reinterpret_cast<uintptr_t>(of->data)) + of->array->begin_byte()),
          end(begin + (of->array->end_byte() - of->array->begin_byte())) {}

    bool is_output() const { return of->kind == role::output; }

    /// In bytes, or 0 along an axis that leaves no gap in the window.
    int64_t stride(int axis) const {
      const int64_t elements = std::abs(of->array->strides()[axis]);
      if (contains(folded, axis) || of->array->shape()[axis] == 1 || elements == 1) return 0;
      return elements * of->array->element_size();
    }

    void fold(int64_t period) {
      int64_t bytes = end - begin;
      for (int axis = 0; axis < of->array->rank(); ++axis) {
        if (stride(axis) % period != 0) continue;
        bytes -= stride(axis) * (of->array->shape()[axis] - 1);
        folded |= 1U << axis;
      }
      begin = static_cast<int64_t>(static_cast<uint64_t>(begin) % static_cast<uint64_t>(period));
      end = begin + bytes;
    }
  };

  using group = cstd::span<window>;

  static void sort(group windows) {
    std::sort(windows.begin(), windows.end(), [](const window& a, const window& b) { return a.begin < b.begin; });
  }

  /// A reduction has one small output, which spares it the sorting of its inputs.
  std::vector<window> windows_near_outputs() const {
    int64_t begin = INT64_MAX;
    int64_t end = INT64_MIN;
    for (const placed_array& each : arrays_) {
      if (each.kind != role::output) continue;
      begin = std::min(begin, window(&each).begin);
      end = std::max(end, window(&each).end);
    }
    std::vector<window> windows;
    windows.reserve(arrays_.size());
    for (const placed_array& each : arrays_) {
      if (const window own(&each); own.begin < end && begin < own.end) windows.push_back(own);
    }
    return windows;
  }

  /// Adds the parts that need a closer look, or returns false if no folding shows a gap.
  static bool part(group windows, std::vector<group>& parts) {
    for (window& each : windows) each = window(each.of);
    sort(windows);
    while (!part_at_gaps(windows, parts)) {
      if (!fold(windows)) return false;
    }
    return true;
  }

  static bool part_at_gaps(group sorted, std::vector<group>& parts) {
    for (size_t first = 0, last = 0; first < sorted.size(); first = last) {
      bool has_output = false;
      bool has_two_positions = false;
      for (int64_t reach = sorted[first].end; last < sorted.size() && sorted[last].begin < reach; ++last) {
        reach = std::max(reach, sorted[last].end);
        has_output |= sorted[last].is_output();
        has_two_positions |= sorted[last].of->position != sorted[first].of->position;
      }
      if (!has_output || !has_two_positions) continue;
      if (last - first == sorted.size()) return false;
      parts.push_back(sorted.subspan(first, last - first));
    }
    return true;
  }

  /// By the longest stride, or failing that by what it has in common with the next longest, and so on.
  static bool fold(group windows) {
    for (int64_t period = 0;;) {
      int64_t longest = 0;
      for (const window& each : windows) {
        for (int axis = 0; axis < each.of->array->rank(); ++axis) {
          if (period == 0 || each.stride(axis) % period != 0) longest = std::max(longest, each.stride(axis));
        }
      }
      if (longest == 0) return false;
      period = std::gcd(period, longest);
      if (fold_by(period, windows)) return true;
    }
  }

  /// Folded windows lie on a circle. This cuts it where none of them is, or does nothing if they cover it.
  static bool fold_by(int64_t period, group windows) {
    std::vector<window> folded(windows.begin(), windows.end());
    int64_t reach = 0;  // of the windows that come round the circle's end, and of those that they meet
    for (window& each : folded) {
      each.fold(period);
      reach = std::max(reach, each.end - period);
    }
    sort({folded.data(), folded.size()});
    auto cut = folded.begin();
    for (; cut != folded.end() && cut->begin < reach; ++cut) {
      reach = std::max(reach, cut->end);
      cut->begin += period;
      cut->end += period;
    }
    if (cut == folded.end()) return false;
    std::rotate_copy(folded.begin(), cut, folded.end(), windows.begin());
    return true;
  }

  /// Of two windows that meet, one begins within the other.
  static void compare_pairs(group sorted) {
    std::vector<window> outputs;
    std::copy_if(sorted.begin(), sorted.end(), std::back_inserter(outputs),
                 [](const window& each) { return each.is_output(); });
    auto next_output = outputs.begin();
    for (auto each = sorted.begin(); each != sorted.end(); ++each) {
      if (each->is_output()) {
        ++next_output;
        for (auto other = each + 1; other != sorted.end() && other->begin < each->end; ++other)
          compare(*each->of, *other->of);
      } else {
        for (auto output = next_output; output != outputs.end() && output->begin < each->end; ++output)
          compare(*output->of, *each->of);
      }
    }
  }

  static void compare(const placed_array& output, const placed_array& other) {
    if (output.position == other.position) return;
    const overlap found = find_overlap(output.data, *output.array, other.data, *other.array);
    if (found != overlap::no)
      fail(output.name(), found == overlap::yes ? " overlaps " : " may overlap ", other.name(), " of the lists");
  }

  std::vector<placed_array> arrays_;
};

}  // namespace stridewise::detail
