// A reduction in two halves, for data that is spread over GPUs or does not fit one.
#pragma once

#include "bind/derivatives.hpp"
#include "reducers/partial.hpp"
#include "stridewise.cuh"

namespace stridewise {
namespace detail {

template <class Reducer, class Arguments>
using bound_shard_t = decltype(detail::bind_shard(cstd::declval<Reducer>(), type_tag<Arguments>{}));

template <class Reducer, class Arguments>
using partial_t = partial_state<typename bound_shard_t<Reducer, Arguments>::state, Arguments>;

/// Takes a result's state in the first shard, that result's number, and the inputs of every `.then`.
template <class Bound, class Partial>
struct shard_merger {
  Bound bound;
  const Partial* partials;
  int64_t shards;
  int64_t shard_stride;
  int64_t result_stride;
  int64_t most_terms;  // whose positions the outputs hold

  template <class... Extras>
  STRIDEWISE_FN auto operator()(Partial all, int64_t result, const Extras&... extras) const {
    for (int64_t shard = 1; shard < shards; ++shard) {
      const Partial next = partials[shard * shard_stride + result * result_stride];
      all = {bound.merge(all.state, next.state), all.count + next.count};
    }
    if (Bound::needs_positions && all.count > most_terms)
      detail::stop_kernel("Stridewise: the shards have %lld terms, but an output's type holds the positions of %lld\n",
                          all.count, most_terms);
    return bound.finish(all.state, all.count, tuple<Extras...>(extras...));
  }
};

/// Only the states know how many terms there are, so positions need 32 bits at least.
template <class Bound, class Extras, class... Views, int... O>
int64_t most_shard_terms(const tuple<const Views&...>&, indices<O...>) {
  constexpr given_positions given = positions_of<Bound, Extras>;
  int64_t most = INT64_MAX;
  int output = 0;
  for (const int bits : {position_bits<finished_t<Bound, Extras>, O, stored_t<Views>>(given.results)...}) {
    if (bits > 0 && bits < 31) fail("output ", output, " takes positions among shards; use a wider integer type");
    if (bits > 0) most = smaller(most, (int64_t{1} << bits) / given.per_term);
    ++output;
  }
  return most;
}

template <class Where, class Reducer, class Outputs, class State, class... Args>
auto merge_partials_into(const Where& where, const Reducer& reducer, const Outputs& outputs,
                         const view<const partial_state<State, tuple<Args...>>>& partials) {
  using Bound = bound_shard_t<Reducer, tuple<Args...>>;
  static_assert(cstd::is_same_v<State, typename Bound::state>, "Stridewise: the states were made by another reducer");
  if (partials.rank() == 0 || partials.extent(0) == 0)
    fail("the states have shape ", partials.shape(), "; expected one shard or more along the first axis");
  dims shape;
  for (int axis = 1; axis < partials.rank(); ++axis) shape.push_back(partials.extent(axis));
  const dims wanted = get<0>(detail::each_output(outputs)).shape();
  if (wanted != shape)
    fail("output 0 (shape ", wanted, ") must have shape ", shape, ", for states of shape ", partials.shape());

  const auto flat = partials.reshape({partials.extent(0), count_elements(shape)});
  const auto views = detail::each_output(outputs);
  const int64_t most_terms = detail::most_shard_terms<Bound, extras_seen<Reducer, tuple<precision_of<Args...>>>>(
      views, make_indices<length_of<cstd::decay_t<decltype(views)>>>{});
  const shard_merger<Bound, partial_state<State, tuple<Args...>>> merger{
      detail::bind_shard(reducer, type_tag<tuple<Args...>>{}),
      flat.data(),
      flat.extent(0),
      flat.stride(0),
      flat.stride(1),
      most_terms};
  const auto in_precision = [](const auto& extra) {
    using Operand = decltype(detail::bind_input<precision_of<Args...>>(extra));
    return stridewise::cast<typename Operand::seen>(detail::without_cast(extra));
  };
  return cstd::apply(
      [&](const auto&... extras) {
        return detail::run_elementwise(where, compact_tuning(), merger, outputs, flat.slice(0, 0, 1).reshape(shape),
                                       position_input{first_axes(shape.size())}, in_precision(extras)...);
      },
      detail::extras_of(reducer));
}

}  // namespace detail

/// A reducer for `sw::reduce` whose one result is `reducer`'s state, unfinished. A shard may be empty. For
/// `argmax` and its like, `first_position` is how many terms of each result the shards before this one have.
template <class Reducer>
detail::partial_reducer<Reducer> partial(const Reducer& reducer, detail::int64_t first_position = 0) {
  return {{}, reducer, {first_position}};
}

/// The type of that result, for inputs with these element types. It may be copied as bytes.
template <class Reducer, class... Elements>
using partial_of = detail::partial_t<::cuda::std::remove_cv_t<Reducer>, detail::seen_t<view<const Elements>...>>;

/// Merges the states along their first axis, in order, and stores `reducer`'s results.
template <class Reducer, class Outputs, class Partial>
void merge(const context& where, const Reducer& reducer, const Outputs& outputs, const view<Partial>& partials) {
  detail::merge_partials_into(where, reducer, outputs, view<const Partial>(partials));
}

template <class Reducer, class Outputs, class Partial>
void merge(host_t where, const Reducer& reducer, const Outputs& outputs, const view<Partial>& partials) {
  detail::merge_partials_into(where, reducer, outputs, view<const Partial>(partials));
}

}  // namespace stridewise
