// Refuses an output that shares bytes with an operand at another position of the lists.
#pragma once

#include <vector>

#include "overlap.hpp"

namespace stridewise::detail {

class list_overlap_check {
 public:
  /// The position of a call's own results, which belong to no member.
  static constexpr size_t no_position = ~size_t{0};

  void add(operand_list operands, size_t position) {
    for (const operand& each : operands) {
      if (!each.is_array() || each.array->size() == 0) continue;
      (each.kind == role::output ? outputs_ : inputs_).emplace_back(each, position);
    }
  }

  /// Only arrays whose ranges of addresses meet are compared.
  void run() {
    std::sort(outputs_.begin(), outputs_.end(), [](const extent& a, const extent& b) { return a.begin < b.begin; });
    std::vector<int64_t> reach;  // of the outputs up to each one
    reach.reserve(outputs_.size());
    const auto check = [&](const extent& other, size_t before) {
      for (size_t i = before; i > 0 && reach[i - 1] > other.begin; --i) compare(outputs_[i - 1], other);
    };
    for (const extent& output : outputs_) {
      check(output, reach.size());
      reach.push_back(reach.empty() ? output.end : std::max(reach.back(), output.end));
    }
    for (const extent& input : inputs_) {
      const auto starts_before = [&](const extent& output) { return output.begin < input.end; };
      check(input, static_cast<size_t>(std::partition_point(outputs_.begin(), outputs_.end(), starts_before) -
                                       outputs_.begin()));
    }
  }

 private:
  struct extent {
    int64_t begin;
    int64_t end;

    // Along its slowest axis the array repeats a window of bytes, as a column of a matrix does.
    int64_t period = 0;
    int64_t window_begin = 0;
    int64_t window_bytes = 0;

    const char* data;
    const layout* array;
    role kind;
    int number;
    size_t position;

    extent(const operand& each, size_t at)
        : begin(static_cast<int64_t>(reinterpret_cast<uintptr_t>(each.data)) + each.array->begin_byte()),
          end(begin + (each.array->end_byte() - each.array->begin_byte())),
          data(each.data),
          array(each.array),
          kind(each.kind),
          number(each.number),
          position(at) {
      for (int axis = 0; axis < array->rank(); ++axis) {
        const int64_t steps = array->shape()[axis] - 1;
        const int64_t stride = steps == 0 ? 0 : std::abs(array->strides()[axis]) * each.size;
        if (stride <= period) continue;
        period = stride;
        window_bytes = end - begin - steps * stride;
      }
      if (period > 0) window_begin = begin % period;
    }

    /// A quick proof that two arrays do not meet, which thousands of interleaved ones need.
    bool clears(const extent& other) const {
      if (end <= other.begin || other.end <= begin) return true;
      const int64_t ahead = other.window_begin - window_begin + (other.window_begin < window_begin ? period : 0);
      return period > 0 && period == other.period && ahead >= window_bytes && ahead + other.window_bytes <= period;
    }

    std::string name() const {
      return text(kind == role::output ? "output " : "input ", number,
                  position == no_position ? "" : text(" at position ", position));
    }
  };

  void compare(const extent& output, const extent& other) {
    // Operands at one position were checked with the rest of that member.
    if (output.position == other.position || output.clears(other)) return;
    const overlap found =
        --budget_ > 0 ? find_overlap(output.data, *output.array, other.data, *other.array) : overlap::unknown;
    if (found != overlap::no)
      fail(output.name(), found == overlap::yes ? " overlaps " : " may overlap ", other.name(), " of the lists");
  }

  std::vector<extent> outputs_;
  std::vector<extent> inputs_;
  int64_t budget_ = 1 << 22;
};

}  // namespace stridewise::detail
