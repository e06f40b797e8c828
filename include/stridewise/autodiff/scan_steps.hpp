// What a scan saves of its leaf before each term, and how its derivatives take that step again.
#pragma once

#include "../reducers/exponentials.hpp"
#include "../reducers/product.hpp"
#include "../reducers/recurrence.hpp"
#include "chain_rule.hpp"

namespace stridewise::detail {

/// The leaf's result. With `MarksStart` it is -0 at a row's first term and nowhere else, which takes no more memory.
template <class T, bool MarksStart>
struct before_step {
  T result;

  STRIDEWISE_FN T value() const { return result; }
  STRIDEWISE_FN bool starts() const { return MarksStart && result == 0 && cstd::signbit(result); }
};

/// Beside a large term the logarithm would be rounded away, and the next term's share with it.
template <class T>
struct alignas(2 * sizeof(T)) before_logsumexp : max_and_log<T> {
  STRIDEWISE_FN T value() const { return this->greatest + this->log_sum; }
};

/// A scaled number in two words. The fraction has no other use for its own exponent, and carries the high bits there.
template <class T>
struct alignas(2 * sizeof(T)) before_product {
  static constexpr int64_t low_range = int64_t{1} << 31;
  T marked_fraction;
  int32_t low;

  STRIDEWISE_FN static before_product from(const scaled_number<T>& product) {
    const auto own = scaled_number<T>::from(product.fraction, product.exponent);
    return {detail::times_power_of_two(own.fraction, own.exponent / low_range),
            static_cast<int32_t>(own.exponent % low_range)};
  }

  STRIDEWISE_FN scaled_number<T> product() const {
    const auto marked = scaled_number<T>::from(marked_fraction);
    return {marked.fraction, marked.exponent * low_range + low};
  }

  STRIDEWISE_FN T value() const { return product().rounded(); }
};

template <class Leaf, class T>
STRIDEWISE_FN auto before_step_of(const bound_leaf<Leaf, T>& leaf, const typename bound_leaf<Leaf, T>::state& before,
                                  int64_t position) {
  const auto value = get<0>(leaf.finish(before, position, tuple<>{}));
  using Value = cstd::decay_t<decltype(value)>;
  if constexpr (cstd::is_same_v<Leaf, running_logsumexp_reducer>)
    return before_logsumexp<T>{leaf.reducer.condense(before, position)};
  else if constexpr (cstd::is_same_v<Leaf, prod_reducer> && cstd::is_floating_point_v<T>)
    return before_product<T>::from(before);
  else if constexpr (!bound_leaf<Leaf, T>::needs_positions) return before_step<Value, false>{value};
  else return before_step<Value, true>{position == 0 ? -Value(0) : value + Value(0)};
}

/// Another value with the same slope.
template <class T, class Value>
STRIDEWISE_FN T moved_to([[maybe_unused]] const T& x, Value value) {
  if constexpr (is_dual<T>) return {static_cast<plain_t<T>>(value), x.slope};
  else return static_cast<T>(value);
}

struct add_exponentials {
  template <class T>
  STRIDEWISE_FN T operator()(T a, T b) const {
    return a == b ? a + static_cast<T>(0.6931471805599453)
                  : stridewise::maximum(a, b) + stridewise::log1p(stridewise::exp(-stridewise::abs(a - b)));
  }

  /// Of equal infinities the result is the later one, as in `max`. So the identity takes no share from a first term.
  template <class T>
  STRIDEWISE_FN tuple<T, T> derivative(T a, T b) const {
    const T lead = a == b && stridewise::isinf(a) ? -cstd::numeric_limits<T>::infinity() : a - b;
    return {stridewise::sigmoid(lead), stridewise::sigmoid(-lead)};
  }
};

// A leaf's result after one more term. `before` is the value of what was kept, and carries the slope.

template <class Self, class Kept, class T>
STRIDEWISE_FN T advance(const summing<Self>&, const Kept&, T before, T term) {
  return before + term;
}

/// Of integers.
template <class T>
STRIDEWISE_FN T advance(prod_reducer reducer, const before_step<T, false>&, T before, T term) {
  return reducer.merge(before, term);
}

template <class Real, class T>
STRIDEWISE_FN T advance(logsumexp_reducer, const before_logsumexp<Real>& kept, T before, T term) {
  using Plain = plain_t<T>;
  const auto earlier = static_cast<Plain>(kept.greatest);
  const Plain greatest = stridewise::maximum(earlier, detail::value_of(term));
  const Plain base = stridewise::isinf(greatest) ? 0 : greatest;
  return stridewise::call(add_exponentials{}, detail::moved_to(before, earlier - base + kept.log_sum), term - base) +
         base;
}

/// Of equal terms the last one has the derivative, as in PyTorch.
template <bool Greatest, class Kept, class T>
STRIDEWISE_FN T advance(extremum_reducer<Greatest>, const Kept&, T before, T term) {
  return (Greatest ? term >= before : term <= before) || stridewise::isnan(term) ? term : before;
}

template <class Kept, class T>
STRIDEWISE_FN T advance(recurrence_reducer, const Kept& kept, T before, T a, T b) {
  return (kept.starts() ? T(1) : a) * before + b;
}

template <class Kept, class T>
STRIDEWISE_FN T advance(recurrence_reducer, const Kept& kept, T before, T a, T b, T start) {
  return a * (kept.starts() ? start : before) + b;
}

}  // namespace stridewise::detail
