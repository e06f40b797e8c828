// A thread's part of a segment: one pack of its columns. The host's loops use it too.
#pragma once

#include "find_facts.hpp"
#include "row_mapping.hpp"
#include "scatter.hpp"
#include "segment_of.hpp"
#include "segment_params.hpp"

namespace stridewise::detail {

template <class F>
using takes_row_length_t = typename F::takes_row_length;
template <class F>
using wrapped_t = decltype(F::f);

/// Whether it is a derivative, which knows how long its rows are, or wraps one.
template <class F>
STRIDEWISE_FN constexpr bool has_row_length() {
  if constexpr (compiles<takes_row_length_t, F>) return true;
  else if constexpr (compiles<wrapped_t, F>) return has_row_length<wrapped_t<F>>();
  else return false;
}

template <class F>
STRIDEWISE_FN decltype(auto) with_row_length(const F& f, [[maybe_unused]] int64_t length) {
  if constexpr (!has_row_length<F>()) {
    return f;
  } else {
    F own = f;
    if constexpr (compiles<takes_row_length_t, F>) own.row_length = length;
    else own.f = detail::with_row_length(f.f, length);
    return own;
  }
}

/// Stores a value in each output of a mapping, or zeros in one that holds no numbers.
template <class Map, int N, int O = 0, class Records, class Offsets>
STRIDEWISE_FN void fill(const Records& operands, const Offsets& at, [[maybe_unused]] const empty_value& value) {
  if constexpr (O < Map::output_count) {
    constexpr int k = Map::first_output + O;
    using T = typename Map::template stored<k>;
    pack<T, N> values{};
    if constexpr (is_number<T>) {
      for (int j = 0; j < N; ++j) values.set(j, value.as<T>());
    }
    if constexpr (N > 1) values.store(operands.address(k, at[k]));
    else *reinterpret_cast<T*>(operands.address(k, at[k])) = values[0];
    detail::fill<Map, N, O + 1>(operands, at, value);
  }
}

/// The same for the groups of a reducer that this pass writes.
template <int N, class Reducer, class Records, class Offsets>
STRIDEWISE_FN void fill_groups(const Reducer& reducer, const Records& operands, const Offsets& at,
                               const empty_value& value) {
  if constexpr (is_instance<Reducer, bound_pair>) {
    detail::fill_groups<N>(reducer.first, operands, at, value);
    detail::fill_groups<N>(reducer.second, operands, at, value);
  } else if (detail::writes<decltype(Reducer::operands)>(operands)) {
    detail::fill<decltype(Reducer::operands), N>(operands, at, value);
  }
}

/// Some terms, counted through all the segments.
struct segment_span {
  int64_t number;  // of the segment
  int64_t first;
  int64_t count;
};

template <class Params>
STRIDEWISE_FN segment_span span_of(const Params& p, int64_t number) {
  const int64_t begin = p.offsets[number];
  const int64_t end = p.offsets[number + 1];
  if (begin < 0 || begin > end || end > p.length) {
    detail::stop_kernel(
        "Stridewise: sw::segments has the offsets %lld and %lld at %lld; expected them to rise from 0 to %lld at "
        "most\n",
        begin, end, number, p.length);
  }
  return {number, begin * p.depth, (p.takes_firsts && begin < end ? 1 : end - begin) * p.depth};
}

template <int N, class Bound, class Params, class Records>
class segment_share {
  using Map = typename Bound::map_type;
  using Index = pack_index<N>;
  using Offsets = offsets<Records::size>;

 public:
  using states = batch<typename Bound::reducer_type::state, N>;
  static constexpr bool reduces = !cstd::is_same_v<typename Bound::reducer_type, no_reducer>;

  STRIDEWISE_FN segment_share(const Bound& bound, const Params& p, const Records& operands, const segment_span& segment,
                              uint64_t column)
      : bound_(bound),
        p_(p),
        operands_(operands),
        segment_(segment),
        base_(p.columns.locate(operands, static_cast<Index>(column))) {
    for (int k = 0; k < Records::size; ++k)
      base_[k] += segment.number * operands[k].per_segment - (operands[k].counts_from_start ? segment.first : 0);
  }

  STRIDEWISE_FN states identities() const {
    if constexpr (reduces) return detail::tabulate<N>([this](int) { return bound_.reducer.identity(); });
    else return {};
  }

  STRIDEWISE_FN states merge(const states& a, const states& b) const {
    return detail::tabulate<N>([&](int j) { return bound_.reducer.merge(a[j], b[j]); });
  }

