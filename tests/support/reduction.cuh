// A random reduction, with each result's terms gathered for a reference to work on.
#pragma once

#include "random.cuh"

namespace test {

using terms = std::vector<double>;

/// The values of `shape`, in C order, sorted by the element of `result_shape` that each goes to.
inline std::vector<terms> gather_terms(const std::vector<double>& values, const sw::dims& shape,
                                       const sw::dims& result_shape) {
  std::vector<terms> gathered(size_of(result_shape));
  const auto results = sources_of(result_shape, shape);
  for (size_t i = 0; i < values.size(); ++i) gathered[results[i]].push_back(values[i]);
  return gathered;
}

template <class Reference>
std::vector<double> reduce_each(const std::vector<terms>& gathered, const Reference& reference) {
  std::vector<double> results;
  results.reserve(gathered.size());
  for (const terms& each : gathered) results.push_back(static_cast<double>(reference(each)));
  return results;
}

struct reduction {
  sw::dims shape;
  sw::dims kept;
  sw::dims out_shape;  // with the reduced axes kept or dropped
  sw::axes axes;

  /// With `favours_last`, the last axis is mostly among the reduced ones.
  explicit reduction(dice& roll, bool favours_last = false) : shape(roll.shape()), kept(shape) {
    sw::dims list;
    const bool drops = roll.one_in(2);
    for (int axis = 0; axis < shape.size(); ++axis) {
      const bool is_reduced = !favours_last              ? roll.one_in(2)
                              : axis + 1 == shape.size() ? !roll.one_in(8)
                                                         : roll.one_in(4);
      if (is_reduced) list.push_back(roll.one_in(2) ? axis : axis - shape.size());
      if (is_reduced) kept[axis] = 1;
      if (!is_reduced || !drops) out_shape.push_back(kept[axis]);
    }
    axes = sw::axes(list);
  }

  reduction(const sw::dims& whole, const sw::dims& along) : shape(whole), kept(whole), out_shape(whole), axes(along) {
    for (const int64_t axis : along) kept[static_cast<int>(axis)] = out_shape[static_cast<int>(axis)] = 1;
  }

  reduction(const sw::dims& whole, int axis) : reduction(whole, sw::dims{axis}) {}

  template <class Reference>
  std::vector<double> expected(const std::vector<double>& values, const Reference& reference) const {
    return reduce_each(gather_terms(values, shape, kept), reference);
  }
};

inline double sum_of(const terms& all) {
  return static_cast<double>(std::accumulate(all.begin(), all.end(), 0.0L));
}

inline double mean_of(const terms& all) {
  return sum_of(all) / static_cast<double>(all.size());
}

inline double variance_of(const terms& all) {
  const double mean = mean_of(all);
  long double squares = 0;
  for (const double x : all) squares += (x - mean) * (x - mean);
  return static_cast<double>(squares / all.size());
}

/// The first NaN, else the first of the greatest (`sign` 1) or the least (-1).
inline size_t extreme_at(const terms& all, double sign) {
  size_t best = 0;
  for (size_t i = 1; i < all.size() && !std::isnan(all[best]); ++i) {
    if (std::isnan(all[i]) || sign * all[i] > sign * all[best]) best = i;
  }
  return best;
}

inline double max_of(const terms& all) {
  return all[extreme_at(all, 1)];
}

inline double min_of(const terms& all) {
  return all[extreme_at(all, -1)];
}

inline double logsumexp_of(const terms& all) {
  const double greatest = max_of(all);
  if (!std::isfinite(greatest)) return greatest;
  long double sum = 0;
  for (const double x : all) sum += std::exp(x - greatest);
  return greatest + std::log(static_cast<double>(sum));
}

/// Sprinkles NaN and infinities over some cases, so that other results stay finite.
inline void spoil(dice& roll, std::vector<double>& values) {
  for (int64_t count = roll.pick({0, 0, 1, 3, 40}); count > 0; --count) {
    values[roll.below(static_cast<int64_t>(values.size()))] = roll.pick({not_a_number, infinity, -infinity, -infinity});
  }
}

}  // namespace test
