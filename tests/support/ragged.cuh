// Random segments, for the tests of all that goes along them.
#pragma once

#include "reduction.cuh"

namespace test {

/// Values with one axis cut into empty, short and long segments, which may leave out both of its ends.
class ragged {
 public:
  sw::dims shape;
  sw::dims kept;
  int axis;
  std::vector<double> values;
  std::vector<int64_t> results;    // of each value, in the C order of `kept`; or -1
  std::vector<int64_t> numbers;    // of its segment,
  std::vector<int64_t> positions;  // and within that

  explicit ragged(dice& roll) : shape(roll.shape(3000)) {
    if (shape.size() == 0) shape.push_back(roll.below(3));
    axis = static_cast<int>(roll.one_in(2) ? 0 : roll.below(shape.size()));
    values = roll.whole_numbers(shape, -20, 20);
    const int64_t length = shape[axis];
    std::vector<double> offsets = roll.whole_numbers({roll.pick({1, 2, 3, 6, 12})}, 0, static_cast<int>(length));
    if (!roll.one_in(3)) offsets.insert(offsets.end(), {0, static_cast<double>(length)});
    if (roll.one_in(3)) offsets.insert(offsets.end(), 3, offsets[0]);
    std::sort(offsets.begin(), offsets.end());
    wide_ = std::make_unique<array<int64_t>>(roll.place({offsets.size()}), converted<int64_t>(offsets));
    narrow_ = std::make_unique<array<int32_t>>(roll.place({offsets.size()}), converted<int32_t>(offsets));
    is_wide_ = roll.one_in(2);
    kept = shape;
    const int64_t count = kept[axis] = static_cast<int64_t>(offsets.size()) - 1;

    const int64_t inner = c_strides(shape)[axis];
    for (int64_t i = 0; i < size_of(shape); ++i) {
      const int64_t along = i / inner % length;
      const int64_t number = std::upper_bound(offsets.begin(), offsets.end(), along) - offsets.begin() - 1;
      const bool is_within = number >= 0 && number < count;
      results.push_back(is_within ? (i / inner / length * count + number) * inner + i % inner : -1);
      numbers.push_back(is_within ? number : -1);
      positions.push_back(is_within ? along - std::lround(offsets[number]) : 0);
    }
  }

  sw::any_view offsets() const { return is_wide_ ? sw::any_view(wide_->in()) : sw::any_view(narrow_->in()); }
  auto segments() const { return sw::segments(is_wide_ ? axis : axis - shape.size(), offsets()); }

  template <class Reference>
  std::vector<double> expected(const Reference& reference, double if_empty) const {
    std::vector<terms> all(size_of(kept));
    for (size_t i = 0; i < values.size(); ++i) {
      if (results[i] >= 0) all[results[i]].push_back(values[i]);
    }
    return reduce_each(all, [&](const terms& own) { return own.empty() ? if_empty : reference(own); });
  }

  /// `of(value, its result)` within the segments, and 0 outside them.
  template <class Of>
  std::vector<double> mapped(const Of& of) const {
    std::vector<double> all(values.size());
    for (size_t i = 0; i < values.size(); ++i) all[i] = results[i] < 0 ? 0 : of(i, results[i]);
    return all;
  }

 private:
  bool is_wide_;
  std::unique_ptr<array<int64_t>> wide_;
  std::unique_ptr<array<int32_t>> narrow_;
};

}  // namespace test
