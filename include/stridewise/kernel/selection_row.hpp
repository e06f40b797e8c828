// What the selection's kernel and the host's loops both do with a row.
#pragma once

#include "call_facts.hpp"
#include "row_mapping.hpp"
#include "selection_params.hpp"

namespace stridewise::detail {

/// The mapping that gives a `top_k` its keys.
template <class Call, class Inputs>
STRIDEWISE_FN auto keys_of(const Call& call, const Inputs& inputs) {
  return mapping<decltype(call.top.f), tuple<>, Inputs, map_of<Call>::first_input>{call.top.f, inputs};
}

/// Through any `.of`.
template <class Cutoff, class Item>
STRIDEWISE_FN auto cutoff_term(const Cutoff& cutoff, const Item& item, int64_t position = 0) {
  return cutoff.add(cutoff.identity(), batch<Item, 1>{item}, {position, 1});
}

/// Of the element at that rank, from the state that `sw::saving` left.
template <class Call, class Params, class Records, class Offsets>
STRIDEWISE_FN uint32_t saved_position(const Params& p, const Records& operands, const Offsets& start, uint32_t rank) {
  constexpr int k = map_of<Call>::first_input + selection_of<Call>.state_input;
  const uint32_t position = *reinterpret_cast<const uint32_t*>(operands.address(k, start[k] + rank * operands.step(k)));
  if (position >= p.length)
    detail::stop_kernel("Stridewise: a saved state has the position %lld, in a row of %lld\n", position, p.length);
  return position;
}

}  // namespace stridewise::detail
