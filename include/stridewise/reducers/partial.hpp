// The two halves of a reduction over shards: one stops at a state, and the other merges such states.
#pragma once

#include "binder.hpp"

namespace stridewise::detail {

/// A shard's state. `Arguments` are what its reducer saw, from which the other half settles the same types.
template <class State, class Arguments>
struct partial_state {
  State state;
  int64_t count;
};

template <class Reducer, class... Args>
STRIDEWISE_FN auto bind_shard(const Reducer& reducer, type_tag<tuple<Args...>>) {
  return reducer_binder<accumulation<precision_of<Args...>>, tuple<Args...>>::make(reducer);
}

/// The terms in the shards before this one.
struct shard_start {
  int64_t position = 0;
  const int64_t* in_memory = nullptr;  // where only the device knows
};

template <class Inner, class Arguments>
struct bound_partial : Inner {
  using typename Inner::state;
  static constexpr bool allows_empty = true;
  shard_start start;

  template <class Items>
  STRIDEWISE_FN state add(const state& s, const Items& items, positions at) const {
    if constexpr (Inner::needs_positions) at.first += start.in_memory ? *start.in_memory : start.position;
    return Inner::add(s, items, at);
  }

  template <class Extras>
  STRIDEWISE_FN tuple<partial_state<state, Arguments>> finish(const state& s, int64_t count, const Extras&) const {
    return tuple<partial_state<state, Arguments>>(partial_state<state, Arguments>{s, count});
  }
};

template <class Reducer>
struct partial_reducer : composable<partial_reducer<Reducer>> {
  Reducer inner;
  shard_start start;

  template <class Arguments>
  STRIDEWISE_FN auto bind_to(type_tag<Arguments> arguments) const {
    auto bound = detail::bind_shard(inner, arguments);
    return bound_partial<decltype(bound), Arguments>{bound, start};
  }
};

}  // namespace stridewise::detail
