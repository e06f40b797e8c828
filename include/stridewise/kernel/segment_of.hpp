// Fetches sw::segment_of.
#pragma once

#include "evaluate.hpp"

namespace stridewise::detail {

/// A binary search, whose first steps every thread shares. A position in no segment has the number -1.
template <class Seen, int N>
struct fetched<segment_input<Seen>, N> : fetch_steps {
  template <class Memory, class Int>
  STRIDEWISE_FN fetched(const segment_input<Seen>& input, const Memory& memory, int k, Int offset)
      : offsets_(input.layout), first_(memory.count(k, offset)), step_(memory.step(k)) {}

  STRIDEWISE_FN void settle() {  // NOLINT(bugprone-derived-method-shadowing-base-method)
    int64_t number = -1;
    int64_t begin = 0;
    int64_t end = 0;
    STRIDEWISE_DETAIL_UNROLL
    for (int j = 0; j < N; ++j) {
      const int64_t position = first_ + j * step_;
      if (j == 0 || position >= end) {
        number = offsets_.segment_at(position);
        const bool is_within = number >= 0 && number < offsets_.count;
        begin = is_within ? offsets_[number] : position;
        end = is_within ? offsets_[number + 1] : position + 1;
        if (!is_within) number = -1;
      }
      found_[j] = {number, position - begin};
    }
  }

  STRIDEWISE_FN Seen operator[](int j) const { return stridewise::convert<Seen>(found_[j]); }

 private:
  const segment_offsets& offsets_;
  int64_t first_;
  int64_t step_;
  batch<element_pair<int64_t>, N> found_{};
};

}  // namespace stridewise::detail