  /// Takes the segment's terms `first`, `first + lanes`, ... before `end`, with `U` in flight.
  template <int U>
  STRIDEWISE_FN states take(int64_t first, int64_t end, uint32_t lanes) const {
    const auto& map = own_mapping(make_indices<Map::input_count>{});
    [[maybe_unused]] const auto& reducer = detail::with_row_length(bound_.reducer, segment_.count);
    states taken = identities();
    const auto last = static_cast<Index>(segment_.first + end);
    STRIDEWISE_DETAIL_ROLLED
    for (auto next = static_cast<Index>(segment_.first + first); next < last; next += U * lanes) {
      // Past the end a thread fetches its first term again, which keeps branches from between the loads.
      const auto at =
          locate(detail::tabulate<U>([&](int u) { return next + u * lanes < last ? next + u * lanes : next; }));
      auto inputs = detail::fetch<N>(map, operands_, at);
      STRIDEWISE_DETAIL_UNROLL
      for (int u = 0; u < U; ++u) {
        if (u > 0 && next + u * lanes >= last) break;
        const auto terms = inputs[u].evaluate(map);
        if (detail::writes<Map>(operands_)) detail::store(map, operands_, at[u], terms);
        if constexpr (reduces) {
          STRIDEWISE_DETAIL_UNROLL
          for (int j = 0; j < N; ++j)
            taken[j] = reducer.add(taken[j], batch<results_t<Map>, 1>{terms[j]}, {at[u][position_counter<Map>], 1});
        }
      }
    }
    return taken;
  }

  /// Writes the segment's results, if it has any.
  STRIDEWISE_FN void finish([[maybe_unused]] const states& whole) const {
    if (segment_.number >= p_.results) return;
    if (segment_.count > 0 || p_.if_empty == empty_rule::finish) {
      if constexpr (reduces) detail::emit(bound_.reducer, whole, segment_.count, operands_, base_);
    } else if (p_.if_empty == empty_rule::stop) {
      detail::stop_kernel(
          "Stridewise: output %lld has no terms for its result %lld; give .if_empty a value to store there, or "
          "sw::unchanged\n",
          p_.output, segment_.number);
    } else if (p_.if_empty == empty_rule::fill) {
      if constexpr (reduces) detail::fill_groups<N>(bound_.reducer, operands_, base_, p_.fill_value);
      else detail::fill<Map, N>(operands_, base_, p_.fill_value);
    }
  }

  /// A map stores zeros at the terms that lie in no segment. These are counted from the first of all.
  STRIDEWISE_FN void clear_outside(int64_t first, int64_t end, uint32_t lanes) const {
    const int64_t begin_of_all = p_.offsets[0];
    const int64_t end_of_all = p_.offsets[p_.offsets.count];
    if (first >= begin_of_all && end <= end_of_all) return;
    STRIDEWISE_DETAIL_ROLLED
    for (int64_t next = first; next < end && next < p_.length; next += lanes) {
      if (next < begin_of_all || next >= end_of_all)
        detail::fill<Map, N>(operands_, locate(batch<Index, 1>{static_cast<Index>(next)})[0], {});
    }
  }

 private:
  static constexpr bool is_sorted = facts_of<Bound>.reducer.scattered != 0;

  /// Along `sw::segments` a uniform input has a value for each segment, which is read once.
  template <int... I>
  STRIDEWISE_FN decltype(auto) own_mapping(indices<I...>) const {
    if constexpr (is_sorted) {
      return (bound_.map);
    } else {
      [[maybe_unused]] const auto columns =
          detail::tabulate<N>([this](int j) { return operands_.step_from(base_, j); });
      const auto inputs =
          cstd::make_tuple(detail::of_columns(get<I>(bound_.map.inputs), Map::first_input + I, operands_, columns)...);
      using F = decltype(detail::with_row_length(bound_.map.f, 0));
      return mapping<F, typename Map::output_types, cstd::decay_t<decltype(inputs)>>{
          detail::with_row_length(bound_.map.f, segment_.count), inputs};
    }
  }

  template <size_t U>
  STRIDEWISE_FN auto locate(cstd::array<Index, U> terms) const {
    for (size_t u = 0; is_sorted && u < U; ++u) {
      const Index within = p_.by_depth.pop_digit(terms[u]);
      terms[u] = p_.order[terms[u]].position * p_.by_depth.value + within;
    }
    return p_.terms.template locate<reduces ? term_operands<Map> : Map::end>(operands_, terms, base_);
  }

  const Bound& bound_;
  const Params& p_;
  const Records& operands_;
  segment_span segment_;
  Offsets base_;
};

}  // namespace stridewise::detail
